//! `kprov apply` and `kprov destroy`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kprov_lang::Diagnostic;
use kprov_planner::{CancellationToken, Engine, Mode, Options, Plan};
use kprov_state::{Condition, State, Store};

use super::Exit;
use super::plan::{Planning, Run};
use crate::locking::Asker;
use crate::progress::Progress;
use crate::view::{View, diagnostics_of, succeeded};
use crate::{migration, render, session, signals, terminal, traces};

#[derive(clap::Args)]
pub struct Arguments {
    /// A saved plan, to be applied without approval
    #[arg(conflicts_with_all = ["var", "var-file", "destroy", "refresh", "refresh_only", "replace", "target"])]
    file: Option<PathBuf>,

    #[command(flatten)]
    pub planning: Planning,

    /// Don't ask for approval
    #[arg(long)]
    auto_approve: bool,
}

pub fn destroy(mut arguments: Arguments) -> Result<Exit> {
    ensure!(arguments.file.is_none(), "destroy takes no saved plan; make one with `plan -destroy -out`, and apply it");
    arguments.planning.destroy = true;
    run(&arguments)
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let job = Job::start(&arguments.planning.run)?;
    let operation = if arguments.planning.destroy { "destroy" } else { "apply" };
    match &arguments.file {
        Some(file) => job.apply_saved(file),
        None => job.plan_and_apply(operation, &arguments.planning.options()?, arguments.auto_approve),
    }
}

/// A run that changes things.
pub struct Job<'a> {
    flags: &'a Run,
    view: View,
    progress: Progress,
    stop: CancellationToken,
}

impl Job<'_> {
    pub fn start(flags: &Run) -> Result<Job<'_>> {
        Ok(Job { flags, view: flags.view(), progress: Progress::start(flags.view()), stop: signals::stop_on_signal()? })
    }

    pub fn plan_and_apply(&self, operation: &str, options: &Options, approved: bool) -> Result<Exit> {
        let (engine, store) = self.open(operation, Condition::Whole)?;
        if options.imports.is_empty() {
            migration::refuse_to_start_afresh(store.state())?;
        }
        let plan = self.plan(&engine, store.state(), options)?;
        if !approved && render::plan::has_changes(&plan) {
            self.approve(&plan)?;
        }
        self.apply(&engine, &plan, store)
    }

    pub fn open(&self, operation: &str, worst: Condition) -> Result<(Engine, Store)> {
        let engine = session::engine(self.progress.events(), &self.stop)?;
        let store = self.flags.locking.open_even(worst, &Asker { operation, view: self.view, stop: &self.stop })?;
        store.check_keys()?;
        Ok((engine, store))
    }

    /// Makes a plan and shows it.
    pub fn plan(&self, engine: &Engine, state: &State, options: &Options) -> Result<Plan> {
        let options = Options { applied_next: true, ..options.clone() };
        let plan = self.progress.during(|| engine.plan(state, &options))?;
        self.present(&plan)?;
        Ok(plan)
    }

    pub fn approve(&self, plan: &Plan) -> Result<()> {
        approve(self.flags, plan, &self.stop)
    }

    fn apply_saved(&self, path: &Path) -> Result<Exit> {
        let mut file = session::read_plan(path)?;
        file.plan.limit_parallelism(self.flags.parallelism.map(Into::into));
        let engine = session::saved_engine(&file.plan, self.progress.events(), &self.stop)?;
        let asker = Asker { operation: "apply", view: self.view, stop: &self.stop };
        let store = self.flags.locking.open_at(&file.location, Condition::Whole, &asker)?;
        file.check_current(store.state())?;
        migration::refuse_to_start_afresh(store.state())?;
        store.check_keys()?;
        engine.check_files(&file.plan)?;
        let plan = self.progress.during(|| engine.restore_plan(&file.plan, store.state()))?;
        self.present(&plan)?;
        self.apply(&engine, &plan, store)
    }

    fn present(&self, plan: &Plan) -> Result<()> {
        ensure!(!self.stop.is_cancelled(), "the plan was interrupted, and nothing was changed");
        self.view.plan(plan);
        Ok(())
    }

    /// Even an empty plan is applied, to store what the refresh found.
    pub fn apply(&self, engine: &Engine, plan: &Plan, mut store: Store) -> Result<Exit> {
        let mut outcome = self.progress.during(|| engine.apply(plan, &mut store));
        traces::note(&store);
        outcome.errors.extend(store.tidy_and_close().err().into_iter().flat_map(diagnostics_of));
        if let Err(error) = self.progress.save_timeline(plan) {
            outcome.warnings.push(Diagnostic::warning(format!("cannot keep this apply's timeline: {error:#}")));
        }
        self.view.outcome(plan, &outcome);
        Ok(if succeeded(&outcome) { Exit::Success } else { Exit::Failure })
    }
}

pub fn approve(run: &Run, plan: &Plan, stop: &CancellationToken) -> Result<()> {
    ensure!(
        run.input && run.view() == View::Human && terminal::is_interactive(),
        "the plan needs approval, and this run cannot ask for it; pass -auto-approve, or apply a saved plan"
    );
    let question = match plan.mode {
        Mode::Normal => "Do you want to perform these actions?",
        Mode::Destroy => "Do you really want to destroy all resources? There is no undo.",
        Mode::RefreshOnly => "Do you want to record these changes in the state?",
    };
    ensure!(terminal::confirm(question, stop), "cancelled; nothing was changed");
    Ok(())
}
