//! `kprov backup`

use kprov_cluster::operations::Backup;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The archive to write; by default kprov-backup-TIME.tar.age
    file: Option<PathBuf>,

    #[command(flatten)]
    locking: Locking,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let (file, keys) = Backup::destination(arguments.file.clone())?;
    let asker = Asker::new("backup", View::Human)?;
    let store = arguments.locking.open_to_read(&asker)?;
    let engine = session::quiet_engine()?;
    let backup = engine.block_on(asker.stop.run_until_cancelled(Backup::take(&engine, store.state())));
    let backup = backup.context("the backup was interrupted, and nothing was written")??;
    store.close()?;
    backup.write(&file, &keys)?;

    for (name, size) in backup.contents() {
        say!("Took a snapshot of etcd {name} ({} KiB).", size.div_ceil(1024));
    }
    say!("Wrote it and the state to {}, encrypted.", file.display());
    Ok(Exit::SUCCESS)
}
