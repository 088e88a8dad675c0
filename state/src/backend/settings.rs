//! Reads the arguments of a `backend` block. Errors never quote a value, which may be a credential.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::SignedDuration;
use kprov_lang::Diagnostic;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// Where state is kept: a `backend` block.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub kind: String,
    pub arguments: serde_json::Map<String, Json>,
    /// `None` for the default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
}

impl Default for Location {
    fn default() -> Location {
        Location { kind: "local".into(), arguments: serde_json::Map::new(), workspace: None }
    }
}

pub struct Settings<'a> {
    location: &'a Location,
    asked: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    pub fn new(location: &'a Location) -> Settings<'a> {
        Settings { location, asked: Vec::new() }
    }

    pub fn raw(&mut self, name: &'static str) -> Option<&'a Json> {
        self.asked.push(name);
        self.location.arguments.get(name).filter(|value| !value.is_null())
    }

    pub fn workspace(&self) -> Option<&'a str> {
        self.location.workspace.as_deref()
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.location.arguments.get(name).is_some_and(|value| !value.is_null())
    }

    /// The argument, or else the first of the environment's `variables` that is set.
    pub fn text(&mut self, name: &'static str, variables: &[&str]) -> Result<Option<String>> {
        Ok(match self.raw(name) {
            Some(Json::String(text)) => Some(text.clone()),
            Some(other @ (Json::Bool(_) | Json::Number(_))) => Some(other.to_string()),
            Some(_) => bail!("`{name}` in the {} backend must be a string", self.location.kind),
            None => variables.iter().find_map(|variable| std::env::var(variable).ok().filter(|v| !v.is_empty())),
        })
    }

    pub fn flag(&mut self, name: &'static str) -> Result<bool> {
        let parsed = self.text(name, &[])?.map_or(Ok(false), |text| text.parse());
        parsed.ok().with_context(|| format!("`{name}` in the {} backend must be true or false", self.location.kind))
    }

    /// How long a lock outlives its holder's last sign of life.
    pub fn lease(&mut self) -> Result<Duration> {
        let text = self.text("lease", &[])?.unwrap_or_else(|| "60s".into());
        let seconds =
            text.parse::<SignedDuration>().ok().map(|lease| lease.as_secs()).filter(|s| (2..=86_400).contains(s));
        let seconds = seconds.context("the backend's `lease` must be a duration from \"2s\" to \"24h\"")?;
        Ok(Duration::from_secs(seconds.unsigned_abs()))
    }

    /// Refuses any argument that has not been asked for. It comes before complaints about missing
    /// arguments, which a misspelling would explain.
    pub fn finish(&self) -> Result<()> {
        let Some(name) = self.location.arguments.keys().find(|name| !self.asked.contains(&name.as_str())) else {
            return Ok(());
        };
        let error = Diagnostic::error(format!("the {} backend does not support `{name}`", self.location.kind));
        bail!(error.help(format!("it takes {}", self.asked.join(", "))).suggesting(name, self.asked.iter().copied()))
    }
}
