//! What the world and the providers answered during a plan, for a saved plan to hear again.

use anyhow::{Result, anyhow, ensure};
use kprov_lang::Path;
use kprov_state::TypedValue;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::common::*;
use crate::contract;
use crate::sketch::Sketch;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Seen {
    Present(TypedValue),
    Failing(TypedValue, String),
    Gone,
    Error(String),
    Private(Private),
    Asked(Asked),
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
        self.seen.lock().clone()
    }

    /// `given` holds the secrets that an error must not show.
    pub fn record(&self, question: String, answer: &Result<Observed>, given: &Value) {
        let seen = match answer {
            Ok(Observed::Present(value)) => Seen::Present(TypedValue(value.clone())),
            Ok(Observed::Failing(value, why)) => Seen::Failing(TypedValue(value.clone()), why.clone()),
            Ok(Observed::Gone) => Seen::Gone,
            Err(error) => Seen::Error(contract::explain(error, &[given]).message.clone()),
        };
        self.put(question, seen);
    }

    fn put(&self, question: String, seen: Seen) {
        self.seen.lock().insert(question, seen);
    }

    pub fn has(&self, question: &str) -> bool {
        self.seen.lock().contains_key(question)
    }

    fn get(&self, question: &str) -> Option<Seen> {
        self.seen.lock().get(question).cloned()
    }

    pub fn recall(&self, question: &str) -> Option<Result<Observed>> {
        Some(match self.get(question)? {
            Seen::Present(value) => Ok(Observed::Present(value.0)),
            Seen::Failing(value, why) => Ok(Observed::Failing(value.0, why)),
            Seen::Gone => Ok(Observed::Gone),
            Seen::Error(message) => Err(anyhow!(message)),
            Seen::Private(_) | Seen::Asked(_) => return None,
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
            self.record_text(format!("memory of {}", client.id), memory);
        }
    }

    pub fn remind(&self, client: &Client) {
        if let Some(memory) = self.recall_text(&format!("memory of {}", client.id)) {
            client.provider.recall(&memory);
        }
    }

    /// Records the private data that a call has changed from `before`, or changes it as that call did.
    pub fn track_private(&self, question: impl std::fmt::Display, ctx: &Context, before: &Private) {
        let question = || format!("private data after {question}");
        if !self.replaying && ctx.private() != *before {
            self.put(question(), Seen::Private(ctx.private()));
        } else if self.replaying
            && let Some(Seen::Private(after)) = self.get(&question())
        {
            ctx.keep_private(after);
        }
    }

    /// Asks a provider about a plan, unless it has answered that. Apply has new questions even for a saved plan.
    pub async fn ask_plan(
        &self,
        question: &str,
        applying: bool,
        live: impl Future<Output = Result<Asked>>,
    ) -> Result<Asked> {
        if let Some(Seen::Asked(asked)) = self.get(question) {
            return Ok(asked);
        }
        ensure!(applying || !self.replaying, "the saved plan doesn't hold what its provider planned; plan again");
        live.await.inspect(|asked| self.put(question.into(), Seen::Asked(asked.clone())))
    }

    /// Asks the world for an object that may not exist, or recalls what it said.
    pub async fn ask(
        &self,
        question: String,
        ctx: &Context,
        given: &Value,
        live: impl Future<Output = Result<Option<Value>>>,
    ) -> Result<Option<Value>> {
        let private = ctx.private();
        let answer = match self.replaying {
            true => self.recall(&question).unwrap_or(Ok(Observed::Gone)),
            false => live.await.map(|found| found.map_or(Observed::Gone, Observed::Present)),
        };
        self.track_private(&question, ctx, &private);
        self.record(question, &answer, given);
        answer.map(|observed| match observed {
            Observed::Present(value) | Observed::Failing(value, _) => Some(value),
            Observed::Gone => None,
        })
    }
}

/// A provider's reply about a plan.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub planned: Sketch,
    pub replace: Vec<Path>,
    pub is_loose: bool,
    pub private: Private,
}
