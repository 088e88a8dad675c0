//! What a plan is asked to do.

use kprov_contract::Request;
use serde::{Deserialize, Serialize};

use crate::Selector;
use crate::common::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Normal,
    Destroy,
    /// Only records in state what a refresh finds.
    RefreshOnly,
}

/// A value for a root variable. Later ones win.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// `TF_VAR_name`. Text is parsed as HCL unless the variable's type is primitive.
    Environment { name: String, text: String },
    /// `-var`, parsed likewise. An undeclared name is an error.
    Flag { name: String, text: String },
    /// A variables file, by the name that errors call it.
    File { name: String, bytes: Vec<u8> },
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub mode: Mode,
    pub inputs: Vec<Input>,
    /// The ephemeral variables whose values a saved plan has left out of its inputs.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub withheld: BTreeSet<Str>,
    /// Where the run that applies a saved plan finds those. To one that only shows it, they are unknown.
    #[serde(skip)]
    pub supplied: Option<Vec<Input>>,
    pub replace: Vec<Address>,
    /// If there are any, only these and what they need are changed.
    pub targets: Vec<Selector>,
    /// Objects to adopt, by ID. If there are any, the plan does nothing else.
    pub imports: Vec<(Address, String)>,
    /// Trusts state instead of reading the world.
    pub skip_refresh: bool,
    /// When only refreshing, does not evaluate the outputs again.
    pub keep_outputs: bool,
    /// A limit on all the steps that run at once, besides those per provider and host.
    pub parallelism: Option<usize>,
    /// The time of the plan; by default, now.
    pub now: Option<jiff::Timestamp>,
    /// Waivers that name a thing, besides those in the configuration.
    pub waive: Vec<String>,
    /// The plan is applied by the run that makes it, so it may wait for what its steps would.
    #[serde(skip)]
    pub applied_next: bool,
    /// What an operation such as a rotation asks of the plan.
    pub request: Request,
    /// By `CLUSTER/GROUP`, how many extra units a rollout group gets for this plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub spares: BTreeMap<String, u32>,
    /// No program takes its next step towards a default version.
    #[serde(skip)]
    pub holds_versions: bool,
    /// What the plan takes the state to be. Apply stores the difference with its first commit.
    pub edited: Option<Arc<State>>,
}
