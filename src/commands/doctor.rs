//! `kprov doctor`

use kprov_cluster::diagnosis;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Also write the report and every node's logs to this .tar.gz archive, with secrets removed
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    if let Some(file) = &arguments.bundle {
        ensure!(!file.try_exists()?, "{} exists, and a bundle overwrites nothing; give another name", file.display());
    }
    let subject = session::subject()?;
    let diagnosis = RUNTIME.block_on(diagnosis::diagnose(&subject))?;
    if arguments.json {
        say!("{}", serde_json::to_string_pretty(&diagnosis)?);
    } else {
        terminal::print(&render::doctor::text(&diagnosis));
    }
    if let Some(file) = &arguments.bundle {
        atomic::write_private(&session::dir()?, file, &RUNTIME.block_on(diagnosis::bundle(&subject, &diagnosis))?)?;
        terminal::complain(&format!("\nWrote {}, with secrets removed. Read it before you share it.", file.display()));
    }
    Ok(if diagnosis.healthy { Exit::SUCCESS } else { Exit::UNHEALTHY })
}
