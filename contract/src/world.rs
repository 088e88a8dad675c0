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
    /// What providers have warned of, until the plan or the apply reports it.
    pub warnings: Mutex<Vec<Diagnostic>>,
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
    /// By `CLUSTER/GROUP`, how many extra units a rollout group gets for this plan.
    pub spares: BTreeMap<String, u32>,
    pub holds_versions: bool,
}

#[derive(Default)]
pub(crate) struct Index {
    /// The latest is last. An object has two keys for a moment as it is deposed.
    by_id: HashMap<Str, Vec<(ObjectKey, Value)>>,
    pub by_kind: HashMap<Str, BTreeMap<ObjectKey, Arc<Object>>>,
    by_fact: HashMap<Str, BTreeMap<ObjectKey, Value>>,
    /// What the refresh found failing, or could not read.
    pub ailing: HashSet<Address>,
}

impl Index {
    pub fn named(&self, id: &str) -> Option<&Value> {
        self.by_id.get(id)?.last().map(|(_, value)| value)
    }

    fn remove(&mut self, key: &ObjectKey) {
        let Some(old) = self.by_kind.get_mut(&key.address.kind).and_then(|all| all.remove(key)) else { return };
        if let Some(holders) = old.attributes.attr("id").as_str().and_then(|id| self.by_id.get_mut(id)) {
            holders.retain(|(holder, _)| holder != key);
        }
        for fact in &old.provides {
            self.by_fact.get_mut(fact).map(|providers| providers.remove(key));
        }
    }
}

impl World {
    pub fn new(dir: PathBuf, events: Events, stop: CancellationToken) -> Arc<World> {
        let (waivers, secrets, premises, index, warnings) = Default::default();
        Arc::new(World { dir, events, stop, waivers, secrets, premises, index, warnings })
    }

    pub fn premises(&self) -> &Premises {
        self.premises.get_or_init(Premises::default)
    }

    /// Adds an object, or replaces it so that no running call finds it missing. `named` says that others refer to it by its `id`.
    pub fn put(&self, key: &ObjectKey, object: &Arc<Object>, named: bool) {
        let mut index = self.index.write();
        index.remove(key);
        if let Some(id) = object.attributes.attr("id").as_str().filter(|_| named) {
            index.by_id.entry(id.into()).or_default().push((key.clone(), object.attributes.clone()));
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
        self.index.write().remove(key);
    }

    pub fn providers_of(&self, fact: &Fact) -> Vec<(ObjectKey, Value)> {
        let index = self.index();
        index.by_fact.get(fact.phrase()).into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn world() -> Arc<World> {
        World::new(PathBuf::new(), Events::ignored(), CancellationToken::new())
    }

    fn key(deposed: Option<&str>) -> ObjectKey {
        ObjectKey { address: "etcd_cluster.this".parse().unwrap(), deposed: deposed.map(Str::from) }
    }

    fn object(id: &str) -> Arc<Object> {
        let object = Object::new("etcd".into(), Value::object([("id", Value::from(id))]));
        Arc::new(Object { provides: vec!["a fact".into()], ..object })
    }

    #[test]
    fn an_object_that_is_being_updated_is_never_missing() {
        let (world, key, object) = (world(), key(None), object("a"));
        world.put(&key, &object, true);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..20_000).for_each(|_| world.put(&key, &object, true)));
            while !writer.is_finished() {
                assert!(world.index().named("a").is_some() && world.object(&key).is_some());
                assert_eq!(world.providers_of(&Fact::parse("a fact")).len(), 1);
            }
        });
    }

    #[test]
    fn a_deposed_object_keeps_its_id_until_it_is_deleted_and_takes_no_other_along() {
        for successor in ["a", "b"] {
            let world = world();
            for (key, id) in [(key(None), "a"), (key(Some("old")), "a"), (key(None), successor)] {
                world.put(&key, &object(id), true);
                assert!(world.index().named("a").is_some());
            }
            world.remove(&key(Some("old")));
            assert_eq!(["a", "b"].map(|id| world.index().named(id).is_some()), ["a", "b"].map(|id| id == successor));
        }
    }
}
