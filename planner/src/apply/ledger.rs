//! State as apply sees it: what is stored, and the records that wait for the next commit.

use kprov_state::Store;

use crate::catalog::Kind;
use crate::common::*;
use crate::plan::Script;

/// Where apply records its progress.
pub trait Journal: Send {
    fn state(&self) -> &State;

    /// Stores all of the records or none, and returns once they are durable.
    fn commit(&mut self, records: &[Record]) -> anyhow::Result<()>;

    /// No call starts unless this is current.
    fn lease(&self) -> Option<Lease> {
        None
    }
}

impl Journal for Store {
    fn state(&self) -> &State {
        Store::state(self)
    }

    fn commit(&mut self, records: &[Record]) -> anyhow::Result<()> {
        Store::commit(self, records)
    }

    fn lease(&self) -> Option<Lease> {
        Store::lease(self)
    }
}

pub(super) struct Ledger<'a> {
    store: &'a mut dyn Journal,
    world: &'a World,
    batch: Vec<Record>,
    /// What the batch does to objects and to intents.
    unsaved: HashMap<ObjectKey, Option<Arc<Object>>>,
    unsaved_intents: HashMap<Address, Option<Arc<Intent>>>,
    broken: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(store: &'a mut dyn Journal, script: &'a Script) -> Ledger<'a> {
        let (batch, unsaved, unsaved_intents) = Default::default();
        let mut ledger = Ledger { store, world: &script.world, batch, unsaved, unsaved_intents, broken: false };
        script.prelude.iter().for_each(|record| ledger.record(record.clone(), None));
        ledger
    }

    /// Without the records that wait.
    pub fn state(&self) -> &State {
        self.store.state()
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.unsaved.get(key).cloned().unwrap_or_else(|| self.state().objects.get(key).cloned())
    }

    pub fn intent(&self, address: &Address) -> Option<Arc<Intent>> {
        self.unsaved_intents.get(address).cloned().unwrap_or_else(|| self.state().intents.get(address).cloned())
    }

    /// With `kind`, providers see the object from now on.
    pub fn record(&mut self, record: Record, kind: Option<&Kind>) {
        match &record {
            Record::Put(key, object) => {
                kind.into_iter().for_each(|kind| kind.track(self.world, key, object));
                self.unsaved.insert(key.clone(), Some(object.clone()));
                if key.deposed.is_none() && self.intent(&key.address).is_some() {
                    self.unsaved_intents.insert(key.address.clone(), None);
                }
            }
            Record::Intend(address, intent) => drop(self.unsaved_intents.insert(address.clone(), Some(intent.clone()))),
            Record::Abandon(address) => drop(self.unsaved_intents.insert(address.clone(), None)),
            Record::Remove(key) => {
                self.world.remove(key);
                self.unsaved.insert(key.clone(), None);
            }
            _ => {}
        }
        self.batch.push(record);
    }

    /// Notes that an object, if it exists, must be updated for this reason.
    pub fn add_pending(&mut self, key: &ObjectKey, trigger: &Trigger) {
        let reason = &trigger.stored().into();
        let Some(object) = self.object(key).filter(|object| !object.pending.contains(reason)) else { return };
        // Storing an object closes its address's intent, which may be that of its replacement.
        let intent = self.intent(&key.address).filter(|_| key.deposed.is_none());
        let pending = object.pending.iter().chain([reason]).cloned().collect();
        self.record(Record::Put(key.clone(), Arc::new(Object { pending, ..(*object).clone() })), None);
        intent.into_iter().for_each(|intent| self.record(Record::Intend(key.address.clone(), intent), None));
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Fails once. After that nothing more is stored.
    pub fn commit(&mut self) -> Result<(), Diagnostic> {
        if self.batch.is_empty() || self.broken {
            return Ok(());
        }
        if let Err(error) = self.store.commit(&self.batch) {
            self.broken = true;
            return Err(Diagnostic::error(format!("cannot record progress in state: {error:#}"))
                .help("fix that and run apply again: it looks up whatever was under way, so nothing is lost"));
        }
        self.batch.clear();
        self.unsaved.clear();
        self.unsaved_intents.clear();
        Ok(())
    }
}
