//! Ignition and generic configs, checked and rendered a few at a time.

use anyhow::{Context as _, Result, bail, ensure};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use kprov_ignition as ignition;
use serde_json::Value as Json;
use tokio::sync::Semaphore;

use super::files::Files;
use super::outbox::Outbox;
use super::render;
use crate::matchbox::{Directory, Kind, Store as _};

const RENDERED_AT_ONCE: usize = 8;

pub struct Configs {
    store: Directory,
    turns: Semaphore,
    outbox: Outbox,
}

impl Configs {
    pub fn new(store: Directory, files: Files) -> Configs {
        Configs { store, turns: Semaphore::new(RENDERED_AT_ONCE), outbox: Outbox::new(files) }
    }

    pub async fn render(&self, kind: Kind, name: &str, variables: Json) -> Result<Response> {
        let _turn = self.turns.acquire().await?;
        let text = self.text(kind, name, variables).await?;
        let length = [(header::CONTENT_LENGTH, text.len())];
        let body = self.outbox.send(text).await?;
        Ok((length, body).into_response())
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
                ignition::validate(&text).context("invalid Ignition config")?;
                return Ok(text);
            }
            let butane = render::template(text, variables)?;
            Ok(ignition::translate(&butane, &[], None).context("invalid Butane config")?.json.to_string())
        };
        tokio::task::spawn_blocking(render).await?
    }
}
