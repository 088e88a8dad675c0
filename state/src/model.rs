//! What state holds, and the records that change it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use derive_more::Display;
use kprov_lang::{Str, Value};

use crate::{Address, Private};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// Names this state for its whole life. Empty until something is stored.
    pub lineage: String,
    /// Grows with every commit.
    pub serial: u64,
    /// Grows with every apply that changes something. Unlike the serial, it stays with an old state that is put back.
    pub edition: u64,
    pub objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// Creations that were started and whose outcome is not known.
    pub intents: BTreeMap<Address, Arc<Intent>>,
    /// Shared sets of dependencies, by a hash of their content. Unused ones are dropped on saving.
    pub barriers: BTreeMap<Str, Arc<[Dependency]>>,
    pub outputs: BTreeMap<Str, Value>,
    /// What each call of a cluster module was given in the last apply that finished. Only plans' summaries read it.
    pub inputs: BTreeMap<Str, Value>,
}

#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[display("{address}{}", deposed.as_ref().map(|key| format!(" (deposed {key})")).unwrap_or_default())]
pub struct ObjectKey {
    pub address: Address,
    /// Set on an object that has been replaced and is not yet deleted.
    pub deposed: Option<Str>,
}

impl From<Address> for ObjectKey {
    fn from(address: Address) -> ObjectKey {
        ObjectKey { address, deposed: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    /// The provider configuration that manages it: `aws`, or `aws.west`.
    pub provider: Str,
    /// Where that provider comes from, as `HOST/NAMESPACE/TYPE`, unless it is built in.
    pub source: Option<Str>,
    /// The version of its type's schema that the attributes follow.
    pub schema_version: u64,
    pub private: Private,
    /// Stored with its types and sensitive places. Unknowns are stored as null.
    pub attributes: Value,
    /// Direct dependencies only.
    pub dependencies: Vec<Dependency>,
    /// The facts that it makes true.
    pub provides: Vec<Str>,
    pub unit: Option<Arc<Unit>>,
    /// Whatever its type, it is the machine of its unit, whose connections live in it.
    pub is_machine: bool,
    /// Why it must be updated even if its attributes are right, such as a changed file that its
    /// service has not yet been restarted for.
    pub pending: Vec<Str>,
    /// It exists but was never completed, so it must be replaced.
    pub tainted: bool,
    pub create_before_destroy: bool,
}

impl Object {
    /// An object with no edges, as one that is adopted from elsewhere has.
    pub fn new(provider: Str, attributes: Value) -> Object {
        Object { provider, attributes, ..Object::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dependency {
    Object(Address),
    Barrier(Str),
}

/// A node that a rollout disrupts as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Unit {
    /// The rollout that it takes part in, usually the cluster's name.
    pub cluster: Str,
    pub name: Str,
    pub group: Str,
    /// Groups roll in this order, lowest first.
    pub order: u32,
    pub max_unavailable: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    /// The idempotency key that the provider was given.
    pub key: Str,
    /// The object as it was planned.
    pub object: Object,
}

/// One change to state. The records of one commit are stored all together or not at all.
#[derive(Clone, Debug)]
pub enum Record {
    /// A creation is about to start.
    Intend(Address, Arc<Intent>),
    /// The creation is known to have made nothing.
    Abandon(Address),
    /// Stores an object. Storing a current (not deposed) object closes its address's intent.
    Put(ObjectKey, Arc<Object>),
    Remove(ObjectKey),
    Barrier(Str, Arc<[Dependency]>),
    Outputs(BTreeMap<Str, Value>),
    Inputs(BTreeMap<Str, Value>),
    Edition(u64),
}

impl State {
    /// Whether it knows of nothing in the world.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.intents.is_empty()
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Intend(address, intent) => drop(self.intents.insert(address.clone(), intent.clone())),
            Record::Abandon(address) => drop(self.intents.remove(address)),
            Record::Put(key, object) => {
                if key.deposed.is_none() {
                    self.intents.remove(&key.address);
                }
                self.objects.insert(key.clone(), object.clone());
            }
            Record::Remove(key) => drop(self.objects.remove(key)),
            Record::Barrier(name, members) => drop(self.barriers.insert(name.clone(), members.clone())),
            Record::Outputs(outputs) => self.outputs = outputs.clone(),
            Record::Inputs(inputs) => self.inputs = inputs.clone(),
            Record::Edition(edition) => self.edition = self.edition.max(*edition),
        }
    }

    /// The records that give this state the content of another.
    pub fn records_towards(&self, other: &State) -> Vec<Record> {
        let barriers = other.barriers.iter().filter(|(name, _)| !self.barriers.contains_key(*name));
        let removed = self.objects.keys().filter(|key| !other.objects.contains_key(key));
        let changed = other.objects.iter().filter(|(key, object)| self.objects.get(key) != Some(object));
        let abandoned = self.intents.keys().filter(|address| !other.intents.contains_key(address));
        (barriers.map(|(name, members)| Record::Barrier(name.clone(), members.clone())))
            .chain(removed.cloned().map(Record::Remove))
            .chain(changed.map(|(key, object)| Record::Put(key.clone(), object.clone())))
            .chain(abandoned.cloned().map(Record::Abandon))
            // Storing an object closes its address's intent, so these come after.
            .chain(other.intents.iter().map(|(address, intent)| Record::Intend(address.clone(), intent.clone())))
            .chain((self.inputs != other.inputs).then(|| Record::Inputs(other.inputs.clone())))
            .chain([Record::Outputs(other.outputs.clone()), Record::Edition(other.edition)])
            .collect()
    }

    pub(crate) fn drop_unused_barriers(&mut self) {
        let objects = self.objects.values().map(|object| &**object);
        let intended = self.intents.values().map(|intent| &intent.object);
        let mut unvisited: Vec<&Dependency> = objects.chain(intended).flat_map(|o| &o.dependencies).collect();
        let mut used = HashSet::new();
        while let Some(dependency) = unvisited.pop() {
            if let Dependency::Barrier(name) = dependency
                && used.insert(name.clone())
            {
                unvisited.extend(self.barriers.get(name).into_iter().flat_map(|members| members.iter()));
            }
        }
        self.barriers.retain(|name, _| used.contains(name));
    }
}
