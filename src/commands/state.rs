//! `kprov state`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kprov_lang::Diagnostic;
use kprov_planner::{Selector, move_records};
use kprov_state::{Condition, Keys, ObjectKey, Record, State, Store};

use super::{Exit, recovery};
use crate::locking::{Asker, Locking};
use crate::view::View;
use crate::{backend, migration, plain_text, render, session, signals, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the objects
    List {
        /// Only these instances, blocks or modules
        #[arg(value_name = "ADDRESS")]
        within: Vec<Selector>,
    },
    /// Print objects
    Show { address: Selector },
    /// Give an instance, a resource or a module another address
    Mv {
        from: Selector,
        to: Selector,
        #[command(flatten)]
        locking: Locking,
    },
    /// Forget objects without destroying them
    Rm {
        #[arg(value_name = "ADDRESS", required = true)]
        within: Vec<Selector>,
        #[command(flatten)]
        locking: Locking,
    },
    /// List the earlier snapshots
    History,
    /// Print the snapshot as JSON, unencrypted and with its secrets
    Pull {
        /// An earlier one, from the history
        #[arg(long)]
        serial: Option<u64>,
    },
    /// Replace the state with a snapshot
    Push {
        /// A snapshot, encrypted or not; `-` reads standard input
        file: PathBuf,
        /// Even if it is older than the state, or unrelated to it
        #[arg(long)]
        force: bool,
        /// Even if the state cannot be read; what is left of it is kept in .kprov/
        #[arg(long)]
        replace_damaged: bool,
        #[command(flatten)]
        locking: Locking,
    },
    /// Put a lost or damaged state back from its history and the good entries of its journal
    Recover {
        #[command(flatten)]
        locking: Locking,
    },
    /// Start from nothing in place of a lost or damaged state, and keep its history
    New {
        #[command(flatten)]
        locking: Locking,
    },
    /// Adopt the objects in a Terraform or OpenTofu state, and list those that kprov cannot manage
    ImportTerraform {
        /// The state, which is not changed; `-` reads standard input
        file: PathBuf,
        #[command(flatten)]
        locking: Locking,
    },
    /// Encrypt the state and its history afresh, for the passphrase or recipients that are now set
    Rekey {
        /// Store them unencrypted instead
        #[arg(long)]
        decrypt: bool,
        #[command(flatten)]
        locking: Locking,
    },
}

pub fn run(command: &Command) -> Result<Exit> {
    let open_even = |worst, locking: &Locking, operation| {
        locking.open_even(worst, &Asker { operation, view: View::Human, stop: &signals::stop_on_signal()? })
    };
    let open = |locking, operation| open_even(Condition::Whole, locking, operation);
    match command {
        Command::List { within } => list(within)?,
        Command::Show { address } => show(address)?,
        Command::Mv { from, to, locking } => rename(open(locking, "state mv")?, from, to)?,
        Command::Rm { within, locking } => forget(open(locking, "state rm")?, within)?,
        Command::History => history()?,
        Command::Pull { serial } => pull(*serial)?,
        Command::Push { file, force, replace_damaged, locking } => {
            let bytes = read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let worst = if *replace_damaged { Condition::Unopened } else { Condition::Swapped };
            recovery::push(open_even(worst, locking, "state push")?, file, &bytes, *force || *replace_damaged)?;
        }
        Command::Recover { locking } => recovery::recover(open_even(Condition::Damaged, locking, "state recover")?)?,
        Command::New { locking } => recovery::start_afresh(open_even(Condition::Damaged, locking, "state new")?)?,
        Command::ImportTerraform { file, locking } => {
            let bytes = read(file).with_context(|| format!("cannot read {}", file.display()))?;
            migration::import(&session::quiet_engine()?, open(locking, "state import-terraform")?, &bytes)?;
        }
        Command::Rekey { decrypt, locking } => rekey(open(locking, "state rekey")?, !decrypt)?,
    }
    Ok(Exit::Success)
}

/// The objects and unfinished creations that any selector covers. Each must cover something.
fn select(state: &State, selectors: &[Selector]) -> Result<BTreeSet<ObjectKey>> {
    let all = || state.objects.keys().cloned().chain(state.intents.keys().cloned().map(ObjectKey::from));
    if let Some(missing) = selectors.iter().find(|selector| !all().any(|key| selector.contains(&key.address))) {
        let names: Vec<_> = all().map(|key| key.to_string()).collect();
        let error =
            Diagnostic::error(format!("the state has no {missing}")).help("`kprov state list` shows what it has");
        bail!(error.suggesting(&missing.to_string(), names.iter().map(String::as_str)));
    }
    Ok(all().filter(|key| selectors.is_empty() || selectors.iter().any(|s| s.contains(&key.address))).collect())
}

