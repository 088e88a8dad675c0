//! `kprov restore`

use kprov_cluster::operations::{Backup, restore};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// An archive from `kprov backup`, or an etcd snapshot
    file: PathBuf,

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

pub fn run(Arguments { file, run, replace, force, auto_approve, out }: &Arguments) -> Result<Exit> {
    let options = Options { replace: replace.clone(), applied_next: out.is_none(), ..run.options()? };
    let backup = Backup::read(file).with_context(|| format!("cannot restore from {}", file.display()))?;
    if let Some(path) = out {
        Job::check_out(run, path)?;
        let is_backup = path.canonicalize().ok() == Some(file.canonicalize()?);
        ensure!(!is_backup, "cannot write the plan to {}: that is the backup; give another name", path.display());
    }
    let job = Job::start(run, "restore")?;
    let (engine, mut store) = (job.engine()?, job.open(Condition::Lost)?);
    let options = restore::request(&engine, &mut store, (file, backup), *force, options)?;
    let plan = job.plan(|| engine.plan(store.state(), &options))?;
    if out.is_some() {
        restore::check_hosts(&plan)?;
        return job.propose(&engine, &plan, store, out.as_deref());
    }
    job.view.plan(&plan);
    restore::check_hosts(&plan)?;
    let warning = format!("etcd is founded again from {}; what was written since is given up", file.display());
    job.view.diagnostics(&[Diagnostic::warning(warning)]);
    job.approve(&plan, *auto_approve)?;
    Ok(job.apply(&engine, &plan, store, false).0)
}
