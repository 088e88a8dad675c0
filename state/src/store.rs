//! A locked state that can be changed.

mod condition;
mod history;
mod loading;
mod maintenance;
mod recovery;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub use self::condition::{Condition, missing_state};
pub use self::recovery::Recovery;
use crate::backend::Backend;
use crate::format::journal::{self, Run};
use crate::format::sealed::{DataKey, Keyring, seal};
use crate::format::snapshot::{self, Snapshot};
use crate::{Keys, Lease, Location, LockInfo, Locked, Record, State};

/// Reads the local state in `dir`, journal included, without locking or writing anything.
pub fn read(dir: &Path) -> Result<State> {
    Ok(Store::unlocked(dir, &Location::default(), Keys::from_environment()?, Condition::Whole)?.into_state())
}

pub struct Store {
    location: Location,
    backend: Box<dyn Backend>,
    plain_allowed: bool,
    keyring: Keyring,
    /// What the stored snapshot is encrypted with.
    key: Option<DataKey>,
    state: State,
    /// Of the stored snapshot, as it was before this run's journal began.
    checksum: u32,
    flaw: Option<condition::Flaw>,
    /// Of a later snapshot of this state in the history.
    later_serial: Option<u64>,
    locked: bool,
    /// The stored snapshot is the last in the history, if there is one.
    archived: bool,
    /// Whose journal the stored snapshot says that it needs, if that is this run's.
    run: Option<Run>,
    /// A journal is stored: at first an earlier run's, whose tail may be torn.
    journalled: bool,
    /// Commits can be added to what is stored.
    prepared: bool,
    /// Why a write failed. What is stored is then uncertain, so nothing more may be written.
    poisoned: Option<String>,
}

impl Store {
    /// Locks the local state in `dir` and replays its journal. `operation` is shown to whoever is refused.
    pub fn open(dir: &Path, operation: &str) -> Result<Store> {
        Store::locked(dir, &Location::default(), Keys::from_environment()?, Condition::Whole, operation, |_| false)
    }

