//! What commands share: the async runtime, the engine and the state.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use kprov_planner::provider::Registry;
use kprov_planner::{CancellationToken, Engine, Events, Options, Plan, SavedPlan};
use kprov_providers::diagnosis::Subject;
use kprov_state::{Condition, Keys, Location, PlanFile, State, Store};
use tokio::runtime::Runtime;

use crate::inputs::Variables;

/// Never dropped, so that exiting doesn't wait for a call that is blocked on a dead host.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("the async runtime can start"));

/// The root module's directory.
pub fn dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the working directory")
}

pub fn engine(events: Events, stop: &CancellationToken) -> Result<Engine> {
    engine_with(kprov_providers::registry(), events, stop)
}

pub fn engine_with(registry: Registry, events: Events, stop: &CancellationToken) -> Result<Engine> {
    Ok(Engine::load(&dir()?, registry, RUNTIME.handle().clone(), events, stop.clone())?)
}

pub fn read_plan(path: &Path) -> Result<PlanFile<SavedPlan>> {
    PlanFile::read(path, &Keys::from_environment()?)
}

pub fn saved_engine(saved: &SavedPlan, events: Events, stop: &CancellationToken) -> Result<Engine> {
    Ok(Engine::from_saved(saved, &dir()?, kprov_providers::registry(), RUNTIME.handle().clone(), events, stop.clone())?)
}

/// The engine of a command that is quick, changes nothing and may simply be killed.
pub fn quiet_engine() -> Result<Engine> {
    engine(Events::ignored(), &CancellationToken::new())
}

pub fn console_engine() -> Result<Engine> {
    Ok(Engine::for_expressions(dir()?, kprov_providers::registry(), RUNTIME.handle().clone())?)
}

/// A plan from state alone, for commands that explain the graph.
pub fn unrefreshed_plan(variables: &Variables, options: Options) -> Result<Plan> {
    let options = Options { inputs: variables.gather()?, skip_refresh: true, ..options };
    Ok(quiet_engine()?.plan(&read_state()?, &options)?)
}

/// The cluster that the state describes, read without the lock.
pub fn subject() -> Result<Subject> {
    let state = read_state()?;
    Ok(Subject::new(quiet_engine()?.world(&state), state)?)
}

pub fn read_state() -> Result<State> {
    let mut state = unlocked(&crate::backend::location()?)?.into_state();
    kprov_planner::mark_secrets(&mut state, &kprov_providers::registry());
    Ok(state)
}

pub fn unlocked(location: &Location) -> Result<Store> {
    let store = Store::unlocked(Path::new("."), location, Keys::from_environment()?, Condition::Whole)?;
    crate::traces::check(&store).map(|()| store)
}
