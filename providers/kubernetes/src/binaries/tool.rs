//! `release_tool`: a program that a cluster can do without.

use kprov_contract::prelude::*;
use kprov_kit::{cache_dir, digest};

use super::binary::{ReleaseBinary, Releases};
use super::recorded;
use super::upstream::Release;

/// Where packets to the outside are dropped, every plan waits this long.
const PATIENCE: Duration = Duration::from_secs(8);
const EMPTY: &str = "/dev/null";

/// Like `release_binary`, but a program that cannot be had is no error: `path` is then `/dev/null`, which copies as an
/// empty file. With a `directory` and no `mirror`, nothing is downloaded.
#[derive(Schema)]
#[schema(data = "release_tool")]
pub struct ReleaseTool {
    #[schema(flatten)]
    binary: ReleaseBinary,
}

impl DataSource<ReleaseTool> for Releases {
    const FETCHES_FILES: bool = true;

    async fn read(&self, ctx: &Context, ReleaseTool { mut binary }: ReleaseTool) -> Result<ReleaseTool> {
        let exists = match binary.path.known() {
            // Apply keeps to the plan's answer.
            Some(planned) => planned != EMPTY,
            None => binary.sha256.known().is_some() || is_at_hand(ctx, &binary) || is_published(&binary).await,
        };
        if exists {
            return Ok(ReleaseTool { binary: DataSource::read(self, ctx, binary).await? });
        }
        binary.sha256.set(digest::of_bytes(b""));
        (binary.path, binary.download_sha256) = (EMPTY.into(), Computed::Null);
        Ok(ReleaseTool { binary })
    }
}

fn is_at_hand(ctx: &Context, ReleaseBinary { name, version, arch, directory, .. }: &ReleaseBinary) -> bool {
    let within = Path::new(name).join(version.trim_start_matches('v')).join(arch).join(name);
    let own = directory.iter().map(|directory| ctx.dir().join(directory));
    let own = own.flat_map(|root| [root.join(&within), root.join(name)]);
    own.chain(cache_dir().map(|cache| cache.join("bin").join(&within))).any(|path| path.is_file())
        || recorded::checksum(ctx, &Path::new("bin").join(&within)).is_some()
}

/// It asks once, where a program that is needed gets several tries.
async fn is_published(binary: &ReleaseBinary) -> bool {
    let base = match (&binary.mirror, &binary.directory) {
        (Some(mirror), _) => mirror.trim_end_matches('/'),
        (None, Some(_)) => return false,
        (None, None) => "https:/",
    };
    let release = Release::of(&binary.name, binary.version.trim_start_matches('v'), &binary.arch);
    let url = format!("{base}/{}/{}", release.folder, release.checksums);
    let ask = async { reqwest::Client::builder().timeout(PATIENCE).build()?.get(url).send().await?.text().await };
    ask.await.is_ok_and(|listing| release.checksum_in(&listing).is_some())
}
