//! What every backend does.

use std::path::Path;

use anyhow::{Result, bail};

use crate::{Lease, LockInfo};

#[derive(Default)]
pub struct Stored {
    pub snapshot: Option<Vec<u8>>,
    /// Frames in order. Some may be older than the snapshot.
    pub journal: Vec<u8>,
    /// Whether a crash could have left only part of the last frame.
    pub may_be_torn: bool,
    /// Why these are only what was found lying about, and not surely the state.
    pub flaw: Option<String>,
}

/// Every write is durable when it returns, and fails if the lock has been lost.
pub trait Backend: Send + Sync {
    /// Where the state is, for messages.
    fn describe(&self) -> String;

    /// Whether a file on this machine is a part of the state or its history, or would be.
    fn uses(&self, _file: &Path) -> bool {
        false
    }

    /// Fails with [`crate::Locked`] if someone else holds the lock.
    fn lock(&mut self, info: &LockInfo) -> Result<()>;

    /// Of the lock that is held, if it can run out.
    fn lease(&self) -> Option<Lease> {
        None
    }

    /// Does nothing unless the lock is held.
    fn unlock(&mut self) -> Result<()>;

    fn force_unlock(&mut self, id: &str) -> Result<()>;

    /// Needs no lock, and sees the state as of some commit even while another run writes.
    fn load(&mut self) -> Result<Stored>;

    /// Replaces the snapshot atomically, and then empties the journal.
    fn replace(&mut self, snapshot: &[u8]) -> Result<()>;

    /// Deletes the state and its history, which releases the lock.
    fn erase(&mut self) -> Result<()>;

    /// The workspaces beside this one, the default, unless the backend cannot list them.
    fn workspaces(&mut self) -> Result<Option<Vec<String>>>;

    /// What is stored where Terraform would keep its state, given the same arguments.
    fn terraforms_state(&mut self) -> Result<Option<Vec<u8>>>;

    /// Without one, each commit replaces the snapshot.
    fn ledger(&mut self) -> Option<&mut dyn Ledger> {
        None
    }
}

/// A journal, and a history of earlier snapshots by serial. A backend has both or neither.
pub trait Ledger {
    /// Starts an empty journal with a frame, and replaces the snapshot with one that is never seen without it.
    fn begin(&mut self, snapshot: &[u8], frame: &[u8]) -> Result<()>;

    /// Only ever called on a journal that this holder of the lock has begun.
    fn append(&mut self, frame: &[u8]) -> Result<()>;

    /// Those in the history, in ascending order.
    fn serials(&mut self) -> Result<Vec<u64>>;
    fn fetch(&mut self, serial: u64) -> Result<Vec<u8>>;
    fn keep(&mut self, serial: u64, snapshot: &[u8]) -> Result<()>;
    fn discard(&mut self, serial: u64) -> Result<()>;
}

/// Fails unless `holder` is the lock that a user has asked to release.
pub fn check_release(holder: Option<&LockInfo>, id: &str) -> Result<()> {
    match holder {
        None => bail!("the state is not locked"),
        Some(holder) if holder.id != id => bail!("that is not the lock's ID: the state is locked by {holder}"),
        Some(_) => Ok(()),
    }
}
