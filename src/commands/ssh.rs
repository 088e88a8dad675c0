//! `kprov ssh`.

use anyhow::Result;
use kprov_contract::Context;

use super::Exit;
use crate::session;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's name, short or fully qualified
    node: String,

    /// What to run there; by default, a login shell
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let engine = session::quiet_engine()?;
    let context = Context::new(engine.world(&session::read_state()?), "ssh_host.shell".parse()?);
    let status = session::RUNTIME.block_on(kprov_ssh::shell(&context, &arguments.node, &arguments.command))?;
    Ok(Exit::Remote(u8::try_from(status).unwrap_or(u8::MAX)))
}
