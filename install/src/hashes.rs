//! The two hashes that a lock file has: `zh:` of a plugin's archive, and `h1:` of its files.

use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kprov_kit::digest;
use serde::{Deserialize, Serialize};

/// A change within one tick of the file system's clock would leave a file's times as they are.
const TICK: Duration = Duration::from_millis(50);

pub fn of_archive(path: &Path) -> Result<String> {
    Ok(format!("zh:{}", digest::of_file(path)?))
}

/// A file, and all that changes when anyone writes to it or replaces it.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Stamp {
    name: String,
    identity: [u64; 3],
    changed: (i64, i64),
}

fn stamps(dir: &Path) -> Result<Vec<Stamp>> {
    let mut stamps = Vec::new();
    for entry in walkdir::WalkDir::new(dir).follow_links(true) {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            let (file, name) = (
                entry.path().metadata()?,
                entry.path().strip_prefix(dir)?.to_str().context("a file's name is not UTF-8")?,
            );
            ensure!(!name.contains('\n'), "a file's name has a line break");
            stamps.push(Stamp {
                name: name.into(),
                identity: [file.dev(), file.ino(), file.len()],
                changed: (file.ctime(), file.ctime_nsec()),
            });
        }
    }
    stamps.sort();
    Ok(stamps)
}

fn of_files(dir: &Path, files: &[Stamp]) -> Result<String> {
    let line = |file: &Stamp| Ok(format!("{}  {}\n", digest::of_file(&dir.join(&file.name))?, file.name));
    let listing = files.iter().map(line).collect::<Result<String>>()?;
    Ok(format!("h1:{}", STANDARD.encode(openssl::sha::sha256(listing.as_bytes()))))
}

pub fn of_folder(dir: &Path) -> Result<String> {
    of_files(dir, &stamps(dir)?)
}

/// Like [`of_folder`], but reads no file while each is still the one that `memo` was written for. Some have a gigabyte.
pub fn of_folder_again(dir: &Path, memo: &Path) -> Result<String> {
    let (begun, files) = (SystemTime::now(), stamps(dir)?);
    let remembered =
        std::fs::read(memo).ok().and_then(|json| serde_json::from_slice::<(Vec<Stamp>, String)>(&json).ok());
    if let Some((_, hash)) = remembered.filter(|(then, _)| *then == files) {
        return Ok(hash);
    }
    let hash = of_files(dir, &files)?;
    let is_settled = |Stamp { changed: (seconds, nanos), .. }: &Stamp| {
        // A file system that keeps no fractions may tick only every other second.
        let tick = if *nanos == 0 { Duration::from_secs(2) } else { TICK };
        SystemTime::UNIX_EPOCH
            + Duration::from_secs(seconds.unsigned_abs())
            + Duration::from_nanos(nanos.unsigned_abs())
            + tick
            < begun
    };
    if files.iter().all(is_settled) {
        // Without it, the next run only has to read them again.
        let _ = std::fs::write(memo, serde_json::to_vec(&(files, &hash))?);
    }
    Ok(hash)
}
