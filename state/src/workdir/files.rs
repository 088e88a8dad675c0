//! The files in `.kprov/`. Deleting them loses no state.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const DIR: &str = ".kprov";

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

pub fn read<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let shown = path(name).display().to_string();
    match fs::read(path(name)) {
        Ok(json) => serde_json::from_slice(&json).ok().with_context(|| format!("{shown} is damaged; delete it")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {shown}")),
    }
}

/// The files whose names start so, in order.
pub fn starting(prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(DIR).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut files: Vec<_> = named.map(|entry| entry.path()).collect();
    files.sort();
    files
}

pub fn create() -> Result<()> {
    fs::create_dir_all(DIR)?;
    Ok(fs::write(path(".gitignore"), "*\n")?)
}

pub fn write(name: &str, content: &impl Serialize) -> Result<()> {
    write_bytes(name, &serde_json::to_vec(content)?).map(drop)
}

pub fn write_bytes(name: &str, bytes: &[u8]) -> Result<PathBuf> {
    create()?;
    // Of several runs that start together, each may be writing.
    let own = path(&format!("{name}.{}", std::process::id()));
    crate::write_private(&own, bytes)?;
    fs::rename(own, path(name))?;
    Ok(path(name))
}
