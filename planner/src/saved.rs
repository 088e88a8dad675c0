//! Saved plans.
//!
//! A plan is a pure function of the configuration, the state, the clock and what was observed. So a
//! saved plan holds those, and is planned again from them. A digest proves that the result is the same.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use kprov_lang::Value;
use kprov_state::TypedValue;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::catalog::Client;
use crate::config::Recording;
use crate::pins::Pins;
use crate::{Options, Plan, contract};
use kprov_contract::Observed;

/// All that a plan was made from, but the state. It holds secrets.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    pub(crate) options: Options,
    /// The root module's directory, as functions saw it.
    pub(crate) root: PathBuf,
    pub(crate) files: Recording,
    pub(crate) seen: BTreeMap<String, Seen>,
    #[serde(default)]
    pub(crate) pins: Pins,
    pub(crate) digest: String,
    /// What providers said from their live view: warnings with their help, and notes on each turn.
    pub(crate) warnings: Vec<(String, Option<String>)>,
    pub(crate) notes: Vec<Vec<String>>,
}

impl SavedPlan {
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Overrides the limit that the plan was made with. It changes no step.
    pub fn limit_parallelism(&mut self, limit: Option<usize>) {
        self.options.parallelism = limit.or(self.options.parallelism);
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Seen {
    Present(TypedValue),
    Failing(TypedValue, String),
    Gone,
    Error(String),
}

/// What the world answered, by question. While replaying, it stands in for the world.
#[derive(Default)]
pub(crate) struct Tape {
    pub replaying: bool,
    seen: Mutex<BTreeMap<String, Seen>>,
}

impl Tape {
    pub fn replay(seen: BTreeMap<String, Seen>) -> Tape {
        Tape { replaying: true, seen: Mutex::new(seen) }
    }

    pub fn contents(&self) -> BTreeMap<String, Seen> {
        self.seen.lock().expect("no holder panics").clone()
    }

    /// `given` holds the secrets that an error must not show.
    pub fn record(&self, question: String, answer: &Result<Observed>, given: &Value) {
        let seen = match answer {
            Ok(Observed::Present(value)) => Seen::Present(TypedValue(value.clone())),
            Ok(Observed::Failing(value, why)) => Seen::Failing(TypedValue(value.clone()), why.clone()),
            Ok(Observed::Gone) => Seen::Gone,
            Err(error) => Seen::Error(contract::explain(error, &[given]).message.clone()),
        };
        self.seen.lock().expect("no holder panics").insert(question, seen);
    }

    pub fn recall(&self, question: &str) -> Option<Result<Observed>> {
        Some(match self.seen.lock().expect("no holder panics").get(question)?.clone() {
            Seen::Present(value) => Ok(Observed::Present(value.0)),
            Seen::Failing(value, why) => Ok(Observed::Failing(value.0, why)),
            Seen::Gone => Ok(Observed::Gone),
            Seen::Error(message) => Err(anyhow!(message)),
        })
    }

    pub fn record_text(&self, question: String, text: String) {
        self.record(question, &Ok(Observed::Present(text.into())), &Value::null());
    }

    pub fn recall_text(&self, question: &str) -> Option<String> {
        let Ok(Observed::Present(text)) = self.recall(question)? else { return None };
        text.as_str().map(str::to_owned)
    }

    pub fn keep_memory(&self, client: &Client) {
        if let Some(memory) = client.provider.memory() {
            self.record_text(format!("memory of {}", client.key), memory);
        }
    }

    pub fn remind(&self, client: &Client) {
        if let Some(memory) = self.recall_text(&format!("memory of {}", client.key)) {
            client.provider.recall(&memory);
        }
    }

    /// Asks the world for an object that may not exist, or recalls what it said.
    pub async fn ask(
        &self,
        question: String,
        given: &Value,
        live: impl Future<Output = Result<Option<Value>>>,
    ) -> Result<Option<Value>> {
        let answer = match self.replaying {
            true => self.recall(&question).unwrap_or(Ok(Observed::Gone)),
            false => live.await.map(|found| found.map_or(Observed::Gone, Observed::Present)),
        };
        self.record(question, &answer, given);
        answer.map(|observed| match observed {
            Observed::Present(value) | Observed::Failing(value, _) => Some(value),
            Observed::Gone => None,
        })
    }
}

/// A hash of what each step will do and disrupt.
pub(crate) fn digest(plan: &Plan) -> String {
    let mut lines: Vec<_> = (plan.changes.iter())
        .map(|change| {
            let after = change.after.as_ref().map(|after| after.to_json().to_string()).unwrap_or_default();
            let disruption = change.effects.disruption().unwrap_or_default();
            Sha256::digest(format!("{} {:?} {after}{disruption}", change.object, change.action))
        })
        .collect();
    lines.sort_unstable();
    hex::encode(lines.iter().fold(Sha256::new(), Digest::chain_update).finalize())
}
