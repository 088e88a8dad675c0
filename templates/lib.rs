//! The built-in modules.

use std::collections::BTreeMap;

use include_dir::{Dir, include_dir};

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR");

/// The modules' files, by path.
pub fn modules() -> BTreeMap<String, &'static [u8]> {
    let mut files = BTreeMap::new();
    embed(&TEMPLATES, &mut files);
    files.retain(|path, _| !matches!(path.as_str(), "Cargo.toml" | "build.rs" | "lib.rs"));
    files
}

fn embed(dir: &Dir<'static>, files: &mut BTreeMap<String, &'static [u8]>) {
    files.extend(dir.files().map(|file| (file.path().to_string_lossy().into_owned(), file.contents())));
    dir.dirs().for_each(|child| embed(child, files));
}
