//! Signs, in the working directory, of a state that its backend no longer has anything of.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use kprov_lang::Diagnostic;

use super::files;
use crate::{Store, missing_state};

/// The remote places where this directory last saw a state with objects.
const FILE: &str = "states.json";
pub const BACKUP_NAME: (&str, &str) = ("kprov-backup-", ".tar.age");

/// Fails if there is no state, though there was one: a plan would create everything again.
pub fn check(store: &Store) -> Result<()> {
    check_used(store)?;
    store.require_workspace()?;
    backup(store)?.map_or(Ok(()), |error| bail!(error))
}

/// Fails if there is no state where this directory has used one.
pub fn check_used(store: &Store) -> Result<()> {
    let place = store.describe();
    if store.state().lineage.is_empty() && places()?.contains(&place) {
        let remedy = "have its server put it back, give a copy to `kprov state push`, or `kprov restore` a backup";
        bail!(missing_state(&place, "this directory has used one there", remedy));
    }
    Ok(())
}

/// The error of there being no state, but a backup of one.
pub(super) fn backup(store: &Store) -> Result<Option<Diagnostic>> {
    if !store.state().lineage.is_empty() {
        return Ok(None);
    }
    let names = std::fs::read_dir(".")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let latest = names.filter(|name| name.starts_with(BACKUP_NAME.0) && name.ends_with(BACKUP_NAME.1)).max();
    Ok(latest.map(|backup| {
        let remedy = format!("give a copy of it to `kprov state push`, or run `kprov restore {backup}`");
        missing_state(&store.describe(), &format!("{backup} is a backup of one"), &remedy)
    }))
}

/// It is only a second line of defence, so a directory that cannot be written stops nothing.
pub fn note(store: &Store) {
    if store.location().kind == "local" || store.state().lineage.is_empty() {
        return;
    }
    let (mut places, place) = (places().unwrap_or_default(), store.describe());
    let changed = if store.state().is_empty() { places.remove(&place) } else { places.insert(place) };
    if changed {
        let _ = files::write(FILE, &places);
    }
}

/// For a state that has been deleted on purpose.
pub fn forget(place: &str) -> Result<()> {
    let mut places = places()?;
    if places.remove(place) { files::write(FILE, &places) } else { Ok(()) }
}

fn places() -> Result<BTreeSet<String>> {
    Ok(files::read(FILE)?.unwrap_or_default())
}
