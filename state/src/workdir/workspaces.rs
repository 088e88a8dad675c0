//! The workspace that the working directory has selected.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files;
use crate::Location;
use crate::workspace::DEFAULT;

const FILE: &str = "workspaces.json";
pub const VARIABLE: &str = "TF_WORKSPACE";

#[derive(Default, Serialize, Deserialize)]
struct Remembered {
    selected: Option<String>,
    /// All that were ever selected here, for a backend that cannot list them.
    seen: BTreeSet<String>,
}

fn remembered() -> Result<Remembered> {
    Ok(files::read(FILE)?.unwrap_or_default())
}

/// The one that the environment names, which overrides the selection.
pub fn forced() -> Option<String> {
    std::env::var_os(VARIABLE).filter(|name| !name.is_empty()).map(|name| name.to_string_lossy().into_owned())
}

pub fn current() -> Result<String> {
    Ok(forced().or(remembered()?.selected).unwrap_or_else(|| DEFAULT.into()))
}

pub fn select(name: &str) -> Result<()> {
    let mut seen = remembered()?.seen;
    seen.insert(name.into());
    files::write(FILE, &Remembered { selected: Some(name.into()), seen })
}

pub fn forget(name: &str) -> Result<()> {
    let mut remembered = remembered()?;
    remembered.seen.remove(name);
    files::write(FILE, &remembered)
}

/// Those of the backend or, if it cannot list them, those that this directory has used.
pub fn list(location: &Location) -> Result<BTreeSet<String>> {
    let seen = || Ok(remembered()?.seen.into_iter().chain([DEFAULT.into()]).collect());
    location.workspaces(Path::new("."))?.map_or_else(seen, Ok)
}
