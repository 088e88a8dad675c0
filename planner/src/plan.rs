//! The plan: every step, in an order, with the reasons.

use std::sync::Arc;

use kprov_lang::{Diagnostic, Str, Value};
use kprov_state::Unit;

use crate::{Change, Drift, Graph, Remains, Wave};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Normal,
    Destroy,
    /// Only records in state what a refresh finds.
    RefreshOnly,
}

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
    pub(crate) inner: crate::apply::Script,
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

    /// A change's unit, without any secret in its names.
    pub fn shown_unit(&self, change: &Change) -> Option<Arc<Unit>> {
        change.unit.as_ref().map(|unit| self.inner.world.secrets.shown(unit))
    }

    pub fn view(&self) -> kprov_contract::Plan<'_> {
        kprov_contract::Plan { changes: &self.changes, drift: &self.drift, remains: &self.remains, waves: &self.waves }
    }
}
