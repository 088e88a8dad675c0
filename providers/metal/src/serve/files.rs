//! Serves the files that machines download, piece by piece, within a budget of descriptors.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use futures::{StreamExt as _, stream};
use kprov_contract::prelude::*;
use percent_encoding::percent_decode_str;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::matchbox::confine;

const PIECE: u64 = 64 << 10;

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

/// `asset` is as the URL spells it.
pub async fn serve(files: &Files, root: &Path, asset: &str, headers: &HeaderMap) -> Result<Response> {
    let file = files.open(root, &percent_decode_str(asset).decode_utf8()?).await?;
    let size = file.size;
    let mut response = Response::builder()
        .header(header::ACCEPT_RANGES, "bytes")
        .header(header::CONTENT_TYPE, "application/octet-stream");

    // No validator is ever sent, so an If-Range cannot match, and gets the whole file.
    let asked = headers.get(header::RANGE).filter(|_| !headers.contains_key(header::IF_RANGE));
    let mut part = 0..size;
    if let Some(range) = asked.and_then(|value| range(value.to_str().ok()?, size)) {
        if range.is_empty() {
            let refusal = response.status(StatusCode::RANGE_NOT_SATISFIABLE);
            return Ok(refusal.header(header::CONTENT_RANGE, format!("bytes */{size}")).body(Body::empty())?);
        }
        let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, content_range);
        part = range;
    }
    let (length, end) = (part.end - part.start, part.end);
    let pieces = stream::iter(part.step_by(PIECE as usize)).then(move |at| file.clone().read(at, PIECE.min(end - at)));
    let body = Body::from_stream(pieces);
    Ok(response.header(header::CONTENT_LENGTH, length).body(body)?)
}

/// One range of bytes, empty if it lies past the end. Any other header may be ignored, and is.
fn range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", last) => size.saturating_sub(last.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size),
    })
}
