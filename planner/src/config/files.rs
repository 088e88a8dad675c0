//! The files that a configuration can see: the workstation's, and those of the built-in modules.

use kprov_lang::budget::FILES;
use kprov_lang::{Files, Hasher, LocalFiles};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::io::{Error, ErrorKind, Result};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::common::*;

/// Where `path.module` says that built-in modules are. No such directory exists on disk.
pub(super) const BUILT_IN: &str = "/kprov:built-in";

/// The file that keeps a copy as strict about its inputs as the built-in module was.
pub(super) const MARKER: &str = "EJECTED";

pub(crate) struct Tree {
    local: LocalFiles,
    library: ModuleLibrary,
    recording: Mutex<Recording>,
    bytes_read: AtomicUsize,
}

/// Every answer that the tree has given. It gives the same ones again, whatever the disk says by then.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Recording {
    contents: BTreeMap<PathBuf, Bytes>,
    /// By the path with the algorithm's name joined to it.
    #[serde(default)]
    digests: BTreeMap<PathBuf, Vec<u8>>,
    existence: BTreeMap<PathBuf, bool>,
    listings: BTreeMap<PathBuf, Vec<PathBuf>>,
    names: BTreeMap<PathBuf, Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Bytes {
    Text(String),
    Binary(Vec<u8>),
}

enum Place {
    Disk(PathBuf),
    Library(String),
}

impl Tree {
    pub fn new(root: PathBuf, library: ModuleLibrary) -> Tree {
        Tree { local: LocalFiles { root }, library, recording: Mutex::default(), bytes_read: AtomicUsize::new(0) }
    }

    pub fn replaying(self, recording: Recording) -> Tree {
        Tree { recording: Mutex::new(recording), ..self }
    }

    pub fn recording(&self) -> Recording {
        self.recording.lock().clone()
    }

    fn remember<T: Clone>(
        &self,
        table: fn(&mut Recording) -> &mut BTreeMap<PathBuf, T>,
        path: &Path,
        look: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(known) = table(&mut self.recording.lock()).get(path) {
            return Ok(known.clone());
        }
        let answer = look()?;
        table(&mut self.recording.lock()).insert(path.to_owned(), answer.clone());
        Ok(answer)
    }

    fn place(&self, path: &Path) -> Place {
        match normalize(path).strip_prefix(BUILT_IN) {
            Ok(inside) => Place::Library(inside.to_string_lossy().into_owned()),
            Err(_) => Place::Disk(path.to_owned()),
        }
    }

    /// The names of the files directly in `dir`, sorted.
    pub(super) fn file_names(&self, dir: &Path) -> Result<Vec<String>> {
        self.remember(|recording| &mut recording.names, dir, || self.find_names(dir))
    }

    fn find_names(&self, dir: &Path) -> Result<Vec<String>> {
        let mut names = Vec::new();
        match self.place(dir) {
            Place::Library(_) => {
                let direct = self.list(dir)?.into_iter().filter(|path| path.components().count() == 1);
                names.extend(direct.map(|path| path.to_string_lossy().into_owned()));
            }
            Place::Disk(dir) => {
                for entry in std::fs::read_dir(self.local.root.join(dir))? {
                    let entry = entry?;
                    if !entry.path().is_dir() {
                        names.push(entry.file_name().to_string_lossy().into_owned());
                    }
                }
            }
        }
        names.sort();
        Ok(names)
    }

    /// The names that may follow `kprov/` in a module source.
    pub(crate) fn built_in_modules(&self) -> Vec<String> {
        let files = self.list(Path::new(BUILT_IN)).unwrap_or_default();
        let modules = files.iter().filter(|path| path.extension().is_some_and(|ext| ext == "tf"));
        modules.filter_map(|path| Some(path.parent()?.to_str()?.to_owned())).sorted().dedup().collect()
    }
}

impl Files for Tree {
    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let look = || {
            let bytes = match self.place(path) {
                Place::Disk(path) => self.local.read(&path)?,
                Place::Library(name) => self.library.get(&name).ok_or(Error::from(ErrorKind::NotFound))?.to_vec(),
            };
            let bytes = String::from_utf8(bytes).map_or_else(|error| Bytes::Binary(error.into_bytes()), Bytes::Text);
            // A saved plan writes each byte of a binary file as a number.
            let size = match &bytes {
                Bytes::Text(text) => text.len(),
                Bytes::Binary(bytes) => 4 * bytes.len(),
            };
            FILES.check(self.bytes_read.fetch_add(size, Ordering::Relaxed) + size).map_err(Error::other)?;
            Ok(bytes)
        };
        Ok(match self.remember(|recording| &mut recording.contents, path, look)? {
            Bytes::Text(text) => text.into_bytes(),
            Bytes::Binary(bytes) => bytes,
        })
    }

    fn digest(&self, path: &Path, algorithm: &str, hash: Hasher) -> Result<Vec<u8>> {
        let recorded = self.recording.lock().contents.contains_key(path);
        let look = || match self.place(path) {
            Place::Disk(path) if !recorded => self.local.digest(&path, algorithm, hash),
            _ => hash(&mut self.open(path)?),
        };
        self.remember(|recording| &mut recording.digests, &path.join(algorithm), look)
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        let look = || match self.place(path) {
            Place::Disk(path) => self.local.exists(&path),
            Place::Library(name) => Ok(self.library.contains_key(&name)),
        };
        self.remember(|recording| &mut recording.existence, path, look)
    }

    fn list(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let look = || match self.place(dir) {
            Place::Disk(dir) => self.local.list(&dir),
            Place::Library(dir) => {
                let inside = self.library.keys().filter_map(|name| Path::new(name).strip_prefix(&dir).ok());
                Ok(inside.map(Path::to_owned).collect())
            }
        };
        self.remember(|recording| &mut recording.listings, dir, look)
    }
}

/// Removes `.` and `name/..`, without looking at the disk.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => drop(clean.pop()),
            other => clean.push(other),
        }
    }
    if clean.as_os_str().is_empty() { ".".into() } else { clean }
}
