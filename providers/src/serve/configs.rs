//! Ignition and generic configs, checked and rendered within a budget of memory.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::Bytes;
use serde_json::Value as Json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::render;
use crate::ignition;
use crate::matchbox::{Directory, Kind, Store as _};

const RENDERED_AT_ONCE: usize = 8;
/// A config up to this size is part of what any connection may hold.
const SMALL: usize = 128 << 10;
/// How many bytes of larger ones may be on their way to machines.
const IN_TRANSIT: usize = 128 << 20;

pub struct Configs {
    store: Directory,
    turns: Semaphore,
    memory: Arc<Semaphore>,
}

struct Counted {
    text: String,
    _memory: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Configs {
    pub fn new(store: Directory) -> Configs {
        Configs { store, turns: Semaphore::new(RENDERED_AT_ONCE), memory: Arc::new(Semaphore::new(IN_TRANSIT)) }
    }

    pub async fn render(&self, kind: Kind, name: &str, variables: Json) -> Result<Bytes> {
        let text = self.text(kind, name, variables.clone()).await?;
        if text.len() <= SMALL {
            return Ok(text.into());
        }
        let size = text.len().min(IN_TRANSIT) as u32;
        if let Ok(memory) = self.memory.clone().try_acquire_many_owned(size) {
            return Ok(Bytes::from_owner(Counted { text, _memory: memory }));
        }
        // Waiting with the text in hand would save nothing.
        drop(text);
        let memory = self.memory.clone().acquire_many_owned(size).await?;
        Ok(Bytes::from_owner(Counted { text: self.text(kind, name, variables).await?, _memory: memory }))
    }

    async fn text(&self, kind: Kind, name: &str, variables: Json) -> Result<String> {
        ensure!(!name.is_empty(), "it has no {kind}");
        let _turn = self.turns.acquire().await?;
        let Some(bytes) = self.store.config(kind, name).await? else { bail!("there is no {kind} {name}") };
        let text = String::from_utf8(bytes).with_context(|| format!("the {kind} {name} is not UTF-8"))?;
        let is_raw = [".ign", ".ignition"].iter().any(|suffix| name.ends_with(suffix));
        let render = move || {
            if kind == Kind::Generic {
                return render::template(text, variables);
            }
            let text = text.trim_start_matches('\u{feff}').to_owned();
            if is_raw {
                ignition::validate(&text).context("invalid Ignition config")?;
                return Ok(text);
            }
            let butane = render::template(text, variables)?;
            Ok(ignition::translate(&butane, &[], None).context("invalid Butane config")?.json.to_string())
        };
        tokio::task::spawn_blocking(render).await?
    }
}
