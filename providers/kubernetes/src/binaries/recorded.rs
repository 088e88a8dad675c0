//! What the state says of the programs that hosts were given.

use kprov_contract::prelude::*;
use kprov_kit::digest;

/// What is read of the `host` provider's type.
#[derive(Schema)]
#[schema(resource = "host_file")]
pub struct HostFile {
    pub source: Option<String>,
    pub source_sha256: Option<String>,
}

/// The SHA-256 of the program at `within` in a cache, on whichever machine, if all that delivered it for the module
/// that asks agree.
pub fn checksum(ctx: &Context, within: &Path) -> Option<String> {
    let (files, ending) = (ctx.objects_beside::<HostFile>(), format!("/{}", within.display()));
    let is_it = |file: &Partial<HostFile>| file.text(HostFile::SOURCE).is_some_and(|it| it.ends_with(&ending));
    let sums = files.iter().map(Stored::view).filter(is_it).filter_map(|file| file.text(HostFile::SOURCE_SHA256));
    let mut sums: BTreeSet<_> = sums.collect();
    // That of a tool whose download failed.
    sums.remove(&*digest::of_bytes(b""));
    sums.pop_first().filter(|_| sums.is_empty()).map(str::to_owned)
}

/// A user's directory, spelt so that [`checksum`] can't take a file in it for one in another machine's cache.
pub fn unlike_a_cache(directory: &Path) -> PathBuf {
    if directory.ends_with("bin") { directory.join(".") } else { directory.to_owned() }
}
