//! What the calls of one run share.

use parking_lot::{RwLock, RwLockReadGuard};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use tokio_util::sync::CancellationToken;

use crate::common::*;
use crate::secrecy::SecretNames;
use crate::waivers::Waivers;
use crate::{Events, Fact, Request};

/// The objects that exist now, shared by all the calls of a run.
pub struct World {
    dir: PathBuf,
    pub events: Events,
    pub stop: CancellationToken,
    pub waivers: Waivers,
    pub secrets: SecretNames,
    pub premises: OnceLock<Premises>,
    index: RwLock<Index>,
}

/// What a plan starts from, which neither a refresh nor a step changes.
#[derive(Default)]
pub struct Premises {
    pub objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// The stored answers of data blocks that the configuration no longer has.
    pub orphans: Vec<ObjectKey>,
    pub intended: HashSet<Address>,
    pub edition: u64,
    pub request: Request,
}

#[derive(Default)]
pub(crate) struct Index {
    pub by_id: HashMap<Str, Value>,
    pub by_kind: HashMap<Str, BTreeMap<ObjectKey, Arc<Object>>>,
    by_fact: HashMap<Str, BTreeMap<ObjectKey, Value>>,
    /// What the refresh found failing, or could not read.
    pub ailing: HashSet<Address>,
}

impl World {
    pub fn new(dir: PathBuf, events: Events, stop: CancellationToken) -> Arc<World> {
        let (waivers, secrets, premises, index) = Default::default();
        Arc::new(World { dir, events, stop, waivers, secrets, premises, index })
    }

    pub fn premises(&self) -> &Premises {
        self.premises.get_or_init(Premises::default)
    }

    /// Adds or replaces an object. `named` says that others refer to it by its `id`.
    pub fn put(&self, key: &ObjectKey, object: &Arc<Object>, named: bool) {
        self.remove(key);
        let mut index = self.index.write();
        if let Some(id) = object.attributes.attr("id").as_str().filter(|_| named) {
            index.by_id.insert(id.into(), object.attributes.clone());
        }
        for fact in &object.provides {
            index.by_fact.entry(fact.clone()).or_default().insert(key.clone(), object.attributes.clone());
        }
        index.by_kind.entry(key.address.kind.clone()).or_default().insert(key.clone(), object.clone());
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.index().by_kind.get(&key.address.kind)?.get(key).cloned()
    }

    pub fn note_ailing(&self, key: &ObjectKey) {
        self.index.write().ailing.insert(key.address.clone());
    }

    pub(crate) fn index(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn remove(&self, key: &ObjectKey) {
        let mut index = self.index.write();
        let Some(old) = index.by_kind.get_mut(&key.address.kind).and_then(|all| all.remove(key)) else { return };
        if let Some(id) = old.attributes.attr("id").as_str()
            && index.by_id.get(id) == Some(&old.attributes)
        {
            index.by_id.remove(id);
        }
        for fact in &old.provides {
            index.by_fact.get_mut(fact).map(|providers| providers.remove(key));
        }
    }

    pub fn providers_of(&self, fact: &Fact) -> Vec<(ObjectKey, Value)> {
        let index = self.index();
        index.by_fact.get(fact.phrase()).into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect()
    }
}
