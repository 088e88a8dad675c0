//! State in files that only their owner can read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::file_lock::FileLock;
use super::files::{absent_as_none, private, write_private, write_through};
use super::{Backend, Ledger, Settings, Stored};
use crate::format::journal;
use crate::{LockInfo, Owner, keep_from_git};

/// What is added to the snapshot's name for the files that go with it.
const COMPANIONS: [&str; 4] = ["journal", "history", "lock", "new"];

struct Local {
    /// The root module's directory.
    project: PathBuf,
    path: PathBuf,
    /// It has a folder for each workspace but the default.
    workspaces: PathBuf,
    terraforms: PathBuf,
    lock: Option<FileLock>,
    /// The snapshot that the lock's holder first read or last wrote, once it has looked.
    known: Option<Known>,
    /// With its length.
    journal: Option<(File, u64)>,
}

struct Known {
    checksum: Option<u32>,
    /// The file's inode, length and time of change when it was last seen to have that checksum.
    stamp: Option<(u64, u64, i64, i64)>,
}

impl Known {
    fn of(snapshot: Option<&[u8]>) -> Known {
        Known { checksum: snapshot.map(crc32fast::hash), stamp: None }
    }
}

pub fn configure(settings: &mut Settings, dir: &Path) -> Result<Box<dyn Backend>> {
    let (written, folder) = (settings.text("path", &[])?, settings.text("workspace_dir", &[])?);
    settings.finish()?;
    let default = dir.join(written.as_deref().unwrap_or("kprov.state"));
    let name = default.file_name().context("the local backend's `path` must name a file")?;
    let workspaces = folder.as_ref().map_or_else(|| default.with_added_extension("d"), |folder| dir.join(folder));
    let (path, terraforms) = match settings.workspace() {
        Some(workspace) => {
            let theirs = dir.join(folder.as_deref().unwrap_or("terraform.tfstate.d")).join(workspace);
            (workspaces.join(workspace).join(name), theirs.join("terraform.tfstate"))
        }
        None => (default, dir.join(written.as_deref().unwrap_or("terraform.tfstate"))),
    };
    // A linked snapshot is replaced where it really is, and shares that place's lock.
    let path = if path.is_symlink() {
        resolve(&path).with_context(|| format!("the state {} links to a folder that is missing", path.display()))?
    } else {
        path
    };
    Ok(Box::new(Local { project: dir.into(), path, workspaces, terraforms, lock: None, known: None, journal: None }))
}

/// Where a file is or would be, with links followed, even one whose target is gone.
fn resolve(path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 40;
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let path = std::iter::successors(Some(Path::new(".").join(path)), follow).take(MOST_LINKS).last()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

impl Local {
    fn historic(&self, serial: u64) -> PathBuf {
        self.beside("history").join(serial.to_string())
    }

    fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    fn dir(&self) -> &Path {
        self.path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."))
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        [self.path.clone()].into_iter().chain(COMPANIONS.map(|extension| self.beside(extension)))
    }

    fn keep_from_git(&self) -> io::Result<()> {
        self.files().try_for_each(|file| keep_from_git(&self.project, &file, Owner::Kprov))
    }

    fn write_snapshot(&mut self, snapshot: &[u8]) -> Result<()> {
        self.check_snapshot()?;
        write_private(&self.path, snapshot)?;
        self.known = Some(Known::of(Some(snapshot)));
        Ok(self.sync_dir()?)
    }

    /// Fails if another snapshot has taken this run's place. One that was only deleted is written again in the end.
    fn check_snapshot(&mut self) -> Result<()> {
        let (Some(known), Some(found)) = (&mut self.known, absent_as_none(fs::metadata(&self.path))?) else {
            return Ok(());
        };
        let stamp = Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()));
        ensure!(
            stamp == known.stamp || Some(crc32fast::hash(&fs::read(&self.path)?)) == known.checksum,
            "something else has replaced it since this run opened it, so it is left as it is; once nothing else \
             writes there, run `kprov plan`"
        );
        known.stamp = stamp;
        Ok(())
    }

    fn sync_dir(&self) -> io::Result<()> {
        File::open(self.dir())?.sync_all()
    }
}

impl Backend for Local {
    fn describe(&self) -> String {
        self.path.strip_prefix(".").unwrap_or(&self.path).display().to_string()
    }

    fn uses(&self, file: &Path) -> bool {
        resolve(file).is_some_and(|file| self.files().filter_map(|own| resolve(&own)).any(|own| file.starts_with(own)))
    }

