//! The engine: configuration, the graph, plan and apply.
//!
//! This crate names no provider and no resource type.

mod apply;
mod catalog;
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
mod nesting;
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

pub use apply::Journal;
pub use config::{Ejection, FileSet, GitSource, eject};
pub use engine::{Engine, Input, Options, Outcome, backend, git_sources};
pub use graph::{Edge, EdgeKind, Graph, Node};
pub use kprov_contract::{Action, Change, Drift, Event, Events, Health, Operation, Remains, Turn, TurnKind, Wave};
pub use kprov_state::{Address, Object, ObjectKey, Unit};
pub use migrate::Migration;
pub use petgraph::graph::NodeIndex;
pub use plan::{Mode, OutputChange, Plan};
pub use saved::SavedPlan;
pub use secrecy::mark_secrets;
pub use selector::Selector;
pub use tokio_util::sync::CancellationToken;
