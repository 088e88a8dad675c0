//! What the steps of a run share of each zone.

use kprov_contract::prelude::*;
use kprov_kit::dns::data::SetKey;
use tokio::sync::{OnceCell, oneshot};

use super::sets::Set;

/// Gives the set as it should be, from the set as it is. The flag says that an earlier attempt at
/// this edit may have gone through.
pub type Rewrite = Box<dyn Fn(Option<&Set>, bool) -> Result<Option<Set>, Refused> + Send + Sync>;

pub struct Edit {
    pub key: SetKey,
    pub rewrite: Rewrite,
    pub reply: oneshot::Sender<Result<Option<Arc<Submitted>>>>,
}

pub struct Submitted {
    pub id: String,
    pub in_sync: OnceCell<()>,
}

#[derive(Default)]
pub struct Queue {
    pub domain: OnceCell<String>,
    pub edits: Mutex<Vec<Edit>>,
    pub writing: tokio::sync::Mutex<()>,
    /// The single values that this run has written, which state may not hold yet.
    pub written: Arc<Mutex<HashMap<SetKey, BTreeSet<String>>>>,
}

#[derive(Default)]
pub struct Queues(Mutex<HashMap<String, Arc<Queue>>>);

impl Queues {
    pub fn of(&self, zone: &str) -> Arc<Queue> {
        self.0.lock().entry(zone.into()).or_default().clone()
    }
}
