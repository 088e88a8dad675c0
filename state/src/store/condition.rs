//! Reading what is stored, and judging whether it is the whole of the state that belongs there.

use anyhow::{Context, Result, bail};
use kprov_lang::Diagnostic;

use super::Store;
use crate::backend::Stored;
use crate::format::snapshot::Snapshot;
use crate::format::{Intact, journal};

const AFRESH: &str = "To start again from nothing and keep the history, run `kprov state new`";

/// From best to worst. Whoever opens a state names the worst that it can deal with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Whole,
    /// Only its history is left.
    Lost,
    /// It is whole, but the history is another state's.
    Swapped,
    /// A part is unreadable, missing, or from elsewhere.
    Damaged,
    /// It needs another key or another program.
    Unopened,
}

pub(super) type Flaw = (Condition, Diagnostic);

/// The error of finding no state where `evidence` shows that there was one.
pub fn missing_state(place: &str, evidence: &str, remedy: &str) -> Diagnostic {
    let error = Diagnostic::error(format!("the state at {place} is gone, but {evidence}"));
    error.code("state-missing").help(format!("{remedy}. {AFRESH}"))
}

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

    /// The serial of a later snapshot of this state in the history, if an older copy has been put in its place.
    pub fn later_serial(&self) -> Option<u64> {
        self.later_serial
    }

    pub(super) fn load(mut self, worst: Condition) -> Result<Store> {
        let place = self.describe();
        let unreadable = || format!("cannot read the state at {place}");
        let stored = self.backend.load().with_context(unreadable)?;
        self.flaw = match self.assemble(&stored) {
            Ok(Some(snapshot)) => {
                (self.state, self.key, self.checksum) = (snapshot.state, snapshot.key, snapshot.checksum);
                self.journalled = !stored.journal.is_empty();
                if self.locked { self.compare_history(&stored).with_context(unreadable)? } else { None }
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

    fn compare_history(&mut self, stored: &Stored) -> Result<Option<Flaw>> {
        self.archived = self.backend.history().is_none();
        let (serials, mut has_stranger) = (self.serials()?, false);
        for &serial in serials.iter().rev() {
            let bytes = self.archive()?.fetch(serial).unwrap_or_default();
            self.archived |= Some(&serial) == serials.last() && Some(&bytes) == stored.snapshot.as_ref();
            match self.keyring.lineage(&bytes) {
                Some(lineage) if lineage == self.state.lineage => {
                    self.later_serial = Some(serial).filter(|serial| *serial > self.state.serial);
                    return Ok(None);
                }
                other => has_stranger |= other.is_some(),
            }
        }
        if !has_stranger || self.last_in_history()?.is_none() {
            return Ok(None);
        }
        let place = self.describe();
        let error = Diagnostic::error(format!("the state at {place} is not the one whose history is kept there")).help(
            "if it came from another project by mistake, `kprov state recover` puts this one's back. To go on with \
             it, run `kprov state pull | kprov state push -force -`. Either way the history keeps both",
        );
        Ok(Some((Condition::Swapped, error)))
    }
}
