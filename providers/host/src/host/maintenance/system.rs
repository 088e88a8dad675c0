//! Calling the functions of `system.sh` on a host.

use kprov_contract::prelude::*;

use crate::host::script::script;

const SYSTEM: &str = include_str!("system.sh");
/// It exists from the first step of a host's turn until its last, and outlasts the reboot.
pub const TURN: &str = "/var/lib/kprov-maintenance/turn";

pub fn calling(body: &str) -> String {
    script(&format!("{SYSTEM}\n{body}"))
}

/// What a look at a host found, where a failure may only mean that the host is busy or on its way up.
pub fn unless_passing<T>(look: Result<Poll<T>>) -> Result<Poll<T>> {
    match look {
        Err(error) if error.is::<Interrupted>() => Err(error),
        Err(error) => Ok(Poll::Pending(error.root_cause().to_string())),
        seen => seen,
    }
}

/// Runs a brief script, with no waiting for the host. A machine that goes down may leave a connection silent.
pub async fn glance(host: &kprov_ssh::Host, body: &str) -> Result<kprov_ssh::Output> {
    let host = host.clone().hurried();
    let look = async {
        host.contact().await?;
        host.run(&calling(body)).await
    };
    tokio::time::timeout(Duration::from_secs(60), look).await.unwrap_or_else(|_| bail!("it does not answer"))
}
