//! Work on a state as a whole: replacing it, moving it, and changing its key.

use anyhow::{Context, Result, ensure};

use super::{Condition, Store};
use crate::backend::Stored;
use crate::format::sealed::{DataKey, is_sealed, seal};
use crate::format::snapshot;
use crate::{Record, State};

/// Keeps a snapshot and a journal that are about to be replaced, and that the history cannot take.
pub type SetAside<'a> = &'a dyn Fn(&[u8], &[u8]) -> Result<()>;

impl Store {
    /// Reads a snapshot file, encrypted or not. One that was copied during a run needs that run's journal.
    pub fn import(&mut self, snapshot: &[u8], journal: &[u8]) -> Result<State> {
        let stored = Stored { snapshot: Some(snapshot.into()), journal: journal.into(), may_be_torn: true, flaw: None };
        Ok(self.assemble(&stored)?.context("it is empty")?.state)
    }

    /// Replaces the state. Without `force`, it must be a later form of the same one.
    pub fn overwrite(&mut self, state: State, force: bool, set_aside: SetAside) -> Result<()> {
        self.make_way(&state, force, set_aside)?;
        self.put(state)
    }

    /// Copies another store's state and history here, and checks what was stored.
    pub fn copy_from(&mut self, source: &mut Store, force: bool, set_aside: SetAside) -> Result<()> {
        if let (Some(key), None) = (&source.key, &self.key) {
            self.keyring.keys.keep_readers(&key.wrapped.recipients);
        }
        // A new serial makes stale every plan that was saved against the old place.
        source.commit(&[Record::Outputs(source.state.outputs.clone())])?;
        self.make_way(&source.state, force, set_aside)?;
        self.writing(|store| {
            store.key = store.writing_key()?;
            store.copy_history(source)
        })?;
        self.put(source.state.clone())?;
        let stored = self.backend.load()?.snapshot.unwrap_or_default();
        ensure!(self.import(&stored, &[])? == self.state, "{} did not store what it was given", self.describe());
        Ok(())
    }

    fn make_way(&mut self, state: &State, force: bool, set_aside: SetAside) -> Result<()> {
        let (ours, place) = (&self.state, self.describe());
        ensure!(!state.lineage.is_empty(), "the state to be written has no lineage");
        if !force && ours.serial > 0 {
            ensure!(ours.lineage == state.lineage, "{place} holds an unrelated state; -force overwrites it");
            let (stored, given) = (self.later_serial.unwrap_or(ours.serial), state.serial);
            let is_later = given >= stored;
            ensure!(is_later, "{place} is at serial {stored}, which is later than {given}; -force overwrites it");
        }
        if force && self.backend.ledger().is_none() && !self.state.is_empty() {
            set_aside(&self.encode(&self.state, None)?, &[])?;
        }
        self.vacate(set_aside)
    }

    /// Puts what is stored into the history, or if it cannot be read, aside.
    pub(super) fn vacate(&mut self, set_aside: SetAside) -> Result<()> {
        if self.condition() >= Condition::Damaged {
            let stored = self.backend.load()?;
            set_aside(&stored.snapshot.unwrap_or_default(), &stored.journal)?;
        }
        (self.flaw, self.later_serial) = (None, None);
        self.tidy()
    }

    pub(super) fn put(&mut self, state: State) -> Result<()> {
        self.writing(|store| {
            let (was_plain, key) = (store.key.is_none(), store.writing_key()?);
            store.state = State { serial: state.serial.max(store.state.serial + 1), ..state };
            if was_plain && key.is_some() {
                // What is encrypted already keeps its readers.
                store.reseal(key.as_ref(), |bytes| !is_sealed(bytes))?;
            }
            store.key = key;
            store.save()
        })
    }

    /// Encrypts the state and its history with a new data key for the keys now set, or with `encrypt`
    /// false decrypts them. Returns the serials in the history that stay as they are: another state's, and
    /// those that no key at hand opens.
    pub fn rekey(&mut self, encrypt: bool) -> Result<Vec<u64>> {
        ensure!(!self.state.lineage.is_empty(), "there is no state at {} yet", self.describe());
        if let Some(key) = &self.key {
            self.keyring.keys.keep_readers(&key.wrapped.recipients);
        }
        let key = if encrypt { Some(self.keyring.generate()?) } else { self.check_plain_allowed().map(|()| None)? };
        self.writing(|store| store.change_key(key))
    }

    /// The history goes first, so that after a crash the snapshot's old key shows there is more to do.
    pub(super) fn change_key(&mut self, key: Option<DataKey>) -> Result<Vec<u64>> {
        self.key = key.clone();
        let left = self.reseal(key.as_ref(), |_| true)?;
        self.state.serial += 1;
        self.save().map(|()| left)
    }

    fn reseal(&mut self, key: Option<&DataKey>, wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<u64>> {
        let mut left = Vec::new();
        for serial in self.serials()? {
            let bytes = self.archive()?.fetch(serial)?;
            if !wanted(&bytes) {
                continue;
            }
            let own = self.keyring.lineage(&bytes).filter(|lineage| *lineage == self.state.lineage);
            match own.as_ref().and_then(|_| self.keyring.open(&bytes).ok()) {
                Some((plain, _)) => self.archive()?.keep(serial, &seal(plain.into(), own, serial, key)?)?,
                None => left.push(serial),
            }
        }
        Ok(left)
    }
}

impl State {
    /// The snapshot's JSON, unencrypted.
    pub fn export(&self) -> Result<Vec<u8>> {
        snapshot::encode(self, None)
    }
}
