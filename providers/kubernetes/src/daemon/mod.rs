//! What the etcd and Kubernetes providers share: each of their gates watches a daemon on a host.

mod credentials;
pub(crate) mod lenient;
pub mod metrics;
mod step;
mod units;

use anyhow::Result;
use kprov_contract::Poll;

pub use credentials::Credentials;
pub use step::Step;
pub use units::Daemon;

/// For a wait in which every failure may pass.
pub fn ready_unless_failed<T>(look: Result<T>) -> Poll<T> {
    look.map_or_else(|error| Poll::Pending(format!("{error:#}")), Poll::Ready)
}

/// Why a request got no answer, without the layers that only say that it didn't.
pub fn no_answer(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".to_owned();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
