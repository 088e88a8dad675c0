//! `kprov backup` and `kprov restore`.

use kprov_cluster::operations::{Backup, restore};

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
    let backup = Backup::begin(&file, &keys)?;
    let sizes = backup.take(&session::quiet_engine()?, store.state(), &asker.stop)?;
    store.close()?;

    for (name, size) in sizes {
        say!("Took a snapshot of etcd {name} ({} KiB).", size.div_ceil(1024));
    }
    say!("Wrote it and the state to {}, encrypted.", file.display());
    Ok(Exit::SUCCESS)
}

#[derive(clap::Args)]
pub struct Restore {
    /// An archive from `kprov backup`, an etcd snapshot, or a scheduled backup: its file, its name, or `latest`
    file: PathBuf,

    /// A file of age identities that opens it; by default $KPROV_BACKUP_IDENTITY_FILE, or the state's keys
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,

    #[command(flatten)]
    pub run: Run,

    /// Replace this resource instance too, such as a machine that is dead
    #[arg(long, value_name = "ADDRESS")]
    replace: Vec<Address>,

    /// Restore even though etcd has quorum, giving up what was written since
    #[arg(long)]
    force: bool,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,

    /// Change nothing, and save the plan with the snapshot, for `kprov apply FILE`
    #[arg(long, value_name = "FILE", conflicts_with = "auto_approve")]
    out: Option<PathBuf>,
}

pub fn restore(Restore { file, identity, run, replace, force, auto_approve, out }: &Restore) -> Result<Exit> {
    let options = Options { replace: replace.clone(), applied_next: out.is_none(), ..run.options()? };
    let (file, content) = &super::backups::find(file)?;
    let backup = Backup::of(content.clone(), identity.as_deref())
        .with_context(|| format!("cannot restore from {}", file.display()))?;
    if let Some(path) = out {
        Job::check_out(run, path)?;
        let is_backup = path.canonicalize().is_ok_and(|path| file.canonicalize().is_ok_and(|file| file == path));
        ensure!(!is_backup, "cannot write the plan to {}: that is the backup; give another name", path.display());
    }
    let job = Job::start(run, "restore")?;
    // A passphrase takes much memory for a moment, so the state is opened before the engine is loaded.
    let (mut store, engine) = (job.open(Condition::Lost)?, job.engine()?);
    let options = restore::request(&engine, &mut store, (file, backup), *force, options)?;
    let plan = job.plan(|| engine.plan(store.state(), &options))?;
    if out.is_some() {
        restore::check_hosts(&plan)?;
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    job.show(&plan);
    restore::check_hosts(&plan)?;
    let warning = format!("etcd is founded again from {}; what was written since is given up", file.display());
    job.view.diagnostics(&[Diagnostic::warning(warning)]);
    job.approve(&plan, *auto_approve)?;
    match job.apply(&engine, &plan, store, true) {
        (_, Some(store)) => super::rotate::after_restore(&job, &plan, store, run, *auto_approve),
        (exit, None) => Ok(exit),
    }
}
