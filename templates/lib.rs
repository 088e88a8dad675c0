//! The built-in modules, and the list of platforms.

mod assembly;
mod platforms;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use kprov_lang::{Files, LocalFiles};

use crate::assembly::{FOLDERS, Library, assemble};
pub use crate::platforms::{PLATFORMS, Platform};

static EMBEDDED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR");
static MODULES: OnceLock<Library> = OnceLock::new();

/// The modules' files, by `MODULE/PATH`.
pub fn modules() -> BTreeMap<String, &'static [u8]> {
    let embedded = || {
        let (mut sources, mut open) = (Library::new(), vec![&EMBEDDED]);
        while let Some(dir) = open.pop() {
            sources.extend(dir.files().map(|file| (file.path().to_string_lossy().into_owned(), file.contents())));
            open.extend(dir.dirs());
        }
        assemble(&sources).expect("the embedded modules are sound")
    };
    MODULES.get_or_init(embedded).clone()
}

/// Takes the modules from a copy of this folder instead, if [`modules`] has not been called yet.
pub fn read_from(dir: &Path) -> Result<()> {
    let (disk, mut sources) = (LocalFiles { root: dir.into() }, Library::new());
    for folder in FOLDERS.map(Path::new) {
        anyhow::ensure!(dir.join(folder).is_dir(), "it has no folder {folder:?}; name a copy of kprov's templates/");
        for path in disk.list(folder)?.into_iter().map(|path| folder.join(path)) {
            let bytes = disk.read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            sources.insert(path.to_string_lossy().into_owned(), bytes.leak());
        }
    }
    assemble(&sources).map(|modules| drop(MODULES.set(modules)))
}
