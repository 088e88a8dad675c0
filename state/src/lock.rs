//! Who holds a state's lock.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Its JSON is Terraform's, which HTTP state servers expect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LockInfo {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(default)]
    pub operation: String,
    #[serde(default)]
    pub who: String,
    #[serde(default)]
    pub info: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub path: String,
    pub created: Timestamp,
}

impl LockInfo {
    pub(crate) fn new(operation: &str) -> LockInfo {
        let user = std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        LockInfo {
            id: uuid::Uuid::new_v4().to_string(),
            operation: operation.into(),
            who: format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy()),
            info: format!("process {}", std::process::id()),
            version: env!("CARGO_PKG_VERSION").into(),
            path: String::new(),
            created: Timestamp::now(),
        }
    }
}

impl fmt::Display for LockInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = SignedDuration::from_secs(Timestamp::now().duration_since(self.created).as_secs().max(0));
        f.write_str(&self.who)?;
        if !self.operation.is_empty() {
            write!(f, " (`{}`, {})", self.operation, self.info)?;
        }
        write!(f, " since {age:#} ago, with lock ID {}", self.id)
    }
}

/// Until when no other run can take a remote lock. It goes by the wall clock, which counts time spent suspended.
#[derive(Clone)]
pub struct Lease {
    period: Duration,
    /// When the last renewal that succeeded was sent, or `None` once the lock is known to be lost.
    renewed: Arc<Mutex<Option<SystemTime>>>,
}

impl Lease {
    /// A lease that is about to be asked for.
    pub fn new(period: Duration) -> Lease {
        Lease { period, renewed: Arc::new(Mutex::new(Some(SystemTime::now()))) }
    }

    pub fn period(&self) -> Duration {
        self.period
    }

    pub fn set_renewed(&self, at: Option<SystemTime>) {
        *self.renewed.lock() = at;
    }

    /// False while a renewal is overdue, and an error once the lock is lost.
    pub fn is_current(&self) -> anyhow::Result<bool> {
        let renewed = self.renewed.lock().ok_or_else(|| anyhow::anyhow!(LOCK_LOST))?;
        Ok(renewed.elapsed().unwrap_or_default() < self.period)
    }
}

pub const LOCK_LOST: &str = "this run no longer holds the lock: its lease ran out, or someone used force-unlock";

/// The error of finding a state locked.
#[derive(Debug, thiserror::Error)]
#[error("the state is locked by {}; {remedy}", .holder.as_ref().map_or("another run".into(), LockInfo::to_string))]
pub struct Locked {
    pub holder: Option<LockInfo>,
    /// How this kind of lock comes to be released.
    pub remedy: &'static str,
}
