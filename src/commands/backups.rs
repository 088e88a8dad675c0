//! `kprov backups`, and fetching one of them for `kprov restore`.

use kprov_cluster::operations::kept::{self, Catalogue};
use kprov_state::Blob;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let (engine, state) = (session::quiet_engine()?, session::read_state()?);
    let catalogue = engine.block_on(Catalogue::read(&engine, &state))?;
    match arguments.json {
        true => say!("{}", serde_json::to_string_pretty(&catalogue)?),
        false => terminal::print(&render::backups::catalogue(&catalogue)),
    }
    warn_of(&catalogue.unreadable);
    Ok(if catalogue.backups.is_empty() && !catalogue.unreadable.is_empty() { Exit::FAILURE } else { Exit::SUCCESS })
}

/// What `restore` is to read, and its name in messages: a file, or else a scheduled backup.
pub fn find(file: &Path) -> Result<(PathBuf, Blob)> {
    if !kept::is_named_by(file) {
        let blob = Blob::of_path(file).with_context(|| format!("cannot restore from {}", file.display()))?;
        return Ok((file.into(), blob));
    }
    let (engine, state) = (session::quiet_engine()?, session::read_state()?);
    let fetched = engine.block_on(kept::fetch(&engine, &state, &file.to_string_lossy()))?;
    warn_of(&fetched.unreadable);
    terminal::complain(&format!("Fetched {} from {}.", fetched.name, one_line(&fetched.place)));
    Ok((fetched.name.into(), fetched.content))
}

fn warn_of(unreadable: &[String]) {
    for place in unreadable {
        terminal::complain(&format!("warning: cannot look for backups in {}", one_line(place)));
    }
}
