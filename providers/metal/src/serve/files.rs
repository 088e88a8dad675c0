//! Reads the files that machines download, piece by piece, within a budget of descriptors.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::matchbox::confine;

#[derive(Clone)]
pub struct Files(Arc<Semaphore>);

pub struct Download {
    pub size: u64,
    path: PathBuf,
    inode: (u64, u64),
    /// Without a descriptor to spare, the file is opened for each piece.
    kept: Option<(File, OwnedSemaphorePermit)>,
}

impl Files {
    pub fn new(descriptors: usize) -> Files {
        Files(Arc::new(Semaphore::new(descriptors)))
    }

    pub async fn open(&self, root: &Path, relative: &str) -> io::Result<Arc<Download>> {
        let (root, relative, spare) = (root.to_owned(), relative.to_owned(), self.0.clone());
        let open = move || {
            let path = confine(&root, &relative)?;
            if !fs::metadata(&path)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let file = File::open(&path)?;
            let found = file.metadata()?;
            let kept = spare.try_acquire_owned().ok().map(|permit| (file, permit));
            Ok(Arc::new(Download { size: found.len(), path, inode: (found.dev(), found.ino()), kept }))
        };
        spawn_blocking(open).await?
    }
}

impl Download {
    pub async fn read(self: Arc<Self>, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let read = move || {
            let mut piece = vec![0; length as usize];
            match &self.kept {
                Some((file, _)) => file.read_exact_at(&mut piece, offset)?,
                None => self.reopen()?.read_exact_at(&mut piece, offset)?,
            }
            Ok(piece)
        };
        spawn_blocking(read).await?
    }

    fn reopen(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        let found = file.metadata()?;
        let same = (found.dev(), found.ino()) == self.inode && found.len() == self.size;
        if same { Ok(file) } else { Err(io::Error::other("it was replaced during the download")) }
    }
}

/// Whether the system failed to read a file, as opposed to there being none by that name to serve.
pub fn is_unreadable(error: &io::Error) -> bool {
    let absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename);
    error.raw_os_error().is_some() && !absent
}
