//! Holds configs while machines read them, within a budget of memory that no request ever waits for.

use std::collections::HashMap;
use std::io::Write as _;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use anyhow::{Context as _, Result};
use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt as _, stream};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::files::{Download, Files};

/// A config up to this size is part of what any connection may hold.
const SMALL: usize = 128 << 10;
/// How many bytes of larger ones may be in memory. The rest wait in temporary files.
const IN_MEMORY: usize = 128 << 20;
const PIECE: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot keep a config in a temporary file")]
pub struct NoRoom;

pub struct Outbox {
    files: Files,
    memory: Arc<Semaphore>,
    /// Machines that get the same text share it. The keys are SHA-256 digests.
    held: Mutex<HashMap<[u8; 32], Weak<Held>>>,
}

enum Held {
    Memory { text: Bytes, _share: OwnedSemaphorePermit },
    Disk { file: Arc<Download>, _path: TempPath },
}

impl Outbox {
    pub fn new(files: Files) -> Outbox {
        Outbox { files, memory: Arc::new(Semaphore::new(IN_MEMORY)), held: Mutex::default() }
    }

    pub async fn send(&self, text: String) -> Result<Body> {
        let size = text.len();
        if size <= SMALL {
            return Ok(text.into());
        }
        let digest = openssl::sha::sha256(text.as_bytes());
        let shared = self.held().get(&digest).and_then(Weak::upgrade);
        let held = match shared {
            Some(held) => held,
            None => {
                let held = Arc::new(self.hold(text).await.context(NoRoom)?);
                let mut all = self.held();
                all.retain(|_, other| other.strong_count() > 0);
                all.insert(digest, Arc::downgrade(&held));
                held
            }
        };
        let pieces = stream::iter((0..size).step_by(PIECE));
        Ok(Body::from_stream(pieces.then(move |at| held.clone().piece(at, PIECE.min(size - at)))))
    }

    async fn hold(&self, text: String) -> Result<Held> {
        if let Ok(share) = self.memory.clone().try_acquire_many_owned(text.len().try_into()?) {
            return Ok(Held::Memory { text: text.into(), _share: share });
        }
        let write = move || {
            let mut file = NamedTempFile::with_prefix("kprov-config-")?;
            file.write_all(text.as_bytes()).map(|()| file.into_temp_path())
        };
        let path = tokio::task::spawn_blocking(write).await??;
        let (dir, name) = path.parent().zip(path.file_name()).context("it has no name")?;
        let file = self.files.open(dir, &name.to_string_lossy()).await?;
        Ok(Held::Disk { file, _path: path })
    }

    fn held(&self) -> MutexGuard<'_, HashMap<[u8; 32], Weak<Held>>> {
        self.held.lock().expect("no holder panics")
    }
}

impl Held {
    async fn piece(self: Arc<Self>, at: usize, length: usize) -> std::io::Result<Vec<u8>> {
        match &*self {
            // A copy, so that the whole text never outlives its share of the budget.
            Held::Memory { text, .. } => Ok(text[at..at + length].to_vec()),
            Held::Disk { file, .. } => file.clone().read(at as u64, length as u64).await,
        }
    }
}
