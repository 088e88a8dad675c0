//! Earlier snapshots. A serial is used once in each place, so that none is ever overwritten by another.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Store;
use crate::backend::Ledger;
use crate::format::sealed::is_sealed;
use crate::format::shows_objects;
use crate::format::snapshot::Snapshot;
use crate::{Keys, Location, State};

/// How many snapshots the history keeps.
const KEPT: usize = 20;

impl Store {
    /// Reads nothing yet, so that the history can be read even where the state cannot.
    pub fn for_history(dir: &Path, location: &Location, keys: Keys) -> Result<Store> {
        Store::new(dir, location, keys)
    }

    /// The serials of the snapshots that runs have ended with, oldest first.
    pub fn history(&mut self) -> Result<Vec<u64>> {
        self.archive()?.serials()
    }

    pub fn earlier(&mut self, serial: u64) -> Result<State> {
        ensure!(self.history()?.contains(&serial), "the history has no serial {serial}; see `kprov state history`");
        Ok(self.historic(serial)?.state)
    }

    /// The serials that are in plain text and not surely this state's, so that encrypting it leaves them so.
    pub fn plain_strangers(&mut self) -> Result<Vec<u64>> {
        let mut found = Vec::new();
        for serial in self.serials()? {
            let bytes = self.archive()?.fetch(serial).unwrap_or_default();
            if shows_objects(&bytes) && self.keyring.lineage(&bytes).as_ref() != Some(&self.state.lineage) {
                found.push(serial);
            }
        }
        Ok(found)
    }

    pub(super) fn historic(&mut self, serial: u64) -> Result<Snapshot> {
        let bytes = self.archive()?.fetch(serial);
        bytes.and_then(|bytes| self.decode(&bytes)).with_context(|| format!("cannot read serial {serial}"))
    }

    /// Adds the present state's snapshot, and drops its oldest. What is not surely its own stays, with all before it.
    pub(super) fn remember(&mut self, snapshot: &[u8], earlier: &[u64]) -> Result<()> {
        let Some(history) = self.backend.ledger() else { return Ok(()) };
        history.keep(self.state.serial, snapshot)?;
        for &serial in earlier.iter().rev().skip(KEPT - 1) {
            if self.keyring.lineage(&history.fetch(serial)?).as_ref() != Some(&self.state.lineage) {
                break;
            }
            history.discard(serial)?;
        }
        Ok(())
    }

    /// Copies another store's history. A snapshot whose serial is taken here gets a new one.
    pub(super) fn copy_history(&mut self, source: &mut Store) -> Result<()> {
        if self.backend.ledger().is_none() {
            return Ok(());
        }
        let (taken, serials) = (self.serials()?, source.serials()?);
        let mut last = taken.iter().chain(&serials).copied().max().unwrap_or_default();
        for serial in serials {
            let bytes = source.archive()?.fetch(serial)?;
            let state = source.decode(&bytes).ok().map(|snapshot| snapshot.state);
            let mut slot = serial;
            if taken.contains(&serial) {
                let ours = self.archive()?.fetch(serial)?;
                if ours == bytes || self.decode(&ours).is_ok_and(|ours| Some(ours.state) == state) {
                    continue;
                }
                last += 1;
                slot = last;
            }
            let copy = match state {
                Some(state) => self.encode(&State { serial: slot, ..state }, None)?,
                // Its key may turn up. One that is damaged may be in plain text, and stays behind.
                None if is_sealed(&bytes) => bytes,
                None => continue,
            };
            self.archive()?.keep(slot, &copy)?;
        }
        Ok(())
    }

    pub(super) fn serials(&mut self) -> Result<Vec<u64>> {
        self.backend.ledger().map_or(Ok(Vec::new()), Ledger::serials)
    }

    pub(super) fn archive(&mut self) -> Result<&mut dyn Ledger> {
        self.backend.ledger().context("this backend's history is kept by its server, if at all")
    }
}
