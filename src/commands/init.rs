//! `kprov init`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use console::style;
use kprov_lang::{Diagnostic, Severity};
use kprov_state::{Condition, Keys, Location, Store};
use serde_json::{Map, Value as Json};

use super::Exit;
use super::recovery::set_aside;
use crate::arguments::on_by_default;
use crate::backend::Choice;
use crate::locking::{Asker, Locking};
use crate::view::View;
use crate::{render, session, signals, traces};

#[derive(clap::Args)]
#[command(mut_arg("input", on_by_default))]
#[command(mut_arg("backend", on_by_default))]
#[expect(clippy::duplicated_attributes, reason = "they are for different flags")]
pub struct Arguments {
    /// With false, don't contact the backend
    #[arg(long)]
    backend: bool,

    /// Fetch git modules again, even those that are here
    #[arg(long)]
    upgrade: bool,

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
    crate::git::fetch_modules(arguments.upgrade)?;
    session::quiet_engine()?;
    if arguments.backend {
        choose_backend(arguments)?;
    }
    say!("{} Providers are built in, so there are none to download.", style("Ready.").green().bold());
    Ok(Exit::Success)
}

fn choose_backend(arguments: &Arguments) -> Result<()> {
    let mut choice = Choice::configured()?;
    if arguments.reconfigure || !arguments.backend_config.is_empty() {
        choice.additions = additions(&arguments.backend_config)?;
    }
    match choice.moved_from()? {
        Some(earlier) if arguments.migrate_state => migrate(arguments, &earlier, &choice.location())?,
        None if arguments.migrate_state => say!("This directory has used no other backend, so nothing was copied."),
        _ if arguments.reconfigure => {}
        _ => choice.check_unmoved()?,
    }
    let store = Store::unlocked(Path::new("."), &choice.location(), Keys::from_environment()?, Condition::Damaged)?;
    // Even if the state is lost or damaged, since the commands that mend it must find it.
    choice.remember()?;
    View::Human.diagnostics(store.tolerate(&[Condition::Older])?.as_slice());
    traces::check_used(&store)?;
    // A fresh folder with a backup in it is where a restore begins.
    if let Some(mut missing) = traces::backup(&store)? {
        missing.severity = Severity::Warning;
        View::Human.diagnostics(&[missing]);
    }
    traces::note(&store);
    say!("The state is at {}, with {}.", store.describe(), render::count(store.state().objects.len(), "object"));
    Ok(())
}

fn migrate(arguments: &Arguments, from: &Location, to: &Location) -> Result<()> {
    let asker = Asker { operation: "init -migrate-state", view: View::Human, stop: &signals::stop_on_signal()? };
    let mut source = arguments.locking.open_at(from, Condition::Whole, &asker)?;
    if source.state().lineage.is_empty() {
        say!("There is no state at {} to copy.", source.describe());
        return source.close();
    }
    let mut target = arguments.locking.open_at(to, Condition::Swapped, &asker)?;
    target.copy_from(&mut source, arguments.force, &set_aside)?;
    let (from, to) = (source.describe(), target.describe());
    say!("Copied the state from {from} to {to}.\nThe old copy and its history still hold secrets: delete them.");
    target.close().and(source.close())
}

fn additions(given: &[String]) -> Result<Map<String, Json>> {
    let mut additions = Map::new();
    for item in given {
        if let Some((name, value)) = item.split_once('=') {
            additions.insert(name.trim().into(), value.into());
            continue;
        }
        let bytes = std::fs::read(item).with_context(|| format!("cannot read the backend's arguments from {item}"))?;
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