    fn lock(&mut self, info: &LockInfo) -> Result<()> {
        fs::create_dir_all(self.dir())?;
        self.lock = Some(FileLock::take(self.dir(), self.beside("lock"), info)?);
        if self.files().any(|file| file != self.beside("lock") && file.exists()) {
            // A run that only reads is not stopped by this. One that writes tries again.
            let _ = self.keep_from_git();
        }
        Ok(())
    }

    fn unlock(&mut self) -> Result<()> {
        Ok(self.lock.take().map_or(Ok(()), FileLock::release)?)
    }

    fn force_unlock(&mut self, _id: &str) -> Result<()> {
        bail!("a local lock cannot go stale: it ends with the process that holds it, so stop that process")
    }

    fn load(&mut self) -> Result<Stored> {
        let mut snapshot = absent_as_none(fs::read(&self.path))?;
        if self.lock.is_some() {
            self.known.get_or_insert_with(|| Known::of(snapshot.as_deref()));
        }
        loop {
            let journal = absent_as_none(fs::read(self.beside("journal")))?.unwrap_or_default();
            // Without the lock, the two belong together only if no run has begun or ended in between.
            let again = if self.lock.is_some() { None } else { Some(absent_as_none(fs::read(&self.path))?) };
            match again.filter(|again| *again != snapshot) {
                Some(newer) => snapshot = newer,
                None => return Ok(Stored { journal, snapshot, may_be_torn: true, flaw: None }),
            }
        }
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<()> {
        self.keep_from_git()?;
        self.write_snapshot(snapshot)?;
        self.journal = None;
        absent_as_none(fs::remove_file(self.beside("journal")))?;
        Ok(())
    }

    fn erase(&mut self) -> Result<()> {
        // First, so that what a crash leaves is never taken for the history of a lost state.
        absent_as_none(fs::remove_dir_all(self.beside("history")))?;
        for file in [self.beside("journal"), self.beside("new"), self.path.clone()] {
            absent_as_none(fs::remove_file(file))?;
        }
        self.unlock()?;
        // It stays if it holds anything else.
        let _ = fs::remove_dir(self.dir());
        Ok(())
    }

    fn workspaces(&mut self) -> Result<Option<Vec<String>>> {
        let mut names = Vec::new();
        for entry in absent_as_none(fs::read_dir(&self.workspaces))?.into_iter().flatten() {
            let entry = entry?;
            let state = entry.path().join(self.path.file_name().unwrap_or_default());
            if state.exists() || state.with_added_extension("history").exists() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(Some(names))
    }

    fn terraforms_state(&mut self) -> Result<Option<Vec<u8>>> {
        absent_as_none(fs::read(&self.terraforms)).with_context(|| format!("cannot read {}", self.terraforms.display()))
    }

    fn ledger(&mut self) -> Option<&mut dyn Ledger> {
        Some(self)
    }
}

impl Ledger for Local {
    fn begin(&mut self, snapshot: &[u8], frame: &[u8]) -> Result<()> {
        self.keep_from_git()?;
        self.check_snapshot()?;
        let file = private().open(self.beside("journal"))?;
        ensure!(file.metadata()?.len() == 0, "something else has begun a journal since this run opened the state");
        self.sync_dir()?;
        self.journal = Some((file, 0));
        self.append(&[&journal::head(0), frame].concat())?;
        self.write_snapshot(snapshot)
    }

    fn append(&mut self, frame: &[u8]) -> Result<()> {
        let (file, length) = self.journal.as_mut().context("no journal has been begun")?;
        file.write_all(frame)?;
        file.sync_data()?;
        *length += frame.len() as u64;
        // After the sync, so that the head never promises too much. It needs no sync of its own.
        let _ = file.write_all_at(&journal::head(*length), 0);
        // Last, so that what has just been done is on record for a recovery.
        self.check_snapshot()
    }

    fn serials(&mut self) -> Result<Vec<u64>> {
        let mut serials = Vec::new();
        for entry in absent_as_none(fs::read_dir(self.beside("history")))?.into_iter().flatten() {
            serials.extend(entry?.file_name().to_string_lossy().parse::<u64>());
        }
        serials.sort_unstable();
        Ok(serials)
    }

    fn fetch(&mut self, serial: u64) -> Result<Vec<u8>> {
        Ok(fs::read(self.historic(serial))?)
    }

    fn keep(&mut self, serial: u64, snapshot: &[u8]) -> Result<()> {
        self.check_snapshot()?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.beside("history"))?;
        // One draft name for all, so that what a crash leaves is overwritten and never outlives its key.
        Ok(write_through(&self.beside("new"), &self.historic(serial), snapshot)?)
    }

    fn discard(&mut self, serial: u64) -> Result<()> {
        Ok(fs::remove_file(self.historic(serial))?)
    }
}
