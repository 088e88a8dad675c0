//! A large file that gets its name only once it is whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;

use kprov_contract::prelude::*;
use kprov_kit::atomic::AtomicFile;
use kprov_state::Owner;
use tempfile::TempPath;

/// For its owner alone and not for git. It overwrites nothing.
pub struct NewFile {
    pub file: File,
    path: PathBuf,
    /// Where the file system has no unnamed files, which not even a kill leaves behind.
    staging: Option<TempPath>,
}

impl NewFile {
    /// `project` is the root module's directory.
    pub fn create(project: &Path, path: &Path) -> Result<NewFile> {
        let create = || -> io::Result<NewFile> {
            let target = AtomicFile::new(path.to_owned());
            fs::DirBuilder::new().recursive(true).mode(0o700).create(directory(path))?;
            target.keep_from_git(project, Owner::Kprov)?;
            if let Some(file) = unnamed::create(directory(&target.path)) {
                return Ok(NewFile { file, path: target.path, staging: None });
            }
            let staging = target.staging();
            kprov_kit::atomic::found(fs::remove_file(&staging))?;
            let mut named = tempfile::Builder::new();
            let named = named.prefix(staging.file_name().unwrap_or_default()).rand_bytes(0);
            let (file, staging) = named.tempfile_in(directory(&staging))?.into_parts();
            Ok(NewFile { file, path: target.path, staging: Some(staging) })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn publish(self) -> Result<()> {
        let NewFile { file, path, staging } = self;
        let publish = || {
            file.sync_all()?;
            match staging {
                Some(staging) => staging.persist_noclobber(&path)?,
                None => unnamed::link(&file, &path)?,
            }
            File::open(directory(&path))?.sync_all()
        };
        publish().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD};

    use super::{File, Path, PathBuf, io};

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    #[cfg(target_os = "linux")]
    pub fn create(directory: &Path) -> Option<File> {
        use rustix::fs::{Mode, OFlags};
        let file =
            rustix::fs::open(directory, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        file.ok().map(File::from).filter(|file| handle(file).exists())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn create(_directory: &Path) -> Option<File> {
        None
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}
