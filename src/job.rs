//! The run that every command which plans goes through: lock, plan, and then save, or approve and apply.

use kprov_cluster::operations::{restore, surge};
use kprov_planner::Outcome;
use kprov_planner::takeover::refuse_to_start_afresh;

use crate::flags::Run;
use crate::locking::Asker;
use crate::prelude::*;
use crate::progress::Progress;
use crate::view::{View, diagnostics_of};
use crate::{inputs, session};

pub struct Job<'a> {
    flags: &'a Run,
    pub asker: Asker,
    pub view: View,
    progress: Progress,
}

impl<'a> Job<'a> {
    pub fn start(flags: &'a Run, operation: &'static str) -> Result<Job<'a>> {
        let view = flags.view();
        Ok(Job { flags, progress: Progress::start(view), asker: Asker::new(operation, view)?, view })
    }

    pub fn engine(&self) -> Result<Engine> {
        session::engine(self.progress.events(), &self.asker.stop)
    }

    pub fn open(&self, worst: Condition) -> Result<Store> {
        let store = self.flags.locking.open(worst, &self.asker)?;
        store.check_keys().map(|()| store)
    }

    pub fn open_to_read(&self) -> Result<Store> {
        self.flags.locking.open_to_read(&self.asker)
    }

    /// Shows progress while `work` plans.
    pub fn plan<T, E: Into<anyhow::Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let plan = self.progress.during(work).map_err(Into::into)?;
        ensure!(!self.asker.stop.is_cancelled(), "the plan was interrupted, and nothing was changed");
        Ok(plan)
    }

    pub fn show(&self, plan: &Plan) {
        self.view.plan(plan, self.flags.full);
    }

    /// A plan must neither replace a file that kprov reads, nor be taken for one by the next run.
    pub fn check_out(flags: &Run, path: &Path) -> Result<()> {
        let is_source = |path: &Path| {
            let name = path.to_string_lossy().to_lowercase();
            inputs::is_source(Path::new(name.strip_suffix(".json").unwrap_or(&name)))
        };
        let here = fs::read_dir(".")?.flatten().map(|entry| entry.path()).filter(|path| is_source(path));
        let mut read = here.chain(flags.variables.files().cloned()).filter_map(|path| path.canonicalize().ok());
        ensure!(
            !is_source(path) && !path.canonicalize().is_ok_and(|path| read.any(|source| source == path)),
            "cannot write the plan to {}: that names a configuration or variables file; give another name",
            path.display()
        );
        Ok(())
    }

    /// Shows a plan that this run does not apply, and saves it if there is a path.
    pub fn propose(&self, engine: &Engine, plan: &Plan, mut store: Store, path: Option<&Path>) -> Result<Exit> {
        if let Some(path) = path {
            let request = plan.request();
            PlanFile::write(path, &mut store, &engine.save_plan(plan), request.is_operation(), request.attachment())?;
        }
        store.close()?;
        self.view.saved_plan(plan, self.flags.full);
        if let Some(path) = path.filter(|_| self.view == View::Human) {
            say!("\nSaved the plan. To perform exactly these actions, run: kprov apply {path:?}");
        }
        Ok(Exit::SUCCESS)
    }

    pub fn plan_and_apply(&self, options: Options, approved: bool) -> Result<Exit> {
        let (engine, store) = (self.engine()?, self.open(Condition::Whole)?);
        refuse_to_start_afresh(&store, &options)?;
        let plan = self.plan(|| surge::plan(&engine, store.state(), &Options { applied_next: true, ..options }))?;
        self.show(&plan);
        self.approve(&plan, approved || !plan.matters())?;
        Ok(self.apply(&engine, &plan, store, false).0)
    }

    pub fn apply_saved(&self, path: &Path) -> Result<Exit> {
        let mut file = session::read_plan(path)?;
        restore::reopen(file.plan.request_mut(), file.attachment.take())?;
        file.plan.limit_parallelism(self.flags.parallelism.map(Into::into));
        let given = &self.flags.variables;
        let remedy = "a saved plan has its variables, so -var and -var-file may give it only the ephemeral ones";
        ensure!(given.are_among(&file.plan.options().withheld), "{remedy}");
        if !file.plan.options().withheld.is_empty() {
            file.plan.supply(given.gather()?);
        }
        let (saved, options) = (&file.plan, file.plan.options());
        let engine = session::saved_engine(saved, self.progress.events(), &self.asker.stop)?;
        let store = self.flags.locking.open_at(&file.location, options.request.worst_state(), &self.asker)?;
        file.check_current(store.state())?;
        refuse_to_start_afresh(&store, options)?;
        store.check_keys()?;
        engine.check_files(saved)?;
        self.plan(|| restore::confirm(&engine, store.state(), options))?;
        let plan = self.plan(|| engine.restore_plan(saved, store.state()))?;
        self.view.approved_plan(&plan, self.flags.full);
        let (exit, _) = self.apply(&engine, &plan, store, false);
        self.view.sequel(&plan, exit == Exit::SUCCESS, true);
        Ok(exit)
    }

    pub fn approve(&self, plan: &Plan, approved: bool) -> Result<()> {
        if approved {
            return Ok(());
        }
        let can_ask = self.flags.input && self.view == View::Human && terminal::is_interactive();
        let remedy = "pass -auto-approve, or apply a saved plan";
        ensure!(can_ask, "the plan needs approval, and this run cannot ask for it; {remedy}");
        let question = match plan.mode {
            Mode::Normal => "Do you want to perform these actions?",
            Mode::Destroy => "Do you really want to destroy all resources? There is no undo.",
            Mode::RefreshOnly => "Do you want to record these changes in the state?",
        };
        ensure!(terminal::confirm(question, &self.asker.stop), "cancelled; nothing was changed");
        Ok(())
    }

    /// Even an empty plan is applied, to store what the refresh found. With `all_stages`, the store comes back, still
    /// locked, if there is a next stage to go on to.
    pub fn apply(&self, engine: &Engine, plan: &Plan, mut store: Store, all_stages: bool) -> (Exit, Option<Store>) {
        if !self.flags.full {
            self.progress.by_node(plan);
        }
        let mut outcome = self.progress.during(|| engine.apply(plan, &mut store));
        let timeline = self.progress.save_timeline(plan);
        if outcome.succeeded() && !surge::Spares::of(plan).is_empty() {
            self.remove_spares(engine, plan, &mut store, &mut outcome);
        }
        workdir::traces::note(&store);
        let has_next = || Purpose::of(plan).is_some_and(|it| it.next_command.is_some());
        let goes_on = all_stages && outcome.succeeded() && has_next();
        let mut store = Some(store);
        if let Some(Err(error)) = store.take_if(|_| !goes_on).map(Store::tidy_and_close) {
            outcome.errors.extend(diagnostics_of(error));
        }
        if let Err(error) = timeline {
            outcome.warnings.push(Diagnostic::warning(format!("cannot keep this apply's timeline: {error:#}")));
        }
        self.view.outcome(plan, &outcome);
        (if outcome.succeeded() { Exit::SUCCESS } else { Exit::FAILURE }, store)
    }

    /// The apply is not complete until they are gone.
    fn remove_spares(&self, engine: &Engine, applied: &Plan, store: &mut Store, outcome: &mut Outcome) {
        let sequel = match self.progress.during(|| surge::sequel(engine, store.state(), applied)) {
            Ok(sequel) => sequel,
            Err(error) => {
                let left = Diagnostic::error("the rollout is done, but its spare nodes could not be removed");
                outcome.errors.push(left.help("run `kprov apply`, which removes them"));
                return outcome.errors.extend(diagnostics_of(error));
            }
        };
        if !self.flags.full {
            self.progress.by_node(&sequel);
        }
        let first = std::mem::replace(outcome, self.progress.during(|| engine.apply(&sequel, store)));
        outcome.added += first.added;
        outcome.changed += first.changed;
        outcome.destroyed += first.destroyed;
        outcome.warnings.extend(first.warnings);
    }
}