    /// Locks and loads a state. While another run holds it, `keep_waiting` is asked whether to try again.
    pub fn locked(
        dir: &Path,
        location: &Location,
        keys: Keys,
        worst: Condition,
        operation: &str,
        mut keep_waiting: impl FnMut(&Locked) -> bool,
    ) -> Result<Store> {
        let mut store = Store::new(dir, location, keys)?;
        let mut pause = Duration::from_millis(50);
        while let Err(error) = store.backend.lock(&LockInfo::new(operation)) {
            match error.downcast_ref() {
                Some(locked) if keep_waiting(locked) => std::thread::sleep(pause),
                Some(_) => return Err(error),
                None => return Err(error.context(format!("cannot lock the state at {}", store.describe()))),
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        store.locked = true;
        store.load(worst)
    }

    /// Loads a state without its lock, for reading only.
    pub fn unlocked(dir: &Path, location: &Location, keys: Keys, worst: Condition) -> Result<Store> {
        Store::new(dir, location, keys)?.load(worst)
    }

    fn new(dir: &Path, location: &Location, keys: Keys) -> Result<Store> {
        let (backend, plain_allowed) = location.backend(dir)?;
        Ok(Store {
            location: location.clone(),
            backend,
            plain_allowed,
            keyring: Keyring::new(keys),
            key: None,
            state: State::default(),
            checksum: 0,
            flaw: None,
            later_serial: None,
            locked: false,
            archived: false,
            run: None,
            journalled: false,
            prepared: false,
            poisoned: None,
        })
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Snapshot> {
        let (plain, key) = self.keyring.open(bytes)?;
        let (state, journal) = snapshot::decode(&plain)?;
        Ok(Snapshot { state, journal, key, checksum: crc32fast::hash(bytes) })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn into_state(mut self) -> State {
        std::mem::take(&mut self.state)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn lease(&self) -> Option<Lease> {
        self.backend.lease()
    }

    pub fn describe(&self) -> String {
        self.backend.describe()
    }

    /// Whether a file is one of those that make up this state.
    pub(crate) fn is_stored_in(&self, file: &Path) -> bool {
        self.backend.uses(file)
    }

    /// Fails if the keys at hand would not let a commit through, so that a run can stop early.
    pub fn check_keys(&self) -> Result<()> {
        let keys = &self.keyring.keys;
        match &self.key {
            Some(key) => ensure!(
                !keys.names_recipients() || keys.reader_names() == key.wrapped.recipients,
                "the state is not encrypted to exactly KPROV_STATE_RECIPIENTS; to make it so, run `kprov state rekey`"
            ),
            None if keys.can_encrypt() => keys.check_own_access()?,
            None => self.check_plain_allowed()?,
        }
        Ok(())
    }

    pub fn is_encrypted(&self) -> bool {
        self.key.is_some()
    }

    /// Whether the next write encrypts a state that is not encrypted yet.
    pub fn gains_key(&self) -> bool {
        self.key.is_none() && self.keyring.keys.can_encrypt()
    }

    fn check_plain_allowed(&self) -> Result<()> {
        ensure!(
            self.plain_allowed,
            "state holds secrets, and {} would get them unencrypted; set KPROV_STATE_PASSPHRASE or \
             KPROV_STATE_RECIPIENTS, or put `allow_unencrypted = true` in the backend block",
            self.describe()
        );
        Ok(())
    }

    /// A state stays encrypted with the key it has, and gains one as soon as there are keys.
    pub(crate) fn writing_key(&mut self) -> Result<Option<DataKey>> {
        self.check_keys()?;
        match &self.key {
            None if self.keyring.keys.can_encrypt() => self.keyring.generate().map(Some),
            key => Ok(key.clone()),
        }
    }

    /// Stores the records as one unit and returns once they are durable. The caller groups
    /// concurrent records, so that they share one sync.
    pub fn commit(&mut self, records: &[Record]) -> Result<()> {
        self.writing(|store| if records.is_empty() { Ok(()) } else { store.write(records) })
    }

    /// Stores the state as it is, even if nothing is in it yet.
    pub fn establish(mut self) -> Result<()> {
        self.writing(Store::prepare)?;
        self.close()
    }

    /// Deletes the state and its history.
    pub fn erase(mut self) -> Result<()> {
        self.writing(|store| store.backend.erase())
    }

    fn tidy(&mut self) -> Result<()> {
        if self.state.lineage.is_empty() { Ok(()) } else { self.writing(Store::prepare) }
    }

    /// Like `close`, but even with nothing committed it folds in a dead run's journal, and encrypts a
    /// plain state if there are now keys.
    pub fn tidy_and_close(mut self) -> Result<()> {
        if self.poisoned.is_none() {
            self.tidy()?;
        }
        self.close()
    }

    /// Folds the journal into the snapshot, if anything was committed, and releases the lock.
    pub fn close(mut self) -> Result<()> {
        if self.prepared && self.journalled && self.poisoned.is_none() {
            self.state.drop_unused_barriers();
            self.save().with_context(|| {
                format!("every change is safe, but the snapshot at {} could not be brought up to date", self.describe())
            })?;
        }
        self.backend.unlock().with_context(|| format!("cannot unlock the state at {}", self.describe()))
    }

    fn writing<T>(&mut self, write: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        ensure!(self.locked, "the state was opened without its lock, so it cannot be written");
        self.require(Condition::Lost)?;
        if let Some(cause) = &self.poisoned {
            bail!("{cause}");
        }
        write(self)
            .with_context(|| format!("cannot write the state at {}", self.describe()))
            .inspect_err(|error| self.poisoned = Some(format!("{error:#}")))
    }

    /// Leaves a snapshot that names the lineage and holds the key, with no journal after it.
    fn prepare(&mut self) -> Result<()> {
        if self.prepared {
            return Ok(());
        }
        let key = self.writing_key()?;
        if self.state.lineage.is_empty() {
            (self.state.lineage, self.key) = (uuid::Uuid::new_v4().to_string(), key);
            // Beside another state's history, it must have a place there before it can be taken for a stranger.
            if self.serials()?.is_empty() { self.replace().map(drop)? } else { self.save()? }
        } else if key.is_some() && self.key.is_none() {
            self.change_key(key)?;
        } else if self.journalled || !(self.archived || self.state.serial == 0) {
            self.save()?;
        }
        self.prepared = true;
        Ok(())
    }

    fn write(&mut self, records: &[Record]) -> Result<()> {
        self.prepare()?;
        let advance = |state: &mut State| {
            records.iter().for_each(|record| state.apply(record));
            state.serial += 1;
        };
        if self.backend.ledger().is_some() {
            self.append(records)?;
        } else {
            let mut next = self.state.clone();
            advance(&mut next);
            next.drop_unused_barriers();
            self.backend.replace(&self.encode(&next, None)?)?;
        }
        advance(&mut self.state);
        Ok(())
    }

    /// With a run's first entry, the snapshot is marked as needing that run's journal.
    fn append(&mut self, records: &[Record]) -> Result<()> {
        let run = self.run.clone().unwrap_or_else(|| Run::after(self.checksum));
        let frame = journal::frame(&journal::encode(&self.state, records, &run, self.key.as_ref())?);
        let marked = self.run.is_none().then(|| self.encode(&self.state, Some(&run.id))).transpose()?;
        let journal = self.backend.ledger().context("this backend has no journal")?;
        match marked {
            Some(snapshot) => journal.begin(&snapshot, &frame)?,
            None => journal.append(&frame)?,
        }
        (self.run, self.journalled) = (Some(run), true);
        Ok(())
    }

    fn encode(&self, state: &State, journal: Option<&str>) -> Result<Vec<u8>> {
        seal(snapshot::encode(state, journal)?, Some(state.lineage.clone()), state.serial, self.key.as_ref())
    }

    /// Writes the state as a snapshot that needs no journal.
    fn replace(&mut self) -> Result<Vec<u8>> {
        let bytes = self.encode(&self.state, None)?;
        self.backend.replace(&bytes)?;
        (self.checksum, self.run, self.journalled) = (crc32fast::hash(&bytes), None, false);
        Ok(bytes)
    }

    /// Writes the state as the snapshot, and into the history, after all that is there.
    fn save(&mut self) -> Result<()> {
        let earlier = self.serials()?;
        self.state.serial = self.state.serial.max(earlier.last().map_or(0, |last| last + 1));
        let bytes = self.replace()?;
        self.archived = true;
        self.remember(&bytes, &earlier)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.backend.unlock();
    }
}
