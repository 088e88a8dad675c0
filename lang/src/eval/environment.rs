//! What evaluation may know of the world.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::reuse::Results;
use crate::functions::TeraTemplate;
use crate::limits::{ELEMENTS, TEMPLATE_DEPTH, Turns, exceeded, read_file};
use crate::{Diagnostic, Expr, FunctionFinder, Str};

pub type Hasher = fn(&mut dyn Read) -> io::Result<Vec<u8>>;

/// The files that functions such as `file` and `templatefile` may read.
pub trait Files: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// Every file below `dir`, relative to it.
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;

    /// A file of any size, for hashing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(io::Cursor::new(self.read(path)?)))
    }

    /// What `hash`, which goes by the name `_algorithm`, makes of a file.
    fn digest(&self, path: &Path, _algorithm: &str, hash: Hasher) -> io::Result<Vec<u8>> {
        hash(&mut self.open(path)?)
    }
}

impl Diagnostic {
    /// The limit that a file was refused for, if that is what the error is.
    pub fn limit_behind(error: &io::Error) -> Option<&Diagnostic> {
        error.get_ref()?.downcast_ref()
    }
}

/// The workstation's files, with relative paths taken from `root`.
pub struct LocalFiles {
    pub root: PathBuf,
}

impl Files for LocalFiles {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        read_file(self.open(path)?)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        match self.root.join(path).metadata() {
            Ok(found) if found.is_file() => Ok(true),
            Ok(found) if found.is_dir() => Err(io::Error::other("it is a directory, not a file")),
            Ok(_) => Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let dir = self.root.join(dir);
        let mut files = Vec::new();
        if !dir.is_dir() {
            return Ok(files);
        }
        for entry in walkdir::WalkDir::new(&dir).follow_links(true) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    files.extend(entry.path().strip_prefix(&dir).map(Path::to_path_buf));
                }
                Err(error) if error.io_error().is_some_and(|error| error.kind() != io::ErrorKind::NotFound) => {
                    return Err(io::Error::other(error));
                }
                // A link that dangles or loops leads to no further file.
                _ => {}
            }
            if files.len() > ELEMENTS {
                return Err(io::Error::other(exceeded("it", ELEMENTS, "files")));
            }
        }
        Ok(files)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        // Opening a pipe would block, and a device might never end.
        self.exists(path)?;
        Ok(Box::new(std::fs::File::open(self.root.join(path))?))
    }
}

/// What functions may know of the world. One serves a whole run and caches parsed templates.
pub struct Environment {
    pub(crate) files: Arc<dyn Files>,
    pub(crate) root: PathBuf,
    pub(crate) now: jiff::Timestamp,
    pub(crate) templates: Cache<PathBuf, Arc<Template>>,
    pub(crate) patterns: Cache<Str, Arc<regex::Regex>>,
    pub(super) results: Results,
    pub(crate) provided: Option<FunctionFinder>,
}

impl Environment {
    /// `root` is the absolute path of the root module, and `now` the time of the plan.
    pub fn new(files: Arc<dyn Files>, root: PathBuf, now: jiff::Timestamp) -> Arc<Environment> {
        Environment::with_providers(files, root, now, None)
    }

    /// One in which providers' functions can be called.
    pub fn with_providers(
        files: Arc<dyn Files>,
        root: PathBuf,
        now: jiff::Timestamp,
        provided: Option<FunctionFinder>,
    ) -> Arc<Environment> {
        let (templates, patterns) = (Cache(Mutex::default()), Cache(Mutex::default()));
        Arc::new(Environment { files, root, now, templates, patterns, results: Results::new(), provided })
    }

    /// Drops the results that were kept for reuse, and keeps no more. An unknown among them holds this environment.
    pub fn stop_reusing(&self) {
        self.results.close();
    }

    pub(super) fn without_files() -> Arc<Environment> {
        Environment::new(Arc::new(NoFiles), "/".into(), jiff::Timestamp::now())
    }
}

pub(crate) enum Template {
    Hcl(Expr),
    Tera(Box<TeraTemplate>),
}

pub(crate) struct Cache<K, V>(Mutex<HashMap<K, V>>);

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    const CAPACITY: usize = 4096;

    pub fn get_or_try<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        let mut cache = self.0.lock();
        if let Some(value) = cache.get(&key) {
            return Ok(value.clone());
        }
        let value = make()?;
        if cache.len() < Self::CAPACITY {
            cache.insert(key, value.clone());
        }
        Ok(value)
    }
}

struct NoFiles;

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::other("only a constant is allowed here"))
}

impl Files for NoFiles {
    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        refuse()
    }

    fn exists(&self, _: &Path) -> io::Result<bool> {
        refuse()
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        refuse()
    }
}

/// What an evaluation shares with the templates that it renders.
#[derive(Clone)]
pub(crate) struct Run {
    pub env: Arc<Environment>,
    pub turns: Turns,
    depth: usize,
}

impl Run {
    pub fn new(env: &Arc<Environment>) -> Run {
        Run { env: env.clone(), turns: Turns::default(), depth: 0 }
    }

    /// The run of a template that this one renders.
    pub fn nested(&self) -> Result<Run, Diagnostic> {
        if self.depth >= TEMPLATE_DEPTH {
            return Err(exceeded("this", TEMPLATE_DEPTH, "templates inside one another"));
        }
        // Templates that each render two others multiply like loops, at a higher cost for each turn.
        self.turns.count(if self.depth > 0 { 100 } else { 0 })?;
        Ok(Run { depth: self.depth + 1, ..self.clone() })
    }
}
