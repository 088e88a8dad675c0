//! The built-in modules, and the list of platforms.

mod assembly;
mod platforms;

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use kprov_lang::{Files, LocalFiles};

use crate::assembly::{FOLDERS, Library, assemble};
pub use crate::platforms::{PLATFORMS, Platform};

static EMBEDDED: [Dir<'_>; FOLDERS.len()] = [
    include_dir!("$CARGO_MANIFEST_DIR/platforms"),
    include_dir!("$CARGO_MANIFEST_DIR/parts"),
    include_dir!("$CARGO_MANIFEST_DIR/shared"),
];
static FROM_DISK: OnceLock<Library> = OnceLock::new();

/// The modules' files, by `MODULE/PATH`.
pub static MODULES: LazyLock<Library> = LazyLock::new(|| FROM_DISK.get().cloned().unwrap_or_else(embedded));

fn embedded() -> Library {
    let (mut sources, mut open) = (Library::new(), Vec::from_iter(FOLDERS.into_iter().zip(&EMBEDDED)));
    while let Some((folder, dir)) = open.pop() {
        sources.extend(dir.files().map(|file| (format!("{folder}/{}", file.path().display()), file.contents())));
        open.extend(dir.dirs().map(|inner| (folder, inner)));
    }
    assemble(&sources).expect("the embedded modules are sound")
}

/// Takes the modules from a copy of this folder instead, if [`MODULES`] has not been read yet.
pub fn read_from(dir: &Path) -> Result<()> {
    let (disk, mut sources) = (LocalFiles { root: dir.into() }, Library::new());
    for folder in FOLDERS.map(Path::new) {
        anyhow::ensure!(dir.join(folder).is_dir(), "it has no folder {folder:?}; name a copy of kprov's templates/");
        for path in disk.list(folder)?.into_iter().map(|path| folder.join(path)) {
            let bytes = disk.read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            sources.insert(path.to_string_lossy().into_owned(), bytes.leak());
        }
    }
    assemble(&sources).map(|modules| drop(FROM_DISK.set(modules)))
}
