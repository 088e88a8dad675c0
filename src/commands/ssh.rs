//! `kprov ssh`.

use super::prelude::*;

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
    let status =
        kprov_cluster::operations::shell(&engine, &session::read_state()?, &arguments.node, &arguments.command)?;
    Ok(Exit::Remote(u8::try_from(status).unwrap_or(u8::MAX)))
}
