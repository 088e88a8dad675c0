//! The plan: every step, in an order, with the reasons.

use kprov_contract::{Claim, Rules};

use crate::calls::{BuiltInCall, Calls};
use crate::catalog::Kind;
use crate::client::Client;
use crate::common::*;
use crate::ephemeral::Reopening;
use crate::graph::Duty;
use crate::instance::{Check, Instance};
use crate::order::Watchers;
use crate::tape::Tape;
use crate::{Graph, Mode, Options};

#[derive(Clone, Debug)]
pub struct OutputChange {
    pub name: Str,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

pub struct Plan {
    pub mode: Mode,
    /// Every instance, unchanged ones included, in no particular order.
    pub changes: Vec<Change>,
    /// The outputs that change.
    pub outputs: Vec<OutputChange>,
    pub drift: Vec<Drift>,
    pub remains: Vec<Remains>,
    pub waves: Vec<Wave>,
    pub graph: Graph,
    pub warnings: Vec<Diagnostic>,
    pub(crate) inner: Script,
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        !self.outputs.is_empty() || self.changes.iter().any(Change::matters)
    }

    /// Whether there is anything to approve.
    pub fn matters(&self) -> bool {
        self.has_changes() || (self.mode == Mode::RefreshOnly && self.drift.iter().any(Drift::is_confirmed))
    }

    pub fn request(&self) -> &kprov_contract::Request {
        &self.inner.options.request
    }

    /// What it was asked to do.
    pub fn options(&self) -> &Options {
        &self.inner.options
    }

    /// A change's unit, without any secret in its names.
    pub fn shown_unit(&self, change: &Change) -> Option<Arc<Unit>> {
        change.unit.as_ref().map(|unit| self.inner.world.secrets.shown(unit))
    }

    /// The text, without any secret that the plan knows.
    pub fn shown(&self, text: String) -> String {
        self.inner.world.secrets.hidden(&text).unwrap_or(text)
    }

    /// The user's calls of built-in cluster modules.
    pub fn calls(&self) -> &[BuiltInCall] {
        &self.inner.calls.all
    }

    /// The call of a built-in cluster module that an object is in.
    pub fn call_of(&self, address: &Address) -> Option<&BuiltInCall> {
        self.inner.calls.of(address)
    }

    pub fn schema(&self, at: usize) -> &Schema {
        &self.inner.instances[at].kind.schema
    }

    /// What one side of a change claims.
    pub fn claims(&self, at: usize, side: &Value) -> Vec<Claim> {
        if self.changes[at].object.address.data {
            Vec::new()
        } else {
            self.inner.instances[at].kind.resource().claims(side)
        }
    }

    /// Whether the plan makes the machine that a change's `rollout` names.
    pub(crate) fn is_in_new_machine(&self, at: usize) -> bool {
        let machine =
            self.inner.instances[at].wanted.as_ref().and_then(|wanted| wanted.container.filter(|_| wanted.in_machine));
        machine.is_some_and(|machine| matches!(self.changes[machine].action, Action::Create | Action::Replace { .. }))
    }

    pub fn view(&self) -> kprov_contract::Plan<'_> {
        kprov_contract::Plan { changes: &self.changes, drift: &self.drift, remains: &self.remains, waves: &self.waves }
    }
}

/// The part of a plan that only apply reads.
pub(crate) struct Script {
    /// The lineage and serial of the state that it was made from.
    pub basis: (String, u64),
    pub world: Arc<World>,
    pub now: jiff::Timestamp,
    pub tape: Arc<Tape>,
    pub options: Options,
    pub clients: Vec<Arc<Client>>,
    pub instances: Vec<Instance>,
    /// Stored before the first step.
    pub prelude: Vec<Record>,
    /// Open intents that the plan could not look up.
    pub unchecked: HashSet<Address>,
    /// The changes whose old objects pass to one of the plan's remains, and its index.
    pub bequests: HashMap<usize, usize>,
    pub watchers: Watchers,
    pub duties: HashMap<NodeIndex, Duty>,
    pub checks: Vec<Check>,
    pub rules: Rules,
    /// The size of the plan's arguments and outputs, without what is unknown.
    pub written: usize,
    pub outputs: BTreeMap<Str, Value>,
    pub calls: Calls,
    pub reopenings: Vec<Reopening>,
}

impl Script {
    /// The type of what a change's object will live in.
    pub fn container_of(&self, at: usize) -> Option<Arc<Kind>> {
        let wanted = self.instances[at].wanted.as_ref().filter(|wanted| !wanted.in_machine)?;
        Some(self.instances[wanted.container?].kind.clone())
    }
}
