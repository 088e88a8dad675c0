//! Folders that appear whole or not at all.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use kprov_kit::atomic::found;

/// Has `fill` make a file, link or folder at a path of its own, and then puts that at `place`. A failure leaves what was there.
pub fn replace<T>(place: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let parent = place.parent().context("it has no parent")?;
    let scratch =
        fs::create_dir_all(parent).and_then(|()| tempfile::Builder::new().prefix(".part-").tempdir_in(parent));
    let scratch = scratch.with_context(|| format!("cannot write in {}", parent.display()))?;
    let (new, old) = (scratch.path().join("new"), scratch.path().join("old"));
    let made = fill(&new)?;
    let moved = found(fs::rename(place, old)).and_then(|_| fs::rename(new, place));
    moved.map(|()| made).with_context(|| format!("cannot write {}", place.display()))
}
