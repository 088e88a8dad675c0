//! The engine's front door.

use kprov_lang::{Environment, FunctionFinder};
use kprov_state::{Location, workspace};
use std::path::{Path, PathBuf};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::catalog::Catalog;
use crate::common::*;
use crate::config::{self, Module, Tree};
use crate::evaluate::Evaluator;
use crate::limits::STACK_BYTES;
use crate::moves::Moves;
use crate::plugins::{Builds, Plugins};
use crate::run::Run;
use crate::saved;
use crate::tape::Tape;
use crate::{
    Description, Events, Input, Journal, Migration, ModuleSource, Options, Outcome, Plan, PluginNeed, SavedPlan, apply,
    describe, ephemeral, migrate, pins, planning,
};

/// One loaded configuration. Its methods block, so call them from outside any async runtime.
pub struct Engine {
    dir: PathBuf,
    /// Where functions take the root module to be. For a saved plan, where it was.
    seen_at: PathBuf,
    tree: Arc<Tree>,
    root: Arc<Module>,
    registry: Registry,
    plugins: Arc<Plugins>,
    /// `None` for the default one.
    workspace: Option<String>,
    runtime: Handle,
    events: Events,
    stop: CancellationToken,
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.plugins.close();
    }
}

impl Engine {
    /// An engine for [`Engine::evaluate`], which also works where there is no configuration.
    pub fn for_expressions(dir: PathBuf, registry: Registry, runtime: Handle) -> Result<Engine, Diagnostics> {
        let tree = Arc::new(Tree::new(dir.clone(), registry.modules));
        let root = with_deep_stack(|| config::load_or_empty(&tree))?;
        let (events, stop) = (Events::ignored(), CancellationToken::new());
        let plugins = Plugins::new(&registry, dir.clone(), root.clone(), Builds::new());
        Ok(Engine { seen_at: dir.clone(), dir, tree, root, registry, plugins, workspace: None, runtime, events, stop })
    }

    /// Reads the configuration in `dir`, or takes it from a saved plan, whose providers still work in `dir`. Cancelling
    /// `stop` ends a run at its next safe point.
    pub fn load(
        dir: &Path,
        saved: Option<&SavedPlan>,
        registry: Registry,
        runtime: Handle,
        events: Events,
        stop: CancellationToken,
    ) -> Result<Engine, Diagnostics> {
        let dir = std::path::absolute(dir)
            .map_err(|error| Diagnostic::error(format!("cannot find {}: {error}", dir.display())))?;
        let recording = saved.map(|saved| saved.files.clone()).unwrap_or_default();
        let tree = Arc::new(Tree::new(dir.clone(), registry.modules).replaying(recording));
        let root = with_deep_stack(|| config::load(&tree, Path::new(".")))?;
        crate::choice::check_asked(&root, &registry)?;
        let seen_at = saved.map_or(&dir, |saved| &saved.root).clone();
        let (pinned, workspace) =
            saved.map(|saved| (saved.plugins.clone(), saved.workspace.clone())).unwrap_or_default();
        let plugins = Plugins::new(&registry, dir.clone(), root.clone(), pinned);
        Ok(Engine { dir, seen_at, tree, root, registry, plugins, workspace, runtime, events, stop })
    }

    /// Says what `terraform.workspace` is.
    #[must_use]
    pub fn in_workspace(mut self, name: String) -> Engine {
        self.workspace = Some(name).filter(|name| name != workspace::DEFAULT);
        self
    }

