//! `kprov state`.

use kprov_cluster::operations::Backup;
use kprov_contract::plugin::Source;
use kprov_planner::{edits, takeover};

use super::prelude::*;
use super::recovery;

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
    /// Say that the objects of one plugin are those of another, such as a fork
    ReplaceProvider {
        /// The source that the state has
        from: Source,
        /// The source that the configuration now names
        to: Source,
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
        /// A snapshot, encrypted or not, or an archive from `kprov backup`; `-` reads standard input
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
    Recover(Locking),
    /// Start from nothing in place of a lost or damaged state, and keep its history
    New(Locking),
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
    let open_even = |worst, locking: &Locking, operation| locking.open(worst, &Asker::new(operation, View::Human)?);
    let open = |locking, operation| open_even(Condition::Whole, locking, operation);
    match command {
        Command::List { within } => {
            let keys = edits::select(&session::read_state()?, within)?;
            terminal::print(&keys.iter().map(|key| format!("{key}\n")).collect::<String>());
        }
        Command::Show { address } => show(address)?,
        Command::Mv { from, to, locking } => {
            let mut store = open(locking, "state mv")?;
            edits::rename(&mut store, from, to)?.iter().for_each(|(old, new)| say!("Moved {old} to {new}"));
            store.close()?;
        }
        Command::Rm { within, locking } => {
            let mut store = open(locking, "state rm")?;
            edits::forget(&mut store, within)?.iter().for_each(|key| say!("Removed {key}"));
            store.close()?;
        }
        Command::ReplaceProvider { from, to, locking } => {
            let mut store = open(locking, "state replace-provider")?;
            say!("Passed {} to {to}.", render::count(edits::replace_provider(&mut store, from, to)?.len(), "object"));
            store.close()?;
        }
        Command::History => history()?,
        Command::Pull { serial } => pull(*serial)?,
        Command::Push { file, force, replace_damaged, locking } => {
            let bytes = pushed(file).with_context(|| format!("cannot read {}", file.display()))?;
            let worst = if *replace_damaged { Condition::Unopened } else { Condition::Swapped };
            recovery::push(open_even(worst, locking, "state push")?, file, &bytes, *force || *replace_damaged)?;
        }
        Command::Recover(locking) => recovery::recover(open_even(Condition::Damaged, locking, "state recover")?)?,
        Command::New(locking) => recovery::start_afresh(open_even(Condition::Damaged, locking, "state new")?)?,
        Command::ImportTerraform { file, locking } => {
            let bytes = read(file)?;
            import(&session::quiet_engine()?, open(locking, "state import-terraform")?, &bytes)?;
        }
        Command::Rekey { decrypt, locking } => rekey(open(locking, "state rekey")?, !decrypt)?,
    }
    Ok(Exit::SUCCESS)
}

fn show(within: &Selector) -> Result<()> {
    let mut state = session::read_state()?;
    let keys = edits::select(&state, std::slice::from_ref(within))?;
    let names = kprov_contract::secrecy::SecretNames::of(&state);
    state.objects.retain(|key, _| keys.contains(key));
    state.intents.retain(|address, _| within.contains(address));
    state.outputs.clear();
    terminal::print(&render::state::text(&state, &names));
    Ok(())
}

fn import(engine: &Engine, mut store: Store, bytes: &[u8]) -> Result<()> {
    let migration = takeover::import(engine, &mut store, bytes)?;
    store.close()?;
    say!("Adopted {}.", render::count(migration.adopted.len(), "object"));
    if !migration.left.is_empty() {
        say!("\nLeft out {}:", render::count(migration.left.len(), "object"));
        migration.left.iter().for_each(|(key, why)| say!("  {}", one_line(&format!("{key}: {why}"))));
    }
    if !migration.adopted.is_empty() {
        say!("\nCheck with `kprov plan`. From now on, Terraform must not manage what was adopted.");
    }
    Ok(())
}

fn unread() -> Result<Store> {
    Store::for_history(Path::new("."), &session::location()?, Keys::from_environment()?)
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

/// The state in a file, which may be a backup of any size.
fn pushed(file: &Path) -> Result<Vec<u8>> {
    if file == Path::new("-") {
        return Backup::state_in(io::stdin(), None);
    }
    Backup::state_in(fs::File::open(file)?, file.is_file().then_some(file))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let piped = || io::stdin().read_to_end(&mut bytes).map(|_| bytes);
    let bytes = if file == Path::new("-") { piped() } else { fs::read(file) };
    bytes.with_context(|| format!("cannot read {}", file.display()))
}

fn rekey(mut store: Store, encrypt: bool) -> Result<()> {
    // Opening a state that is about to gain a key has named them already.
    if encrypt && store.is_encrypted() {
        View::Human.diagnostics(&workdir::plain_copies(&mut store)?);
    }
    let (named, left) = (store.plain_strangers()?, store.rekey(encrypt)?);
    let why = "stays as it is: it is another state's, or no key opens it";
    let warning = |serial| Diagnostic::warning(format!("serial {serial} in the history {why}"));
    View::Human.diagnostics(&left.iter().filter(|serial| !named.contains(serial)).map(warning).collect_vec());
    say!("The state at {} is now {}.", store.describe(), if encrypt { "under a new key" } else { "unencrypted" });
    store.close()
}
