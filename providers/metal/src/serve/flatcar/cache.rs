//! Verified releases on disk, as `CHANNEL/BOARD/VERSION/FILE`. An alias is a link to a version.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_kit::atomic::found;

use super::release::{self, IMAGES, Release, VERSION_FILE};

pub const UNWRITABLE: &str = "cannot write in the data directory's folder flatcar; make it writable, with 2 GB free";

/// In a download's own folder, what it has fetched so far.
const STAGING: &str = "files";
const LOCK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Cache {
    pub root: PathBuf,
}

/// The right to change what the cache shows, which one holder has at a time, and briefly.
pub struct Editing {
    _lock: File,
}

/// The right to download one release, which one fetch has at a time, among all processes.
pub struct Turn {
    /// An empty, hidden folder for the download.
    pub staging: PathBuf,
    _lock: File,
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Whatever is left goes when the next turn begins.
        let _ = fs::remove_dir_all(&self.staging);
    }
}

impl Cache {
    /// The numbered release that is here under this name.
    pub fn find(&self, release: &Release) -> Option<Release> {
        let release = match release.is_alias() {
            true => release.at(fs::read_link(self.dir(release)).ok()?.to_str().filter(|to| release::is_number(to))?),
            false => release.clone(),
        };
        let mut files = IMAGES.iter().flat_map(|image| [image.to_string(), format!("{image}.sig")]);
        files.all(|file| self.dir(&release).join(file).is_file()).then_some(release)
    }

    /// Also clears away the downloads of processes that were killed.
    pub async fn take_turn(&self, release: &Release) -> io::Result<Turn> {
        let downloads = self.root.join(".download");
        let own = downloads.join(release.path().replace('/', "-"));
        let lock = lock(&own).await?;
        for entry in fs::read_dir(downloads)? {
            let folder = entry?.path();
            let abandoned = try_lock(&folder).unwrap_or_default();
            if abandoned.is_some() || folder == own {
                found(fs::remove_dir_all(folder.join(STAGING)))?;
            }
        }
        fs::create_dir(own.join(STAGING))?;
        Ok(Turn { staging: own.join(STAGING), _lock: lock })
    }

    pub async fn edit(&self) -> io::Result<Editing> {
        Ok(Editing { _lock: lock(&self.root).await? })
    }

    /// Makes the whole download visible at once.
    pub fn keep(&self, _editing: &Editing, turn: &Turn, release: &Release) -> io::Result<()> {
        fs::write(turn.staging.join(VERSION_FILE), format!("FLATCAR_VERSION={}\n", release.version))?;
        File::open(turn.staging.join(VERSION_FILE))?.sync_all()?;
        fs::create_dir_all(self.board(release))?;
        found(fs::remove_dir_all(self.dir(release)))?;
        fs::rename(&turn.staging, self.dir(release))
    }

    pub fn link(&self, _editing: &Editing, turn: &Turn, alias: &Release, to: &Release) -> io::Result<()> {
        let link = turn.staging.join("link");
        fs::create_dir_all(&turn.staging)?;
        std::os::unix::fs::symlink(&to.version, &link)?;
        fs::rename(link, self.dir(alias))
    }

    /// Deletes the versions of this channel and board that no alias stands for, but for those to `spare`.
    pub fn prune(&self, _editing: &Editing, like: &Release, spare: &[Release]) -> io::Result<()> {
        let paths = fs::read_dir(self.board(like))?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        let linked: Vec<_> = paths.iter().filter_map(|path| fs::read_link(path).ok()).collect();
        for version in paths.iter().filter_map(|path| path.file_name()?.to_str()) {
            let release = like.at(version);
            let is_linked = linked.iter().any(|to| to == Path::new(version));
            if release::is_number(version) && !spare.contains(&release) && !is_linked {
                fs::remove_dir_all(self.dir(&release))?;
            }
        }
        Ok(())
    }

    fn board(&self, release: &Release) -> PathBuf {
        self.root.join(&release.channel).join(&release.board)
    }

    fn dir(&self, release: &Release) -> PathBuf {
        self.root.join(release.path())
    }
}

/// It polls, since a thread that waited would be one fewer to read files for machines.
async fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    loop {
        if let Some(lock) = try_lock(folder)? {
            return Ok(lock);
        }
        tokio::time::sleep(LOCK_INTERVAL).await;
    }
}

fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    let lock = File::create(folder.join(".lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
