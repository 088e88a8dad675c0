//! What the lab's resources share.

use kprov_contract::prelude::*;

/// The provider `lab`.
#[derive(Default)]
pub struct Lab {
    /// Why this machine can't start a lab, if it can't. Only `configure` looks, so `validate` passes anywhere.
    pub problem: std::sync::OnceLock<Diagnostic>,
}

impl Lab {
    /// Fails the plan of a creation. Deleting needs no image.
    pub fn check_ready<R>(&self, draft: &Draft<R>) -> Result<(), Diagnostic> {
        self.problem.get().filter(|_| draft.prior.is_none()).cloned().map_or(Ok(()), Err)
    }
}

/// How a network or machine is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Running,
    /// Its data is there, but something must be started again, for this reason.
    Broken(String),
    Gone,
}

impl Health {
    pub(crate) fn observed<R>(self, object: R) -> Observed<R> {
        match self {
            Health::Running => Observed::Present(object),
            Health::Broken(why) => Observed::Failing(object, why),
            Health::Gone => Observed::Gone,
        }
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
