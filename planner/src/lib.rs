//! The engine: configuration, the provider contract, the graph, plan and apply.
//!
//! This crate names no provider and no resource type.

mod apply;
mod catalog;
mod config;
mod contract;
mod diff;
mod engine;
mod evaluate;
mod event;
mod graph;
mod instance;
mod limits;
mod migrate;
mod moves;
mod order;
mod pins;
mod plan;
mod planning;
pub mod provider;
mod refresh;
mod saved;
mod secrecy;
mod selector;
mod standing;
mod target;

pub use apply::Journal;
pub use config::{Ejection, FileSet, GitSource, eject};
pub use engine::{Engine, Input, Options, Outcome, Request, backend, git_sources};
pub use event::{Event, Events, Operation};
pub use graph::{Edge, EdgeKind, Graph, Node};
pub use kprov_state::{Address, Object, ObjectKey, Unit};
pub use migrate::{Migration, terraform_manages_objects};
pub use moves::records as move_records;
pub use pins::local_path;
pub use plan::{
    Action, Change, Drift, FAILING, Health, Mode, OutputChange, Plan, Remains, Turn, TurnKind, UNFINISHED, Wave,
};
pub use saved::SavedPlan;
pub use secrecy::{SHORTEST_SECRET, SecretNames, mark_secrets, secret_forms};
pub use selector::Selector;
pub use tokio_util::sync::CancellationToken;
