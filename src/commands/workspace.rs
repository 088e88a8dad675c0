//! `kprov workspace`.

use kprov_state::workdir::workspaces;
use kprov_state::workspace::DEFAULT;

use super::prelude::*;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workspaces, with a star at the selected one
    List,
    /// Print the name of the selected workspace
    Show,
    /// Make a workspace with an empty state, and select it
    New {
        name: String,
        #[command(flatten)]
        locking: Locking,
    },
    /// Use this workspace from now on in this directory
    Select {
        name: String,
        /// Make it if it doesn't exist
        #[arg(long)]
        or_create: bool,
        #[command(flatten)]
        locking: Locking,
    },
    /// Delete a workspace's state and history
    Delete {
        name: String,
        /// Even if it has objects, which nothing then manages
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        locking: Locking,
    },
}

pub fn run(command: &Command) -> Result<Exit> {
    match command {
        Command::List => {
            let (all, current) = (workspaces::list(&session::location()?)?, workspaces::current()?);
            all.iter().for_each(|name| say!("{} {name}", if *name == current { '*' } else { ' ' }));
        }
        Command::Show => say!("{}", one_line(&workspaces::current()?)),
        Command::New { name, locking } => {
            check_free(name)?;
            ensure!(
                create(name, locking)?,
                "the workspace `{name}` exists already; use it with `kprov workspace select {name}`"
            );
            select(name)?;
        }
        Command::Select { name, or_create, locking } => {
            check_free(name)?;
            if *or_create {
                create(name, locking)?;
            }
            Store::unlocked(Path::new("."), &place(name)?, Keys::from_environment()?, Condition::Unopened)?
                .require_workspace()?;
            select(name)?;
        }
        Command::Delete { name, force, locking } => delete(name, *force, locking)?,
    }
    Ok(Exit::SUCCESS)
}

fn place(name: &str) -> Result<Location> {
    session::choice()?.location_of(name)
}

fn check_free(name: &str) -> Result<()> {
    let forced = workspaces::forced().filter(|forced| forced != name);
    forced.map_or(Ok(()), |forced| bail!("{} selects {forced:?}; unset it first", workspaces::VARIABLE))
}

fn open(name: &str, locking: &Locking, operation: &'static str) -> Result<Store> {
    locking.open_at(&place(name)?, Condition::Older, &Asker::new(operation, View::Human)?)
}

/// Says whether it is new.
fn create(name: &str, locking: &Locking) -> Result<bool> {
    let store = open(name, locking, "workspace new")?;
    if store.has_workspace() {
        return store.close().map(|()| false);
    }
    workdir::traces::check_used(&store)?;
    store.check_keys()?;
    say!("Made the workspace {name}, with an empty state at {}.", store.describe());
    store.establish().map(|()| true)
}

fn select(name: &str) -> Result<()> {
    session::choice()?.remember()?;
    workspaces::select(name)?;
    say!("Selected the workspace {name}.");
    Ok(())
}

fn delete(name: &str, force: bool, locking: &Locking) -> Result<()> {
    ensure!(name != DEFAULT, "the default workspace cannot be deleted");
    ensure!(name != workspaces::current()?, "the workspace `{name}` is selected; select another first");
    let store = open(name, locking, "workspace delete")?;
    store.require_workspace()?;
    store.require(if force { Condition::Older } else { Condition::Whole })?;
    let (place, objects) = (store.describe(), store.state().objects.len() + store.state().intents.len());
    if objects > 0 && !force {
        let error = Diagnostic::error(format!("the workspace `{name}` still has {}", render::count(objects, "object")));
        bail!(error.help(
            "select it and run `kprov destroy`, or pass -force to lose track of them, and of any keys in its state"
        ));
    }
    store.erase()?;
    workdir::traces::forget(&place)?;
    workspaces::forget(name)?;
    say!("Deleted the workspace {name}.");
    Ok(())
}
