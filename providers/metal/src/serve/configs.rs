//! Ignition and generic configs: checked and rendered a few at a time, and held while machines read them, within a
//! budget of memory that no request ever waits for.

use std::io::Write as _;
use std::sync::Weak;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt as _, stream};
use kprov_contract::prelude::*;
use serde_json::Value as Json;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::files::{Download, Files};
use super::render;
use crate::matchbox::{Directory, Kind, Store as _};

const RENDERED_AT_ONCE: usize = 8;
/// A config up to this size is part of what any connection may hold.
const SMALL: usize = 128 << 10;
/// How many bytes of larger ones may be in memory. The rest wait in temporary files.
const IN_MEMORY: usize = 128 << 20;
const PIECE: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot keep a config in a temporary file")]
pub struct NoRoom;

pub struct Configs {
    store: Directory,
    turns: Semaphore,
    files: Files,
    memory: Arc<Semaphore>,
    /// Machines that get the same text share it. The keys are SHA-256 digests.
    held: Mutex<HashMap<[u8; 32], Weak<Held>>>,
}

enum Held {
    Memory { text: String, _share: OwnedSemaphorePermit },
    Disk { file: Arc<Download>, _path: TempPath },
}

impl Configs {
    pub fn new(store: Directory, files: Files) -> Configs {
        let (turns, memory) = (Semaphore::new(RENDERED_AT_ONCE), Arc::new(Semaphore::new(IN_MEMORY)));
        Configs { store, turns, files, memory, held: Mutex::default() }
    }

    pub async fn render(&self, kind: Kind, name: &str, variables: Json) -> Result<Response> {
        let _turn = self.turns.acquire().await?;
        let text = self.text(kind, name, variables).await?;
        let media = if kind == Kind::Generic { "text/plain; charset=utf-8" } else { "application/json" };
        let (length, media) = ([(header::CONTENT_LENGTH, text.len())], [(header::CONTENT_TYPE, media)]);
        Ok((length, media, self.send(text).await?).into_response())
    }

    async fn text(&self, kind: Kind, name: &str, variables: Json) -> Result<String> {
        ensure!(!name.is_empty(), "it has no {kind}");
        let Some(bytes) = self.store.config(kind, name).await? else { bail!("there is no {kind} {name}") };
        let text = String::from_utf8(bytes).with_context(|| format!("the {kind} {name} is not UTF-8"))?;
        let is_raw = [".ign", ".ignition"].iter().any(|suffix| name.ends_with(suffix));
        let render = move || {
            if kind == Kind::Generic {
                return render::template(text, variables);
            }
            let text = kprov_lang::decode(&text).text.into_owned();
            if is_raw {
                kprov_ignition::validate(&text).context("invalid Ignition config")?;
                return Ok(text);
            }
            let butane = render::template(text, variables)?;
            Ok(kprov_ignition::translate(&butane, &[], None).context("invalid Butane config")?.json.to_string())
        };
        tokio::task::spawn_blocking(render).await?
    }

    async fn send(&self, text: String) -> Result<Body> {
        let size = text.len();
        if size <= SMALL {
            return Ok(text.into());
        }
        let digest = openssl::sha::sha256(text.as_bytes());
        let shared = self.held.lock().get(&digest).and_then(Weak::upgrade);
        let held = match shared {
            Some(held) => held,
            None => {
                let held = Arc::new(self.hold(text).await.context(NoRoom)?);
                let mut all = self.held.lock();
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
            return Ok(Held::Memory { text, _share: share });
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
}

impl Held {
    async fn piece(self: Arc<Self>, at: usize, length: usize) -> std::io::Result<Vec<u8>> {
        match &*self {
            // A copy, so that the whole text never outlives its share of the budget.
            Held::Memory { text, .. } => Ok(text.as_bytes()[at..at + length].to_vec()),
            Held::Disk { file, .. } => file.clone().read(at as u64, length as u64).await,
        }
    }
}