fn list(within: &[Selector]) -> Result<()> {
    terminal::print(&select(&session::read_state()?, within)?.iter().map(|key| format!("{key}\n")).collect::<String>());
    Ok(())
}

fn show(within: &Selector) -> Result<()> {
    let mut state = session::read_state()?;
    let keys = select(&state, std::slice::from_ref(within))?;
    let names = kprov_contract::secrecy::SecretNames::of(&state);
    state.objects.retain(|key, _| keys.contains(key));
    state.intents.retain(|address, _| within.contains(address));
    state.outputs.clear();
    terminal::print(&render::state::text(&state, &names));
    Ok(())
}

fn rename(mut store: Store, from: &Selector, to: &Selector) -> Result<()> {
    let state = store.state();
    let taken: BTreeSet<_> = select(state, &[])?.into_iter().map(|key| key.address).collect();
    let sources = select(state, std::slice::from_ref(from))?.into_iter().map(|key| key.address);
    let moves: BTreeMap<_, _> = sources.filter_map(|old| from.moved(to, 0, &old).map(|new| (old, new))).collect();
    ensure!(!moves.is_empty(), "{from} cannot become {to}: move an instance, a resource or a module to one like it");
    for (old, new) in &moves {
        ensure!((old.data, &old.kind) == (new.data, &new.kind), "{old} cannot become {new}, which has another type");
        ensure!(!taken.contains(new), "the state already has {new}");
    }
    let records = move_records(state, &moves);
    store.commit(&records)?;
    moves.iter().for_each(|(old, new)| say!("Moved {old} to {new}"));
    store.close()
}

fn forget(mut store: Store, within: &[Selector]) -> Result<()> {
    let keys = select(store.state(), within)?;
    let records = keys.iter().flat_map(|key| [Record::Remove(key.clone()), Record::Abandon(key.address.clone())]);
    store.commit(&records.collect::<Vec<_>>())?;
    keys.iter().for_each(|key| say!("Removed {key}"));
    store.close()
}

fn unread() -> Result<Store> {
    Store::for_history(Path::new("."), &backend::location()?, Keys::from_environment()?)
}

fn history() -> Result<()> {
    let (mut store, now) = (unread()?, session::unchecked().ok().map(Store::into_state));
    for serial in store.history()? {
        match store.earlier(serial) {
            Ok(state) => {
                let remark = match &now {
                    Some(now) if now.lineage != state.lineage && !now.lineage.is_empty() => " (another state)",
                    Some(now) if now.serial == serial => " (current)",
                    _ => "",
                };
                say!("serial {serial}: {}{remark}", render::count(state.objects.len(), "object"));
            }
            Err(error) => say!("serial {serial}: {}", error.root_cause()),
        }
    }
    Ok(())
}

fn pull(serial: Option<u64>) -> Result<()> {
    let state = match serial {
        Some(serial) => unread()?.earlier(serial)?,
        None => {
            // Pulling and pushing such a state is how it is chosen.
            let store = session::unchecked()?;
            session::check_readable(&store, &[Condition::Older, Condition::Swapped], View::Human)?;
            ensure!(!store.state().lineage.is_empty(), "there is no state at {} yet", store.describe());
            store.into_state()
        }
    };
    terminal::keep_output_from_git();
    terminal::print(&String::from_utf8(state.export()?)?);
    Ok(())
}

fn read(file: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") { std::io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { std::fs::read(file) }
}

fn rekey(mut store: Store, encrypt: bool) -> Result<()> {
    // Opening a state that is about to gain a key has named them already.
    if encrypt && store.is_encrypted() {
        plain_text::warn(&mut store, View::Human)?;
    }
    let (named, left) = (store.plain_strangers()?, store.rekey(encrypt)?);
    let why = "stays as it is: it is another state's, or no key opens it";
    let left = left.iter().filter(|serial| !named.contains(serial));
    let left: Vec<_> =
        left.map(|serial| Diagnostic::warning(format!("serial {serial} in the history {why}"))).collect();
    View::Human.diagnostics(&left);
    say!("The state at {} is now {}.", store.describe(), if encrypt { "under a new key" } else { "unencrypted" });
    store.close()
}
