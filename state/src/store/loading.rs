//! Reading what is stored, and judging whether it is the whole of the state that belongs there.

use anyhow::{Context, Result, bail, ensure};
use kprov_lang::Diagnostic;

use super::Store;
use super::condition::{AFRESH, Condition, Flaw, missing_state, older_copy};
use crate::backend::Stored;
use crate::format::snapshot::Snapshot;
use crate::format::{Intact, journal};

impl Store {
    pub fn condition(&self) -> Condition {
        self.flaw.as_ref().map_or(Condition::Whole, |(condition, _)| *condition)
    }

    /// Fails, with the way out, if the state is in a worse condition than this.
    pub fn require(&self, worst: Condition) -> Result<()> {
        match &self.flaw {
            Some((condition, error)) if *condition > worst => bail!(error.clone()),
            _ => Ok(()),
        }
    }

    /// For a reader: fails unless the state is whole or in one of these conditions, and then says what is wrong.
    pub fn tolerate(&self, conditions: &[Condition]) -> Result<Option<Diagnostic>> {
        let Some((condition, error)) = &self.flaw else { return Ok(None) };
        ensure!(conditions.contains(condition), error.clone());
        Ok(Some(error.clone().into_warning()))
    }

    pub(super) fn load(mut self, worst: Condition) -> Result<Store> {
        let place = self.describe();
        let unreadable = || format!("cannot read the state at {place}");
        // First, so that a reader without the lock finds nothing there that is later than what it loads.
        let serials = self.serials();
        let stored = self.backend.load().with_context(unreadable)?;
        self.flaw = match self.assemble(&stored) {
            Ok(Some(snapshot)) => {
                (self.state, self.key, self.checksum) = (snapshot.state, snapshot.key, snapshot.checksum);
                self.journalled = !stored.journal.is_empty();
                // One who only reads need not be allowed to see the history.
                let serials = if self.locked { serials.with_context(unreadable)? } else { serials.unwrap_or_default() };
                self.compare_history(&stored, &serials).with_context(unreadable)?
            }
            Ok(None) => self.last_in_history().with_context(unreadable)?.map(|serial| {
                let remedy =
                    "put it back from there with `kprov state recover`; `kprov state history` shows what is left";
                (Condition::Lost, missing_state(&place, &format!("its history has serial {serial}"), remedy))
            }),
            Err(error) => Some(self.diagnose(&error)),
        };
        self.require(worst).map(|()| self)
    }

    /// The snapshot with its journal replayed, or `None` if there is neither.
    pub(super) fn assemble(&mut self, stored: &Stored) -> Result<Option<Snapshot>> {
        let snapshot = stored.snapshot.as_deref().map(|bytes| self.decode(bytes)).transpose()?;
        // A first write that never took effect leaves a snapshot of nothing.
        let is_blank = snapshot.as_ref().is_some_and(Snapshot::is_blank) && stored.journal.is_empty();
        match (snapshot, &stored.flaw) {
            (_, Some(_)) if is_blank => Ok(None),
            (_, Some(flaw)) => bail!("{flaw}"),
            (None, None) if stored.journal.is_empty() => Ok(None),
            (None, None) => bail!("it has a journal but no snapshot"),
            (Some(mut snapshot), None) => {
                journal::replay(&mut snapshot, &stored.journal, stored.may_be_torn).map(|()| Some(snapshot))
            }
        }
    }

    fn diagnose(&self, cause: &anyhow::Error) -> Flaw {
        let error = Diagnostic::error(format!("cannot read the state at {}: {cause:#}", self.describe()));
        if cause.is::<Intact>() {
            return (Condition::Unopened, error);
        }
        let remedy = "if you have the right files, put them back: the snapshot and its journal go together. Otherwise \
                      `kprov state recover` keeps all that can still be read";
        (Condition::Damaged, error.help(format!("{remedy}. {AFRESH}")))
    }

    /// The last serial in the history, unless its snapshot shows that everything had been destroyed.
    fn last_in_history(&mut self) -> Result<Option<u64>> {
        let last = self.serials()?.pop();
        Ok(last.filter(|serial| !self.historic(*serial).is_ok_and(|snapshot| snapshot.state.is_empty())))
    }

    fn compare_history(&mut self, stored: &Stored, serials: &[u64]) -> Result<Option<Flaw>> {
        self.archived = self.backend.ledger().is_none();
        let (place, mut has_stranger) = (self.describe(), false);
        for &serial in serials.iter().rev() {
            let bytes = self.archive()?.fetch(serial).unwrap_or_default();
            self.archived |= Some(&serial) == serials.last() && Some(&bytes) == stored.snapshot.as_ref();
            match self.keyring.lineage(&bytes) {
                Some(lineage) if lineage == self.state.lineage => {
                    self.later_serial = Some(serial).filter(|serial| *serial > self.state.serial);
                    return Ok(self.later_serial.map(|later| older_copy(&place, later)));
                }
                other => has_stranger |= other.is_some(),
            }
        }
        if !has_stranger || self.last_in_history()?.is_none() {
            return Ok(None);
        }
        let error = Diagnostic::error(format!("the state at {place} is not the one whose history is kept there")).help(
            "if it came from another project by mistake, `kprov state recover` puts this one's back. To go on with \
             it, run `kprov state pull | kprov state push -force -`. Either way the history keeps both",
        );
        Ok(Some((Condition::Swapped, error)))
    }
}
