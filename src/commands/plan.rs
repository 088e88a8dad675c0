//! `kprov plan`, and the flags that other commands share with it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kprov_planner::{Address, Mode, Options, Selector};
use kprov_state::PlanFile;

use super::Exit;
use crate::arguments::on_by_default;
use crate::inputs::Variables;
use crate::locking::{Asker, Locking};
use crate::progress::Progress;
use crate::view::View;
use crate::{render, session};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub planning: Planning,

    /// Save the plan, for `kprov apply FILE`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
}

/// The flags of every command that looks at the world.
#[derive(clap::Args)]
#[command(mut_arg("input", on_by_default))]
pub struct Run {
    #[command(flatten)]
    pub variables: Variables,

    #[command(flatten)]
    pub locking: Locking,

    /// Run at most this many steps at once
    #[arg(long, value_name = "N")]
    pub parallelism: Option<NonZeroUsize>,

    /// Accept a loss that the plan refuses, by the name that its error gives
    #[arg(long, value_name = "CODE:NAME")]
    waive: Vec<String>,

    /// With false, never ask a question
    #[arg(long)]
    pub input: bool,

    /// Print events as lines of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("refresh", on_by_default))]
pub struct Planning {
    #[command(flatten)]
    pub run: Run,

    /// Delete everything that the state holds
    #[arg(long)]
    pub destroy: bool,

    /// Only record in state what has changed outside kprov
    #[arg(long)]
    refresh_only: bool,

    /// With false, trust the state and don't read the world
    #[arg(long)]
    refresh: bool,

    /// Replace this resource instance even if it hasn't changed
    #[arg(long, value_name = "ADDRESS")]
    replace: Vec<Address>,

    /// Change only this module, resource or instance, and what it needs
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<Selector>,
}

impl Run {
    pub fn view(&self) -> View {
        View::new(self.json)
    }

    pub fn options(&self) -> Result<Options> {
        let parallelism = self.parallelism.map(NonZeroUsize::get);
        Ok(Options { inputs: self.variables.gather()?, parallelism, waive: self.waive.clone(), ..Options::default() })
    }
}

impl Planning {
    pub fn options(&self) -> Result<Options> {
        ensure!(!(self.refresh_only && self.destroy), "-refresh-only cannot be used to destroy");
        ensure!(self.refresh || !self.refresh_only, "-refresh-only cannot be used with -refresh=false");
        let mode = match (self.destroy, self.refresh_only) {
            (true, _) => Mode::Destroy,
            (_, true) => Mode::RefreshOnly,
            _ => Mode::Normal,
        };
        ensure!(mode == Mode::Normal || self.replace.is_empty(), "-replace cannot be used to destroy or only refresh");
        Ok(Options {
            mode,
            replace: self.replace.clone(),
            targets: self.target.clone(),
            skip_refresh: !self.refresh,
            ..self.run.options()?
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let view = arguments.planning.run.view();
    let options = arguments.planning.options()?;
    if let Some(path) = &arguments.out {
        check_out(path, &arguments.planning.run.variables)?;
    }
    let (progress, stop) = (Progress::start(view), crate::signals::stop_on_signal()?);
    let engine = session::engine(progress.events(), &stop)?;
    let mut store = arguments.planning.run.locking.open_to_read(&Asker { operation: "plan", view, stop: &stop })?;
    let plan = progress.during(|| engine.plan(store.state(), &options))?;
    ensure!(!stop.is_cancelled(), "the plan was interrupted");
    if let Some(path) = &arguments.out {
        PlanFile::write(path, &mut store, &engine.save_plan(&plan))?;
    }
    store.close()?;
    view.plan(&plan);
    if let Some(path) = arguments.out.as_ref().filter(|_| view == View::Human) {
        say!("\nSaved the plan. To perform exactly these actions, run: kprov apply {path:?}");
    }
    let changes = arguments.detailed_exitcode && render::plan::has_changes(&plan);
    // The process is about to end, which frees a large plan sooner.
    std::mem::forget(plan);
    Ok(if changes { Exit::Changes } else { Exit::Success })
}

/// A plan must neither replace a file that kprov reads, nor be taken for one by the next run.
fn check_out(path: &Path, variables: &Variables) -> Result<()> {
    let is_source = |path: &Path| {
        let name = path.to_string_lossy().to_lowercase();
        super::fmt::is_source(Path::new(name.strip_suffix(".json").unwrap_or(&name)))
    };
    let here = std::fs::read_dir(".")?.flatten().map(|entry| entry.path()).filter(|path| is_source(path));
    let mut read = here.chain(variables.files().cloned()).filter_map(|path| path.canonicalize().ok());
    ensure!(
        !is_source(path) && !path.canonicalize().is_ok_and(|path| read.any(|source| source == path)),
        "cannot write the plan to {}: that names a configuration or variables file; give another name",
        path.display()
    );
    Ok(())
}
