//! `kprov ssh`.

use super::prelude::*;
use crate::arguments::Stray;

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's name, short or fully qualified
    node: String,

    #[command(flatten)]
    stray: Stray,

    /// What to run there; by default, a login shell. As with ssh, the words are joined and the node's shell reads them
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(Arguments { node, stray, command }: &Arguments) -> Result<Exit> {
    stray.refuse(&format!("kprov ssh {node}"))?;
    let status = kprov_cluster::operations::shell(&session::quiet_engine()?, &session::read_state()?, node, command)?;
    Ok(Exit::of_command(status))
}
