//! What the file of a link needs.

use futures::{StreamExt, stream};

pub use super::damage::{Damage, Piece};
pub use super::finding::{Checked, Finding};
pub use super::subject::{Entry, Item, Subject};
pub use crate::prelude::*;

const AT_ONCE: usize = 256;
/// Longer than a connection and a probe take to time out by themselves, which says more.
pub const PATIENCE: Duration = Duration::from_secs(25);

/// A cluster's ID, for a [`Piece`].
pub fn id_of(id: &Computed<String>) -> String {
    id.known().cloned().unwrap_or_default()
}

/// Runs the looks side by side, and answers in their order.
pub async fn together<F: Future>(looks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    stream::iter(looks).buffered(AT_ONCE).collect().await
}

/// Keeps a machine that hangs from holding up the report.
pub async fn promptly<T>(look: impl Future<Output = Result<T>>) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, look).await;
    answer.unwrap_or_else(|_| Err(anyhow!("no answer within {PATIENCE:?}"))).map_err(|error| format!("{error:#}"))
}
