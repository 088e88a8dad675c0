//! A shell on a node.

use kprov_contract::prelude::*;
use kprov_planner::Engine;
use kprov_state::State;

/// Connects as `state` says, and gives the command's exit status.
pub fn shell(engine: &Engine, state: &State, node: &str, command: &[String]) -> Result<i32> {
    let ctx = Context::new(engine.world(state), format!("{}.shell", kprov_ssh::SshHost::TYPE_NAME).parse()?);
    engine.block_on(kprov_ssh::shell(&ctx, node, command))
}
