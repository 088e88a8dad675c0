//! `kprov backup`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kprov_kit::atomic::write_private;
use kprov_kubernetes::etcd::Backup;
use kprov_state::Keys;

use super::Exit;
use crate::locking::{Asker, Locking};
use crate::session::{self, RUNTIME};
use crate::signals;
use crate::traces::BACKUP_NAME;
use crate::view::View;

#[derive(clap::Args)]
pub struct Arguments {
    /// The archive to write; by default kprov-backup-TIME.tar.age
    file: Option<PathBuf>,

    #[command(flatten)]
    locking: Locking,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let (start, end) = BACKUP_NAME;
    let dated = || format!("{start}{}{end}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into();
    let (file, keys) = (arguments.file.clone().unwrap_or_else(dated), Keys::from_environment()?);
    ensure!(
        keys.can_encrypt(),
        "a backup holds every secret of the cluster, so it is always encrypted; set KPROV_STATE_PASSPHRASE or \
         KPROV_STATE_RECIPIENTS"
    );
    ensure!(!file.try_exists()?, "{} exists, and a backup overwrites nothing; give another name", file.display());

    let asker = Asker { operation: "backup", view: View::Human, stop: &signals::stop_on_signal()? };
    let store = arguments.locking.open_to_read(&asker)?;
    let world = session::quiet_engine()?.world(store.state());
    let backup = RUNTIME.block_on(asker.stop.run_until_cancelled(Backup::take(&world, store.state())));
    let backup = backup.context("the backup was interrupted, and nothing was written")??;
    store.close()?;
    write_private(Path::new("."), &file, &keys.encrypt(&backup.pack()?).context("cannot encrypt the backup")?)?;

    for (name, size) in backup.contents() {
        say!("Took a snapshot of etcd {name} ({} KiB).", size.div_ceil(1024));
    }
    say!("Wrote it and the state to {}, encrypted.", file.display());
    Ok(Exit::Success)
}
