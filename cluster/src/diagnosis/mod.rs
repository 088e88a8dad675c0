//! Looking at a live cluster from its state, and changing nothing: `kprov status` and `kprov doctor`.

mod addons;
mod api;
mod bundle;
mod certificates;
mod cluster_dns;
mod doctor;
mod etcd;
mod finding;
mod health;
mod hosts;
mod names;
mod nodes;
mod secrets;
mod status;
mod subject;

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};

pub use bundle::bundle;
pub use doctor::{Diagnosis, Verdict, diagnose};
pub use finding::Finding;
pub use status::{Status, status};
pub use subject::Subject;

const AT_ONCE: usize = 256;
/// Longer than a connection and a probe take to time out by themselves, which says more.
const PATIENCE: Duration = Duration::from_secs(25);

/// Runs the looks side by side, and answers in their order.
async fn together<F: Future>(looks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    stream::iter(looks).buffered(AT_ONCE).collect().await
}

/// Keeps a machine that hangs from holding up the report.
async fn promptly<T>(look: impl Future<Output = Result<T>>) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, look).await;
    answer.unwrap_or_else(|_| Err(anyhow!("no answer within {PATIENCE:?}"))).map_err(|error| format!("{error:#}"))
}

fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}