    fn catalog(&self) -> Catalog<'_> {
        Catalog::new(&self.registry).with_plugins(&self.plugins)
    }

    /// The plugins that a plan from this state would open. It opens none.
    pub fn plugin_needs(&self, state: &State) -> Result<Vec<PluginNeed>, Diagnostic> {
        self.catalog().needs(&self.root, state)
    }

    /// The configuration and the variables of a plan that this engine made. Secrets are hidden unless `reveal` is set.
    pub fn describe(&self, plan: &Plan, reveal: bool) -> Description {
        with_deep_stack(|| describe::describe(&self.root, plan, self.catalog(), reveal))
    }

    /// What [`Engine::restore_plan`] needs, besides the state, to make the same plan again.
    pub fn save_plan(&self, plan: &Plan) -> SavedPlan {
        let mut options = plan.inner.options.clone();
        options.withheld = ephemeral::withhold(&self.root, &mut options.inputs);
        SavedPlan {
            options,
            plugins: self.plugins.builds(),
            workspace: self.workspace.clone(),
            root: self.seen_at.clone(),
            files: self.tree.recording(),
            seen: plan.inner.tape.contents(),
            pins: pins::take(plan, &self.dir),
            digest: saved::digest(plan),
            warnings: plan.warnings.iter().map(|warning| (warning.message.clone(), warning.help.clone())).collect(),
            notes: plan.waves.iter().flat_map(|wave| &wave.turns).map(|turn| turn.notes.clone()).collect(),
        }
    }

    /// Fails if a local file that a saved plan's steps will read has changed.
    pub fn check_files(&self, saved: &SavedPlan) -> Result<(), Diagnostic> {
        pins::check(&saved.pins, &self.dir)
    }

    /// The plan that was saved, given the state that it was made from. It asks the world nothing.
    pub fn restore_plan(&self, saved: &SavedPlan, state: &State) -> Result<Plan, Diagnostics> {
        let mut plan = self.run(state, &saved.options, Tape::replay(saved.seen.clone()), false)?;
        if saved::digest(&plan) != saved.digest {
            let error = Diagnostic::error("the saved plan can no longer be carried out as it was reviewed");
            let help = "a local file that it copies has changed, or another version of kprov made it; plan again";
            return Err(error.help(help).into());
        }
        let found: HashMap<_, _> = plan.warnings.iter().rev().map(|again| (&again.message, again)).collect();
        let warning = |(message, help): &(String, Option<String>)| {
            // One that this run has found again comes with its code and place.
            let again = found.get(message).copied().cloned();
            again.unwrap_or_else(|| help.iter().fold(Diagnostic::warning(message), Diagnostic::help))
        };
        plan.warnings = saved.warnings.iter().map(warning).collect();
        let turns = plan.waves.iter_mut().flat_map(|wave| &mut wave.turns);
        turns.zip(&saved.notes).for_each(|(turn, notes)| turn.notes = notes.clone());
        Ok(plan)
    }

    /// Checks the configuration with no state and no network. Unset variables are unknown.
    /// Returns the warnings.
    pub fn validate(&self, inputs: &[Input]) -> Result<Vec<Diagnostic>, Diagnostics> {
        let options = Options { inputs: inputs.to_vec(), ..Options::default() };
        let state = State::default();
        let warnings = self.run(&state, &options, Tape::default(), true)?.warnings;
        // That has passed over whatever has no instances with these inputs.
        let errors = self.with_run(&options, Tape::default(), true, |run| {
            Evaluator::new(Run { sketching: true, ..run }, &self.registry, &state, &Moves::new()).map(Evaluator::sketch)
        })?;
        if errors.is_empty() { Ok(warnings) } else { Err(Diagnostics(errors)) }
    }

    /// Refreshes and plans, changing neither state nor the world.
    pub fn plan(&self, state: &State, options: &Options) -> Result<Plan, Diagnostics> {
        self.run(state, options, Tape::default(), false)
    }

    /// The value of an expression in the root module, as a plan without a refresh would see it.
    pub fn evaluate(&self, state: &State, inputs: &[Input], expr: &Expr) -> Result<Value, Diagnostics> {
        let options = Options { inputs: inputs.to_vec(), skip_refresh: true, ..Options::default() };
        self.with_run(&options, Tape::default(), false, |run| {
            run.world.premises.get_or_init(|| crate::premises::premises(run.root, state, &options));
            Evaluator::new(run, &self.registry, state, &Moves::new())?.evaluate_one(expr)
        })
    }

    /// The arguments of each `module` block in the root module that has this source.
    pub fn calls_of(&self, source: &str) -> impl Iterator<Item = &BTreeMap<Str, kprov_lang::Attribute>> {
        self.root.calls.values().filter(move |call| &*call.source.0 == source).map(|call| &call.arguments)
    }

    /// What would add the objects of a Terraform state to `state`.
    pub fn migrate(&self, state: &State, terraform_state: &[u8]) -> Result<Migration, Diagnostic> {
        migrate::migrate(&self.root, self.catalog(), state, terraform_state)
    }

    fn run(&self, state: &State, options: &Options, tape: Tape, validating: bool) -> Result<Plan, Diagnostics> {
        self.with_run(options, tape, validating, |run| planning::plan(run, &self.registry, state))
    }

    fn with_run<T: Send>(
        &self,
        options: &Options,
        tape: Tape,
        validating: bool,
        work: impl FnOnce(Run) -> T + Send,
    ) -> T {
        let now = options.now.unwrap_or_else(jiff::Timestamp::now);
        let plugins = self.plugins.clone();
        let functions: FunctionFinder = Box::new(move |provider, name, call| plugins.function(provider, name, call));
        let env = &Environment::with_providers(self.tree.clone(), self.seen_at.clone(), now, Some(functions));
        let (world, tape) = (&self.empty_world(), &Arc::new(tape));
        let Engine { root, seen_at: dir, runtime, plugins, .. } = self;
        let workspace = self.workspace.as_deref().unwrap_or(workspace::DEFAULT);
        let run = Run {
            root,
            plugins,
            workspace,
            options,
            validating,
            sketching: false,
            now,
            env,
            world,
            tape,
            dir,
            runtime,
        };
        with_deep_stack(|| {
            let result = work(run);
            env.stop_reusing();
            result
        })
    }

    /// Carries out a plan that this engine made from the store's state.
    pub fn apply(&self, plan: &Plan, store: &mut dyn Journal) -> Outcome {
        with_deep_stack(|| apply::apply(plan, store, &self.runtime))
    }

    /// The objects in `state`, for commands that use a provider's connections directly.
    pub fn world(&self, state: &State) -> Arc<World> {
        let (world, mut catalog) = (self.empty_world(), Catalog::new(&self.registry));
        for (key, object) in state.objects.iter().filter(|(_, object)| object.source.is_none()) {
            world.put(key, object, catalog.built_in_for(key, object).is_some_and(|kind| kind.is_named()));
        }
        world
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    fn empty_world(&self) -> Arc<World> {
        World::new(self.dir.clone(), self.events.clone(), self.stop.child_token())
    }
}

/// What the `backend` block in `dir` says, or else the default.
pub fn backend(dir: &Path) -> Result<Location, Diagnostics> {
    let Some(block) = config::load_alone(&Tree::new(dir.to_owned(), ModuleLibrary::default()))?.backend else {
        return Ok(Location::default());
    };
    if let Some(nested) = block.body.blocks.first() {
        let error = Diagnostic::error("a `backend` block takes only arguments").at(&nested.span);
        return Err(error.help("write it with `=`").into());
    }
    let arguments: Result<_, Diagnostic> =
        block.body.attributes.iter().map(|a| Ok((a.name.to_string(), a.expr.constant()?.to_json()))).collect();
    Ok(Location { kind: block.labels[0].to_string(), arguments: arguments?, workspace: None })
}

/// The modules from elsewhere that the configuration in `dir` calls for, each with its first call. Fetching them may reveal more.
pub fn module_sources(dir: &Path, modules: ModuleLibrary) -> BTreeMap<ModuleSource, Span> {
    with_deep_stack(|| config::module_sources(&Tree::new(dir.to_owned(), modules)))
}

/// Evaluation recurses along chains of references, which can be far longer than a usual stack allows.
fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
