//! The ways out of a state that is lost, damaged, swapped or out of date.

use anyhow::{Result, bail, ensure};
use kprov_lang::Diagnostic;

use super::maintenance::SetAside;
use super::{Condition, Store};
use crate::State;
use crate::format::Intact;
use crate::format::journal::Remains;
use crate::format::snapshot::Snapshot;

/// What a recovered state was made from.
#[derive(Default)]
pub struct Recovery {
    /// The serial of the snapshot that was taken from the history.
    pub from_history: Option<u64>,
    /// How many of the journal's entries were replayed on top.
    pub entries: usize,
    /// What could not be kept.
    pub losses: Vec<String>,
}

impl Store {
    /// Makes the state from the latest snapshot that can be read, and every good entry of the journal after it.
    pub fn recover(&mut self, set_aside: SetAside) -> Result<Recovery> {
        self.require(Condition::Damaged)?;
        let place = self.describe();
        let is_whole = self.condition() == Condition::Whole && !self.state.lineage.is_empty();
        ensure!(!is_whole, "the state at {place} is whole, so nothing was changed");
        let Some((snapshot, recovery)) = self.salvage()? else {
            bail!(Diagnostic::error(format!("nothing of the state at {place} can be read")).help(
                "put a copy back with `kprov state push -replace-damaged FILE`, or run `kprov state new` and then \
                 `kprov restore` a backup"
            ));
        };
        self.reinstate(snapshot, set_aside).map(|()| recovery)
    }

    /// Begins an empty state of a new lineage. What is left of the old one goes into the history.
    pub fn start_afresh(&mut self, set_aside: SetAside) -> Result<()> {
        self.require(Condition::Damaged)?;
        if self.condition() == Condition::Older {
            return self.require(Condition::Whole);
        }
        if self.condition() == Condition::Whole && !self.state.is_empty() {
            let error = Diagnostic::error(format!("the state at {} is whole, and has objects", self.describe()));
            bail!(error.help("delete them with `kprov destroy`, or forget them with `kprov state rm`"));
        }
        if self.condition() == Condition::Damaged
            && let Ok(Some((snapshot, _))) = self.salvage()
        {
            self.reinstate(snapshot, set_aside)?;
        }
        self.overwrite(State { lineage: uuid::Uuid::new_v4().to_string(), ..State::default() }, true, set_aside)
    }

    fn reinstate(&mut self, mut snapshot: Snapshot, set_aside: SetAside) -> Result<()> {
        self.vacate(set_aside)?;
        self.key = snapshot.key.or(self.key.take());
        snapshot.state.serial += 1;
        self.put(snapshot.state)
    }

    fn salvage(&mut self) -> Result<Option<(Snapshot, Recovery)>> {
        let stored = if self.condition() == Condition::Swapped { Default::default() } else { self.backend.load()? };
        let (journal, mut recovery) = (Remains::of(&stored.journal), Recovery::default());
        recovery.losses.extend(stored.flaw.clone());
        let own = stored.snapshot.as_deref().and_then(|bytes| self.decode(bytes).ok()).filter(|own| !own.is_blank());
        let lineage = own.as_ref().map(|own| &*own.state.lineage).or(journal.lineage());
        let mut historic = self.latest(lineage, own.as_ref().map(|own| own.state.serial), &mut recovery)?;
        if own.is_none() && historic.is_none() && lineage.is_some() {
            historic = self.latest(None, None, &mut recovery)?;
        }
        recovery.from_history = historic.as_ref().map(|snapshot| snapshot.state.serial);
        let found = historic.or(own).map_or_else(|| journal.origin(&mut self.keyring), |snapshot| Ok(Some(snapshot)));
        let Some(mut snapshot) = found? else { return Ok(None) };
        recovery.entries = journal.replay(&mut snapshot, &mut recovery.losses);
        Ok(Some((snapshot, recovery)))
    }

    /// The last snapshot in the history that can be read, of a lineage and past a serial if those are given.
    fn latest(&mut self, lineage: Option<&str>, after: Option<u64>, notes: &mut Recovery) -> Result<Option<Snapshot>> {
        for serial in self.serials()?.into_iter().rev().take_while(|serial| Some(*serial) > after) {
            let bytes = self.archive()?.fetch(serial)?;
            if lineage.zip(self.keyring.lineage(&bytes)).is_some_and(|(wanted, found)| wanted != found) {
                continue;
            }
            match self.decode(&bytes) {
                Ok(snapshot) => return Ok(Some(snapshot)),
                Err(error) if error.is::<Intact>() => return Err(error.context(format!("cannot read serial {serial}"))),
                Err(_) => notes.losses.push(format!("serial {serial} in the history is damaged")),
            }
        }
        Ok(None)
    }
}
