//! `kprov init`.

use kprov_install::{Installer, Settings};
use kprov_state::workdir::Moving;

use super::prelude::*;

#[derive(clap::Args)]
#[command(mut_arg("input", on_by_default))]
#[command(mut_arg("backend", on_by_default))]
#[expect(clippy::duplicated_attributes, reason = "they are for different flags")]
pub struct Arguments {
    /// With false, don't contact the backend
    #[arg(long)]
    backend: bool,

    /// Fetch modules again, and move each plugin to the newest version that is allowed
    #[arg(long)]
    upgrade: bool,
    /// Take plugins only from this filesystem mirror
    #[arg(long, value_name = "DIR")]
    plugin_dir: Vec<PathBuf>,
    /// Fail rather than change .terraform.lock.hcl
    #[arg(long, value_name = "MODE", value_parser = ["readonly"], conflicts_with = "upgrade")]
    lockfile: Option<String>,

    /// Add to the backend block, for this and later runs in this directory
    #[arg(long, value_name = "NAME=VALUE|FILE")]
    backend_config: Vec<String>,

    /// Copy the state and its history from the previous backend to the configured one
    #[arg(long)]
    migrate_state: bool,

    /// Migrate even if the configured backend holds another state, or a later one
    #[arg(long, requires = "migrate_state")]
    force: bool,

    /// Use the configured backend as it is, leaving the previous one's state behind
    #[arg(long, conflicts_with = "migrate_state")]
    reconfigure: bool,

    #[command(flatten)]
    locking: Locking,

    /// With false, never ask a question
    #[arg(long)]
    input: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    kprov_install::fetch_modules(kprov_cluster::registry().modules, arguments.upgrade, terminal::tell)?;
    let engine = session::quiet_engine()?;
    let state = if arguments.backend { choose_backend(arguments)? } else { State::default() };
    let needs = engine.plugin_needs(&state)?;
    if needs.is_empty() {
        say!("{} Its providers are built in, so there are none to download.", style("Ready.").green().bold());
        return Ok(Exit::SUCCESS);
    }
    let mut settings = Settings::load()?;
    if !arguments.plugin_dir.is_empty() {
        settings.only_from(&arguments.plugin_dir);
    }
    Installer::new(&settings, terminal::tell)?.install(&needs, arguments.upgrade, arguments.lockfile.is_none())?;
    say!("{}", style("Ready.").green().bold());
    Ok(Exit::SUCCESS)
}

fn choose_backend(arguments: &Arguments) -> Result<State> {
    let mut choice = session::choice()?;
    if arguments.reconfigure || !arguments.backend_config.is_empty() {
        choice.additions = additions(&arguments.backend_config)?;
    }
    let moving = match (arguments.migrate_state, arguments.reconfigure) {
        (true, _) => Moving::Copy { force: arguments.force },
        (_, true) => Moving::Leave,
        _ => Moving::Refuse,
    };
    let asker = arguments.migrate_state.then(|| Asker::new("init -migrate-state", View::Human)).transpose()?;
    let lock = |at: &_, worst| arguments.locking.open_at(at, worst, asker.as_ref().expect("only a copy takes a lock"));
    let (store, warnings) = choice.adopt(moving, lock, terminal::tell)?;
    View::Human.diagnostics(&warnings);
    say!("The state is at {}, with {}.", store.describe(), render::count(store.state().objects.len(), "object"));
    Ok(store.into_state())
}

fn additions(given: &[String]) -> Result<serde_json::Map<String, Json>> {
    let mut additions = serde_json::Map::new();
    for item in given {
        if let Some((name, value)) = item.split_once('=') {
            additions.insert(name.trim().into(), value.into());
            continue;
        }
        let bytes = fs::read(item).with_context(|| format!("cannot read the backend's arguments from {item}"))?;
        let body = kprov_lang::parse_file(item, &bytes)?;
        if let Some(block) = body.blocks.first() {
            bail!(Diagnostic::error("this file takes only `name = value` lines").at(&block.span));
        }
        for attribute in body.attributes {
            additions.insert(attribute.name.to_string(), attribute.expr.constant()?.to_json());
        }
    }
    Ok(additions)
}
