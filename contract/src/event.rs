//! Progress as data. The terminal, JSON output and tests all read this one stream.

use crate::common::*;

/// What one step does to one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// Drops the object from state without contacting it.
    Forget,
    Read,
    Verify,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A refresh of this many objects begins.
    Refreshing { objects: usize },
    /// Apply begins. `steps` counts those that will be reported as finished, failed or skipped.
    Applying { steps: usize },
    /// A rollout has reached this unit.
    Turn { unit: Arc<Unit> },
    /// The provider is about to be called.
    Started { object: ObjectKey, operation: Operation },
    /// What a call is doing or waiting for.
    Progress { address: Address, message: String },
    /// How much of a large transfer is done.
    Transferred { address: Address, done: u64, total: u64 },
    /// The step has succeeded, and that is stored.
    Finished { object: ObjectKey, operation: Operation, took: Duration },
    /// Once its inputs were known, the step had nothing to do. It was not started.
    Unneeded { object: ObjectKey },
    /// Nothing that waits for the step will start.
    Failed { object: ObjectKey, operation: Operation, error: Diagnostic },
    /// It was not started, because a step before it failed or the run was stopped.
    Skipped { object: ObjectKey, operation: Operation },
}

/// Where events go. Any thread may call it.
#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Events {
        Events(Arc::new(listener))
    }

    pub fn ignored() -> Events {
        Events::new(|_| {})
    }

    pub fn emit(&self, event: Event) {
        (self.0)(event);
    }
}
