//! Where downloads are kept.

use std::path::PathBuf;

use anyhow::{Context as _, Result};

/// `$KPROV_CACHE_DIR`, or else `~/.cache/kprov`.
pub fn cache_dir() -> Result<PathBuf> {
    let chosen = std::env::var_os("KPROV_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let dir = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache/kprov")));
    Ok(std::path::absolute(dir.context("there is no home directory: set KPROV_CACHE_DIR")?)?)
}
