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

pub fn run(Arguments { node, command }: &Arguments) -> Result<Exit> {
    let status = kprov_cluster::operations::shell(&session::quiet_engine()?, &session::read_state()?, node, command)?;
    Ok(Exit::of_command(status))
}
