//! The local backend's lock: a file that names its holder, and a claim on the folder that outlives that file.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::files::{absent_as_none, private};
use crate::{LockInfo, Locked};

pub struct FileLock {
    path: PathBuf,
    file: File,
    claim: Option<Claim>,
}

impl FileLock {
    /// `path` is in `dir`.
    pub fn take(dir: &Path, path: PathBuf, info: &LockInfo) -> Result<FileLock> {
        let locked = |holder| Locked {
            holder,
            remedy: "the lock ends when that process does, so wait for it with -lock-timeout",
        };
        let mut lock = loop {
            let file = private().open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    bail!(locked(fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok())))
                }
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            // The last holder may have removed this file between our opening and locking it.
            let lock = FileLock { path: path.clone(), file, claim: None };
            if lock.is_in_place()? {
                break lock;
            }
        };
        // Some file systems lock no folders. A writer there still notices another's snapshot.
        lock.claim = Claim::make(dir, &path).ok();
        if lock.claim.as_ref().is_some_and(Claim::is_contested) {
            lock.release()?;
            bail!(locked(None));
        }
        // The text only informs others, so a full disk need not stop a plan.
        let _ = lock.file.set_len(0).and_then(|()| lock.file.write_all(&serde_json::to_vec(info)?));
        Ok(lock)
    }

    pub fn release(mut self) -> io::Result<()> {
        self.claim = None;
        if self.is_in_place()? {
            absent_as_none(fs::remove_file(&self.path))?;
        }
        self.file.unlock()
    }

    fn is_in_place(&self) -> io::Result<bool> {
        let inode = self.file.metadata()?.ino();
        Ok(absent_as_none(fs::metadata(&self.path))?.is_some_and(|named| named.ino() == inode))
    }
}

/// A lock on one byte of a folder, chosen by a file's name, so that the folder's other states stay free.
/// A folder takes only shared locks, so each claimant makes its own and then looks for another.
struct Claim {
    folder: File,
    byte: u32,
}

impl Claim {
    fn make(dir: &Path, file: &Path) -> io::Result<Claim> {
        let byte = crc32fast::hash(file.file_name().unwrap_or_default().as_encoded_bytes());
        let claim = Claim { folder: File::open(dir)?, byte };
        claim.control(libc::F_OFD_SETLK, libc::F_RDLCK as _).map(|_| claim)
    }

    fn is_contested(&self) -> bool {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK as _).is_ok_and(|found| found != libc::F_UNLCK as libc::c_short)
    }

    /// Returns the kind of lock that the call leaves in its argument.
    fn control(&self, command: libc::c_int, kind: libc::c_short) -> io::Result<libc::c_short> {
        // SAFETY: `flock` holds only integers.
        let mut range: libc::flock = unsafe { std::mem::zeroed() };
        (range.l_type, range.l_start, range.l_len) = (kind, (self.byte >> 1) as libc::off_t, 1);
        // SAFETY: the descriptor is open, and both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.folder.as_raw_fd(), command, &raw mut range) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(range.l_type),
        }
    }
}

impl Drop for Claim {
    /// Closing is not enough while a child that is being started shares the descriptor.
    fn drop(&mut self) {
        let _ = self.control(libc::F_OFD_SETLK, libc::F_UNLCK as _);
    }
}
