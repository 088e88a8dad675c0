//! Progress as data. The terminal, JSON output and tests all read this one stream.

use std::sync::Arc;
use std::time::Duration;

use kprov_lang::Diagnostic;
use kprov_state::{Address, ObjectKey, Unit};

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
    Refreshing {
        objects: usize,
    },
    /// Apply begins. `steps` counts those that will be reported as finished, failed or skipped.
    Applying {
        steps: usize,
    },
    /// A rollout has reached this unit.
    Turn {
        unit: Arc<Unit>,
    },
    Started {
        object: ObjectKey,
        operation: Operation,
    },
    Progress {
        address: Address,
        message: String,
    },
    Transferred {
        address: Address,
        done: u64,
        total: u64,
    },
    Finished {
        object: ObjectKey,
        operation: Operation,
        took: Duration,
    },
    /// Once its inputs were known, the step had nothing to do. It was not started.
    Unneeded {
        object: ObjectKey,
    },
    Failed {
        object: ObjectKey,
        operation: Operation,
        error: Diagnostic,
    },
    /// It was not started, because a step before it failed or the run was stopped.
    Skipped {
        object: ObjectKey,
        operation: Operation,
    },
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
