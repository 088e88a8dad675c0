//! Taking over a host that `kprov adopt` found kubeadm's programs on.

mod files;
mod handover;

use kprov_contract::prelude::*;
use kprov_ssh::{Host, quote};

pub use files::HostTakeover;
pub use handover::HostHandover;

use super::script::persevere;

/// Where a host keeps kubeadm's files, and the script that puts them back.
pub const KEPT: &str = "/var/lib/kprov/kubeadm";
/// It has a file for each step that putting back has undone.
const UNDONE: &str = "/var/lib/kprov/put-back";
const SCRIPT: &str = include_str!("takeover.sh");

const FINISH_FIRST: &str = "run `kprov apply` with the configuration that `kprov adopt` wrote";

/// Leaves the script on the host, and runs it with these arguments.
async fn run(host: &Host, arguments: &[&str], timeout: Duration) -> Result<()> {
    let (text, arguments) = (quote(SCRIPT), arguments.iter().map(|word| quote(word)).join(" "));
    let body = format!(
        "mkdir -p {KEPT}; chmod 700 {KEPT}; cd {KEPT}
        printf %s {text} >takeover.$$; mv takeover.$$ takeover
        sh takeover {arguments}"
    );
    persevere(host, &body, timeout).await.map(drop).with_context(|| format!("cannot take over {}", host.name()))
}

/// kprov's own steps would not stop or wipe what is still kubeadm's. A host that is dead may go.
pub fn check(plan: &Plan) -> Option<Diagnostic> {
    let leaving =
        plan.changes_of::<HostHandover>().filter(|it| it.removes() && !matches!(it.health, Health::Unreachable(_)));
    let change = leaving.into_iter().find(|it| it.before().is_some_and(|before| before.is(HostHandover::PENDING)))?;
    let node = change.object.address.key.to_string();
    let node = node.trim_matches(['[', ']', '"']).split('/').next().unwrap_or_default();
    let error =
        Diagnostic::error(format!("kprov has not taken over {node} yet, so it cannot remove it or one of its roles"));
    let help = format!(
        "first {FINISH_FIRST}\nto give the adoption up and keep the cluster, see docs/runbooks/failed-takeover.md"
    );
    Some(change.blame(error.help(help)))
}
