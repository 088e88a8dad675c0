//! `kprov status`

use kprov_cluster::diagnosis;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, which leaves nothing out
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let status = RUNTIME.block_on(diagnosis::status(&session::subject()?))?;
    if arguments.json {
        say!("{}", serde_json::to_string_pretty(&status)?);
    } else {
        terminal::print(&render::status::text(&status));
    }
    Ok(Exit::SUCCESS)
}
