//! The vocabulary that the engine takes from the crates below it. It holds none of the engine's own types.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::sync::Arc;

pub use itertools::Itertools;
pub use kprov_contract::{
    Action, Attr, Change, Code, Context, Disruption, Drift, Effects, Event, Fact, Harm, Health, Interrupted,
    ModuleLibrary, Need, Nested, Nesting, Observed, Operation, Poll, Precedence, Registry, Related, Remains, Role,
    Schema, Trigger, Wave, World,
};
pub use kprov_lang::{
    Attribute, Block, Body, Diagnostic, Diagnostics, Expr, Marks, Promise, Reference, Severity, SourceNode, Sources,
    Span, Step, Str, Type, Value, budget,
};
pub use kprov_state::{
    Address, Dependency, InstanceKey, Intent, Lease, ModulePath, Object, ObjectKey, Private, Record, State, Unit,
};
pub use petgraph::graph::NodeIndex;
pub use petgraph::visit::{EdgeFiltered, EdgeRef};

/// The shared sets of dependencies in state, by name.
pub type Barriers = BTreeMap<Str, Arc<[Dependency]>>;

/// The error, with words before its message.
pub fn prefixed(words: &str, mut error: Diagnostic) -> Diagnostic {
    error.message.insert_str(0, words);
    error
}
