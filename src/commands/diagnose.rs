//! `kprov doctor` and `kprov status`.

use kprov_cluster::diagnosis;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Also write the report and every node's logs to this .tar.gz archive, with secrets removed
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

pub fn doctor(arguments: &Doctor) -> Result<Exit> {
    if let Some(file) = &arguments.bundle {
        ensure!(!file.try_exists()?, "{} exists, and a bundle overwrites nothing; give another name", file.display());
    }
    let subject = RUNTIME.block_on(session::subject()?.as_hosts_now_are())?;
    let diagnosis = RUNTIME.block_on(diagnosis::diagnose(&subject))?;
    report(&diagnosis, arguments.json, render::doctor::text)?;
    if let Some(file) = &arguments.bundle {
        atomic::write_private(&session::dir()?, file, &RUNTIME.block_on(diagnosis::bundle(&subject, &diagnosis))?)?;
        terminal::complain(&format!("\nWrote {}, with secrets removed. Read it before you share it.", file.display()));
    }
    Ok(if diagnosis.healthy { Exit::SUCCESS } else { Exit::UNHEALTHY })
}

#[derive(clap::Args)]
pub struct Status {
    /// Print JSON, which leaves nothing out
    #[arg(long)]
    json: bool,
}

pub fn status(arguments: &Status) -> Result<Exit> {
    let subject = RUNTIME.block_on(session::subject()?.as_hosts_now_are())?;
    let status = RUNTIME.block_on(diagnosis::status(&subject))?;
    report(&status, arguments.json, render::status::text).map(|()| Exit::SUCCESS)
}

fn report<T: Serialize>(found: &T, json: bool, text: fn(&T) -> String) -> Result<()> {
    terminal::print(&if json { serde_json::to_string_pretty(found)? + "\n" } else { text(found) });
    Ok(())
}
