//! What the state says of the programs that hosts were given.

use kprov_contract::prelude::*;

/// What is read of the `host` provider's type.
#[derive(Schema)]
#[schema(resource = "host_file")]
pub struct HostFile {
    pub source: Option<String>,
    pub source_sha256: Option<String>,
}

/// The SHA-256 of the program at `within` in a cache, on whichever machine, if all that delivered it agree.
pub fn checksum(ctx: &Context, within: &Path) -> Option<String> {
    let files = ctx.objects::<HostFile>();
    let is_it =
        |file: &Partial<HostFile>| file.text(HostFile::SOURCE).is_some_and(|it| Path::new(it).ends_with(within));
    let sums = files.iter().map(Stored::view).filter(is_it).filter_map(|file| file.text(HostFile::SOURCE_SHA256));
    let mut sums: BTreeSet<_> = sums.collect();
    sums.pop_first().filter(|_| sums.is_empty()).map(str::to_owned)
}
