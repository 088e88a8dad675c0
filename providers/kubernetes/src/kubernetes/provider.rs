//! What the resources of one configuration of the provider `kubernetes` share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kprov_ssh::Pool;
use parking_lot::Mutex;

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
    pub(super) memory: Mutex<Memory>,
}

impl Kubernetes {
    pub fn new(pool: Arc<Pool>) -> Kubernetes {
        Kubernetes { clients: Clients::new(pool), memory: Mutex::default() }
    }
}
