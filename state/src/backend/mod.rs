//! Places that hold state. A backend stores bytes, and knows nothing of what they say.

mod file_lock;
mod http;
mod local;
mod pg;
mod remote;
mod s3;
mod settings;

use std::path::Path;

use anyhow::{Result, bail};
use kprov_lang::Diagnostic;
pub use local::{draft_of, write_private};
use serde::{Deserialize, Serialize};

use self::settings::Settings;
use crate::{Lease, LockInfo};

/// Where state is kept: a `backend` block.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub kind: String,
    pub arguments: serde_json::Map<String, serde_json::Value>,
}

impl Default for Location {
    fn default() -> Location {
        Location { kind: "local".into(), arguments: serde_json::Map::new() }
    }
}

impl Location {
    /// Checks the arguments and contacts nothing. Also says whether plain text may be stored there.
    pub(crate) fn backend(&self, dir: &Path) -> Result<(Box<dyn Backend>, bool)> {
        let mut settings = Settings::new(self);
        let plain = self.kind == "local" || settings.flag("allow_unencrypted")?;
        let backend: Result<Box<dyn Backend>> = match self.kind.as_str() {
            "local" => local::configure(&mut settings, dir),
            "s3" => s3::configure(&mut settings),
            "http" => http::configure(&mut settings),
            "pg" => pg::configure(&mut settings),
            other => {
                bail!(Diagnostic::error(format!("kprov has no `{other}` backend")).help("use local, s3, http or pg"))
            }
        };
        Ok((backend?, plain))
    }

    /// Names the place, without credentials. Two locations with one name hold the same state.
    pub fn describe(&self, dir: &Path) -> Result<String> {
        Ok(self.backend(dir)?.0.describe())
    }

    /// Releases another run's lock, if `id` is its ID.
    pub fn force_unlock(&self, dir: &Path, id: &str) -> Result<()> {
        self.backend(dir)?.0.force_unlock(id)
    }
}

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

    /// Without a journal, each commit replaces the snapshot.
    fn journal(&mut self) -> Option<&mut dyn Journal>;

    fn history(&mut self) -> Option<&mut dyn History>;
}

pub trait Journal {
    /// Starts an empty journal with a frame, and replaces the snapshot with one that is never seen without it.
    fn begin(&mut self, snapshot: &[u8], frame: &[u8]) -> Result<()>;

    /// Only ever called on a journal that this holder of the lock has begun.
    fn append(&mut self, frame: &[u8]) -> Result<()>;
}

/// Earlier snapshots, by serial.
pub trait History {
    /// In ascending order.
    fn serials(&mut self) -> Result<Vec<u64>>;
    fn fetch(&mut self, serial: u64) -> Result<Vec<u8>>;
    fn keep(&mut self, serial: u64, snapshot: &[u8]) -> Result<()>;
    fn discard(&mut self, serial: u64) -> Result<()>;
}

/// Fails unless `holder` is the lock that a user has asked to release.
fn check_release(holder: Option<&LockInfo>, id: &str) -> Result<()> {
    match holder {
        None => bail!("the state is not locked"),
        Some(holder) if holder.id != id => bail!("that is not the lock's ID: the state is locked by {holder}"),
        Some(_) => Ok(()),
    }
}
