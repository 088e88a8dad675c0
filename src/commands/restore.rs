//! `kprov restore`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kprov_contract::request::{Request, Restore};
use kprov_kubernetes::etcd::Backup;
use kprov_lang::Diagnostic;
use kprov_planner::{Address, Options};
use kprov_state::{Condition, Keys};

use super::Exit;
use super::apply::Job;
use super::plan::Run;
use crate::session::RUNTIME;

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
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let (view, file) = (arguments.run.view(), &arguments.file);
    let mut options = Options { replace: arguments.replace.clone(), ..arguments.run.options()? };
    let backup = read(file).with_context(|| format!("cannot restore from {}", file.display()))?;
    let job = Job::start(&arguments.run)?;
    let (engine, mut store) = job.open("restore", Condition::Lost)?;

    let archived = backup.state.as_ref().map(|bytes| store.import(bytes, &[])).transpose()?;
    let (state, waivers) = Backup::starting_point(archived, store.state())
        .with_context(|| format!("cannot restore {} into {}", file.display(), store.describe()))?;
    options.waive.extend(waivers);
    let (edits, snapshots) = RUNTIME.block_on(backup.request(
        &engine.world(&state),
        store.state(),
        state,
        arguments.force,
        &options.waive,
    ))?;
    options.edits = edits;
    let source = file.display().to_string();
    options.request = Request::Restore(Restore { source, force: arguments.force, snapshots });
    let plan = job.plan(&engine, store.state(), &options)?;
    Backup::check_hosts(&plan)?;
    let warning = format!("etcd is founded again from {}; what was written since is given up", file.display());
    view.diagnostics(&[Diagnostic::warning(warning)]);
    if !arguments.auto_approve {
        job.approve(&plan)?;
    }
    job.apply(&engine, &plan, store)
}

fn read(file: &Path) -> Result<Backup> {
    let bytes = std::fs::read(file)?;
    Backup::unpack(if Keys::is_encrypted(&bytes) { Keys::from_environment()?.decrypt(&bytes)? } else { bytes })
}
