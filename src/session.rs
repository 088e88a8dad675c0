//! What commands share: the async runtime, the engine and the state.

use std::sync::LazyLock;

use kprov_cluster::diagnosis::Subject;
use kprov_planner::SavedPlan;
use kprov_state::workdir::Choice;
use tokio::runtime::Runtime;

use crate::prelude::*;
use crate::view::View;

/// Never dropped, so that exiting doesn't wait for a call that is blocked on a dead host.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("the async runtime can start"));

/// The root module's directory.
pub fn dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the working directory")
}

pub fn engine(events: Events, stop: &CancellationToken) -> Result<Engine> {
    let engine =
        Engine::load(&dir()?, None, kprov_cluster::registry(), RUNTIME.handle().clone(), events, stop.clone())?;
    Ok(engine.in_workspace(workdir::workspaces::current()?))
}

pub fn read_plan(path: &Path) -> Result<PlanFile<SavedPlan>> {
    PlanFile::read(path, &Keys::from_environment()?)
}

pub fn saved_engine(saved: &SavedPlan, events: Events, stop: &CancellationToken) -> Result<Engine> {
    Ok(Engine::load(&dir()?, Some(saved), kprov_cluster::registry(), RUNTIME.handle().clone(), events, stop.clone())?)
}

/// The engine of a command that is quick, changes nothing and may simply be killed.
pub fn quiet_engine() -> Result<Engine> {
    engine(Events::ignored(), &CancellationToken::new())
}

/// The cluster that the state describes, read without the lock.
pub fn subject() -> Result<Subject> {
    let state = read_state()?;
    Ok(Subject::new(quiet_engine()?, state)?)
}

pub fn choice() -> Result<Choice> {
    Choice::of(kprov_planner::backend(&dir()?)?)
}

/// Where the state is, for every command but `init`.
pub fn location() -> Result<Location> {
    choice()?.location()
}

pub fn read_state() -> Result<State> {
    let store = unchecked()?;
    check_readable(&store, &[Condition::Older], View::Human)?;
    let mut state = store.into_state();
    kprov_planner::mark_secrets(&mut state, &kprov_cluster::registry());
    Ok(state)
}

/// For learning which plugins it needs. Whoever needs the state itself says why it cannot be read.
pub fn state_if_readable() -> State {
    unchecked().map(Store::into_state).unwrap_or_default()
}

/// The working directory's state without its lock, for [`check_readable`] to judge.
pub fn unchecked() -> Result<Store> {
    Store::unlocked(Path::new("."), &location()?, Keys::from_environment()?, Condition::Swapped)
}

/// Fails unless the state is whole, or in one of these conditions, which is then a warning.
pub fn check_readable(store: &Store, conditions: &[Condition], view: View) -> Result<()> {
    view.diagnostics(store.tolerate(conditions)?.as_slice());
    workdir::traces::check(store)
}
