//! The engine against an in-memory cloud that records each call and can be made to fail.

mod bench;
mod cloud;
mod configuration;
mod disruptions;
mod edges;
mod lifecycle;
mod machines;
mod nesting;
mod phrases;
mod plugin;
mod plugins;
mod rollout_simulation;
mod rollouts;
mod simulation;
mod tentative;
