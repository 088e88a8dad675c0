//! What the resources of one configuration of the provider `kubernetes` share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use kprov_ssh::Pool;

use super::client::Clients;
use super::pruning::Claims;

/// For each cluster whose restore has yet to be finished, the nodes that the plan knows.
pub type Rolls = HashMap<String, HashSet<String>>;

/// What apply relies on from the plan.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Memory {
    pub claims: Claims,
    pub rolls: Rolls,
}

pub struct Kubernetes {
    pub(super) clients: Clients,
    memory: Mutex<Memory>,
}

impl Kubernetes {
    pub fn new(pool: Arc<Pool>) -> Kubernetes {
        Kubernetes { clients: Clients::new(pool), memory: Mutex::default() }
    }

    pub(super) fn remembered(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }
}
