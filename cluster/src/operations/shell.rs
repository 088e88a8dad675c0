//! A shell on a node.

use crate::prelude::*;

/// Connects as `state` says, and gives the command's exit status.
pub fn shell(engine: &Engine, state: &State, node: &str, command: &[String]) -> Result<i32> {
    let ctx = Context::new(engine.world(state), format!("{}.shell", SshHost::TYPE_NAME).parse()?);
    engine.block_on(kprov_ssh::shell(&ctx, node, command))
}
