//! Files that only their owner can read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Replaces a file with one of mode 0600, so that it is either whole or as it was.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_through(&draft_of(path), path, bytes)
}

/// Likewise, for content that `fill` writes.
pub fn write_private_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    fill_through(&draft_of(path), path, fill)
}

/// Where [`write_private`] keeps a file until it is whole.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

pub(super) fn write_through(draft: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fill_through(draft, path, |file| file.write_all(bytes))
}

fn fill_through(draft: &Path, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    absent_as_none(fs::remove_file(draft))?;
    let mut file = private().create_new(true).open(draft)?;
    fill(&mut file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(draft, path)).inspect_err(|_| {
        let _ = fs::remove_file(draft);
    })
}

pub(super) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub(super) fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
