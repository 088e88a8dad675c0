//! `kprov force-unlock`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The ID that a refused run printed
    lock_id: String,

    /// Don't ask for approval
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let (location, stop) = (session::location()?, signals::stop_on_signal()?);
    if !arguments.force {
        ensure!(terminal::is_interactive(), "there is no terminal to ask for approval on; pass -force");
        let question = "Release the lock? If its holder is alive, it can record nothing more and will stop.";
        ensure!(terminal::confirm(question, &stop), "cancelled; the lock is still held");
    }
    location.force_unlock(Path::new("."), &arguments.lock_id)?;
    say!("The state is unlocked.");
    Ok(Exit::SUCCESS)
}
