//! The engine: configuration, the graph, plan and apply.
//!
//! This crate names no provider and no resource type.

mod apply;
mod calls;
mod catalog;
mod common;
mod config;
mod contract;
mod diff;
pub mod edits;
mod engine;
mod evaluate;
mod graph;
mod instance;
mod limits;
mod migrate;
mod moves;
mod near;
mod options;
mod order;
mod pins;
mod plan;
mod planning;
mod premises;
mod refresh;
mod run;
mod saved;
mod secrecy;
mod selector;
pub mod takeover;
mod tape;
mod target;
pub mod why;

pub use apply::{Journal, Outcome};
pub use calls::{BuiltInCall, DOCUMENT};
pub use config::{Ejection, FileSet, GitSource, eject};
pub use engine::{Engine, backend, git_sources};
pub use graph::{Edge, EdgeKind, Graph, Node};
pub use kprov_contract::{Action, Change, Drift, Event, Events, Health, Operation, Remains, Turn, TurnKind, Wave};
pub use kprov_state::{Address, Object, ObjectKey, Unit};
pub use migrate::Migration;
pub use options::{Input, Mode, Options};
pub use petgraph::graph::NodeIndex;
pub use plan::{OutputChange, Plan};
pub use saved::SavedPlan;
pub use secrecy::mark_secrets;
pub use selector::Selector;
pub use tokio_util::sync::CancellationToken;
