//! Bytes that are too many to hold in memory, such as a backup.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use age::stream::StreamWriter;
use age::x25519::Identity;
use anyhow::{Context, Result};

pub type Reader = Box<dyn Read + Send>;

/// Bytes that can be read from their start any number of times, also at once.
#[derive(Clone)]
pub struct Blob(Arc<dyn Fn() -> Result<Reader> + Send + Sync>);

impl Blob {
    pub fn new(open: impl Fn() -> Result<Reader> + Send + Sync + 'static) -> Blob {
        Blob(Arc::new(open))
    }

    /// The file stays open, so it may be renamed or removed. A pipe can be read only once, so it is spooled.
    pub fn of_path(path: &Path) -> Result<Blob> {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            return Ok(Blob::of_file(file));
        }
        let mut spool = Spool::new()?;
        io::copy(&mut file, &mut spool)?;
        spool.finish()
    }

    pub fn of_file(file: File) -> Blob {
        Blob::of_file_from(file, 0)
    }

    pub(crate) fn of_file_from(file: File, offset: u64) -> Blob {
        let file = Arc::new(file);
        Blob::new(move || Ok(Box::new(Cursor { file: file.clone(), offset })))
    }

    pub fn open(&self) -> Result<Reader> {
        self.0()
    }

    /// Its first bytes, or all if it has fewer.
    pub fn start(&self, count: u64) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        self.open()?.take(count).read_to_end(&mut start)?;
        Ok(start)
    }

    /// What this age file holds.
    pub(crate) fn decrypted(self, identity: impl age::Identity + Send + Sync + 'static) -> Blob {
        Blob::new(move || {
            let file = age::Decryptor::new_buffered(io::BufReader::new(self.open()?));
            let plain = file.and_then(|file| file.decrypt(std::iter::once(&identity as _)));
            Ok(Box::new(Decrypted(plain.ok().context("its encryption header is damaged")?)))
        })
    }
}

/// A place in a file that other readers share.
struct Cursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

/// Says what age's errors mean.
struct Decrypted<R>(R);

impl<R: Read> Read for Decrypted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                io::Error::other("its encrypted content is damaged or cut short")
            }
            _ => error,
        })
    }
}

/// Makes a blob of what is written to it. Its file has no name, and its key is only in memory.
pub struct Spool {
    writer: StreamWriter<File>,
    key: Identity,
}

impl Spool {
    pub fn new() -> Result<Spool> {
        // `/tmp` is often kept in memory.
        let on_disk = std::env::var_os("TMPDIR").is_none().then(|| tempfile::tempfile_in("/var/tmp").ok()).flatten();
        let file = on_disk.map_or_else(tempfile::tempfile, Ok).context("cannot make a temporary file; set TMPDIR")?;
        #[expect(deprecated, reason = "its public half is never stored, so a quantum computer has nothing to attack")]
        let key = Identity::generate();
        let writer = age::Encryptor::with_recipients(std::iter::once(&key.to_public() as _))?.wrap_output(file)?;
        Ok(Spool { writer, key })
    }

    pub fn finish(self) -> Result<Blob> {
        Ok(Blob::of_file(self.writer.finish().map_err(Spool::explain)?).decrypted(self.key))
    }

    fn explain(error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write a temporary file, whose folder TMPDIR may name: {error}"))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(Spool::explain)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
