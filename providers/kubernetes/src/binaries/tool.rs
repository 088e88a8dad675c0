//! `release_tool`: a program that a cluster can do without.

use kprov_contract::prelude::*;
use kprov_kit::{cache_dir, digest};

use super::binary::{self, ReleaseBinary, Releases};
use super::mirror::Mirror;
use super::recorded;

/// Where packets to the outside are dropped, every plan waits this long.
const PATIENCE: Duration = Duration::from_secs(8);
const EMPTY: &str = "/dev/null";

/// Like `release_binary`, but a program that cannot be had is no error: `path` is then `/dev/null`, which copies as an
/// empty file. A download that fails is a warning, so deliver it by a `host_file` that has `if_unavailable`. With a
/// `directory` and no `mirror`, nothing is downloaded.
#[derive(Schema)]
#[schema(data = "release_tool")]
pub struct ReleaseTool {
    #[schema(flatten)]
    binary: ReleaseBinary,
}

impl DataSource<ReleaseTool> for Releases {
    const FETCHES_FILES: bool = true;

    fn is_pure(&self, config: Partial<ReleaseTool>) -> bool {
        binary::is_pure(config.part())
    }

    async fn read(&self, ctx: &Context, ReleaseTool { mut binary }: ReleaseTool) -> Result<ReleaseTool> {
        let cached_as = binary.cached_as()?;
        let is_at_hand = binary.in_directory(ctx)?.is_some() || cache_dir()?.join(&cached_as).is_file();
        let may_download = binary.mirror.is_some() || binary.directory.is_none();
        let (is_planned, is_pinned) = (binary.path.known().is_some(), binary.sha256.known().is_some());
        let only_names = binary.defer_download && !ctx.is_applying();
        let exists = match binary.path.known() {
            // Apply keeps to the plan's answer.
            Some(planned) => planned != EMPTY,
            None => {
                is_at_hand
                    || ((may_download || only_names) && (is_pinned || recorded::checksum(ctx, &cached_as).is_some()))
                    || (may_download && is_published(ctx, &binary).await)
            }
        };

        let address = ctx.address().to_string();
        if exists && !self.missed.lock().contains_key(&address) {
            let found = match is_at_hand || may_download || only_names {
                true => DataSource::read(self, ctx, binary.clone()).await,
                false => Err(anyhow!("{} is neither in `directory` nor in the cache", binary.name)),
            };
            match found {
                Ok(binary) => return Ok(ReleaseTool { binary }),
                Err(error) if error.is::<Interrupted>() || (is_pinned && !is_planned) => return Err(error),
                Err(error) => drop(self.missed.lock().insert(address, going_without(&binary.name, &error))),
            }
        }
        if !is_planned {
            binary.path = EMPTY.into();
        }
        if !is_planned || !is_pinned {
            binary.sha256.set(digest::of_bytes(b""));
        }
        binary.download_sha256.put(binary.download_sha256.known().cloned());
        Ok(ReleaseTool { binary })
    }

    fn warnings(&self, ctx: &Context, _: Partial<ReleaseTool>) -> Vec<Diagnostic> {
        Vec::from_iter(self.missed.lock().get(&ctx.address().to_string()).cloned())
    }
}

fn going_without(name: &str, error: &anyhow::Error) -> Diagnostic {
    let inner = error.downcast_ref::<Diagnostic>();
    let why = inner.map_or_else(|| format!("{error:#}"), |inner| inner.message.clone());
    let help = inner.and_then(|inner| inner.help.as_deref()).unwrap_or("supply it, and apply again");
    Diagnostic::warning(format!("{name} is left out, and a host keeps any that it has: {why}")).help(help.to_owned())
}

/// It asks once, where a program that is needed gets several tries.
async fn is_published(ctx: &Context, binary: &ReleaseBinary) -> bool {
    let (Ok(mirror), release) = (Mirror::new(ctx, binary.mirror.as_ref()), binary.release()) else { return false };
    let url = mirror.url(&format!("{}/{}", release.folder, release.checksums));
    let ask = async { reqwest::Client::builder().timeout(PATIENCE).build()?.get(url).send().await?.text().await };
    ask.await.is_ok_and(|listing| release.checksum_in(&listing).is_some())
}
