//! Where plugins are installed, and the check that each is the one in the lock file. Nothing here downloads.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kprov_contract::plugin::{Package, Requirement, Source, platform};
use kprov_contract::versions::Version;
use kprov_lang::Diagnostic;

use crate::hashes;
use crate::lock::{LockFile, NAME};

pub const FOLDER: &str = ".kprov/providers";

/// Where a package's files are in a tree of unpacked ones: the installed, a plugin cache or a mirror.
pub fn place(tree: &Path, source: &Source, version: &Version, platform: &str) -> PathBuf {
    tree.join(source.to_string()).join(version.to_string()).join(platform)
}

pub fn hash(place: &Path) -> Result<String> {
    hashes::of_folder_again(place, &place.with_added_extension("hash"))
}

pub fn executable(place: &Path, source: &Source) -> Result<PathBuf> {
    let start = format!("terraform-provider-{}", source.name);
    let is_it = |path: &PathBuf| {
        let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&start));
        path.is_file() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
    };
    let files = std::fs::read_dir(place)?.flatten().map(|entry| entry.path());
    files.filter(is_it).min().with_context(|| format!("it has no program whose name starts with {start}"))
}

/// The plugin that is installed for the root module in `dir`.
pub fn locate(dir: &Path, requirement: &Requirement) -> Result<Package, Diagnostic> {
    let (source, lock) = (&requirement.source, LockFile::read(dir)?);
    let missing = || Diagnostic::error(format!("the plugin {source} is not installed")).help("run `kprov init`");
    let unlocked = || match dir.join(FOLDER).join(source.to_string()).exists() {
        true => Diagnostic::error(format!("the plugin {source} is not in {NAME}"))
            .help("take that file from version control again, or run `kprov init`, which chooses a version afresh"),
        false => missing(),
    };
    let locked = lock.entries.get(source).ok_or_else(unlocked)?;
    locked.check(requirement)?;
    let (version, place) = (locked.version.clone(), place(&dir.join(FOLDER), source, &locked.version, &platform()));
    if !place.exists() {
        return Err(missing());
    }
    let unusable = |problem: String| {
        Diagnostic::error(format!("the plugin {source} {version} {problem}"))
            .help("run `kprov init`, which installs it again")
    };
    let unreadable = |error: anyhow::Error| unusable(format!("cannot be read: {error:#}"));
    let hash = hash(&place).map_err(unreadable)?;
    if !locked.hashes.contains(&hash) {
        return Err(unusable(format!("is not run, since its files have the hash {hash}, which {NAME} doesn't list")));
    }
    let executable = executable(&place, source).map_err(unreadable)?;
    Ok(Package { source: source.clone(), version, hash, executable, notes: place.with_added_extension("schemas") })
}
