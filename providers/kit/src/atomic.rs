//! Replacing a local file, so that readers see all of the old content or all of the new.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use kprov_state::{Owner, keep_from_git};

/// A file that has one writer at a time.
pub struct AtomicFile {
    /// With symbolic links followed, so that replacing the file keeps them.
    pub path: PathBuf,
}

impl AtomicFile {
    pub fn new(mut path: PathBuf) -> AtomicFile {
        const MOST_LINKS: usize = 40;
        for _ in 0..MOST_LINKS {
            let Ok(target) = fs::read_link(&path) else { break };
            path.pop();
            path.push(target);
        }
        AtomicFile { path }
    }

    /// Where new content waits. The name is fixed, so that what a killed run left can be found.
    pub fn staging(&self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        self.path.with_file_name(format!(".kprov-{}.tmp", hex::encode(&openssl::sha::sha256(name)[..8])))
    }

    /// For a file that will hold secrets. `project` is the root module's directory.
    pub fn keep_from_git(&self, project: &Path, owner: Owner) -> io::Result<()> {
        [&self.path, &self.staging()].into_iter().try_for_each(|file| keep_from_git(project, file, owner))
    }

    /// The file has `mode`, less the umask, from its first byte. `finish` runs before it is visible.
    pub fn write(&self, content: &[u8], mode: u32, finish: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let staging = self.staging();
        found(fs::remove_file(&staging))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staging)?;
        let written = file.write_all(content).and_then(|()| finish(&file));
        written.and_then(|()| fs::rename(&staging, &self.path)).inspect_err(|_| drop(fs::remove_file(&staging)))
    }
}

/// Writes a whole file or none, for its owner alone and not for git.
pub fn write_private(project: &Path, path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let directory = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let file = AtomicFile::new(path.to_owned());
        file.keep_from_git(project, Owner::Kprov)?;
        file.write(content, 0o600, File::sync_all)?;
        File::open(directory)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file's content, and keeps its permissions.
pub fn rewrite(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let permissions = fs::metadata(path)?.permissions();
    AtomicFile::new(path.to_owned())
        .write(content, 0o600, |file| file.set_permissions(permissions).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Turns "there is no such file" into `None`, and keeps every other error.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}
