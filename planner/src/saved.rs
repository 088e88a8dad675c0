//! Saved plans.
//!
//! A plan is a pure function of the configuration, the state, the clock and what was observed. So a
//! saved plan holds those, and is planned again from them. A digest proves that the result is the same.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::path::PathBuf;

use crate::common::*;
use crate::config::Recording;
use crate::pins::Pins;
use crate::plugins::Builds;
use crate::tape::Seen;
use crate::{Input, Options, Plan};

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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) plugins: Builds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) workspace: Option<String>,
    pub(crate) digest: String,
    /// What providers said from their live view: warnings with their help, and notes on each turn.
    pub(crate) warnings: Vec<(String, Option<String>)>,
    pub(crate) notes: Vec<Vec<String>>,
}

impl SavedPlan {
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// For putting back what the request keeps beside the plan.
    pub fn request_mut(&mut self) -> &mut kprov_contract::Request {
        &mut self.options.request
    }

    /// Gives it the values of ephemeral variables again. It takes no other.
    pub fn supply(&mut self, inputs: Vec<Input>) {
        self.options.supplied = Some(inputs);
    }

    /// Overrides the limit that the plan was made with. It changes no step.
    pub fn limit_parallelism(&mut self, limit: Option<usize>) {
        self.options.parallelism = limit.or(self.options.parallelism);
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
