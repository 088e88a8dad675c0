//! Fetching a release into the cache. Nothing gets its final name until its checksum is right.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;

use kprov_contract::prelude::*;
use kprov_kit::digest;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt as _;

use super::mirror::Mirror;
use super::upstream::Release;

const ATTEMPTS: u64 = 3;

/// The SHA-256 of each program in a download, by its name.
pub type Contents = BTreeMap<String, String>;

/// The SHA-256 that is published for the release's file.
pub async fn published(ctx: &Context, mirror: &Mirror, release: &Release) -> Result<String> {
    if let Some(known) = release.known_checksum() {
        return Ok(known);
    }
    let path = format!("{}/{}", release.folder, release.checksums);
    let listing = fs::read(get(ctx, mirror, &path, &std::env::temp_dir().join(&release.checksums)).await?)?;
    let found = release.checksum_in(&String::from_utf8_lossy(&listing));
    found.with_context(|| format!("{} has no checksum for {}", mirror.show(&path), release.file))
}

/// Downloads `release`, whose file must have the `planned` SHA-256, or else the published one. `place` gives the path
/// of a program, by its name. A file that is there already stays.
pub async fn fetch(
    ctx: &Context,
    mirror: &Mirror,
    release: Release,
    planned: Option<String>,
    name: &str,
    place: impl Fn(&str) -> PathBuf + Send + 'static,
) -> Result<Contents> {
    let (expected, whose) = match planned {
        Some(planned) => (planned, "the plan's"),
        None => (published(ctx, mirror, &release).await?, "its published one"),
    };
    let (name, path) = (name.to_owned(), format!("{}/{}", release.folder, release.file));
    ctx.progress(format!("downloading {}", release.file));
    let (download, url) = (get(ctx, mirror, &path, &place(&name)).await?, mirror.show(&path));

    tokio::task::spawn_blocking(move || {
        let actual = digest::of_file(download.path())?;
        ensure!(actual == expected, "{url} has the SHA-256 {actual}, but {whose} is {expected}");
        if release.members.is_empty() {
            return keep(download, &place(&name)).map(|()| Contents::from([(name, actual)]));
        }
        unpack(download.path(), release.members, place).with_context(|| format!("cannot unpack {url}"))
    })
    .await?
}

/// The file at `path` on the mirror, staged beside `target`.
async fn get(ctx: &Context, mirror: &Mirror, path: &str, target: &Path) -> Result<NamedTempFile> {
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(15));
    let (client, url) = (client.read_timeout(Duration::from_secs(60)).build()?, mirror.url(path));
    let mut saved = save(ctx, &client, &url, target).await;
    for seconds in 1..ATTEMPTS {
        if saved.as_ref().is_err_and(is_transient) {
            ctx.pause(Duration::from_secs(seconds)).await?;
            saved = save(ctx, &client, &url, target).await;
        }
    }
    saved.map_err(|error| mirror.failure(path, error))
}

fn is_transient(error: &anyhow::Error) -> bool {
    let request = error.downcast_ref::<reqwest::Error>();
    request.is_some_and(|error| error.status().is_none_or(|status| status.is_server_error()))
}

async fn save(ctx: &Context, client: &reqwest::Client, url: &str, target: &Path) -> Result<NamedTempFile> {
    let mut response = client.get(url).send().await.and_then(reqwest::Response::error_for_status)?;
    let staged = stage(target)?;
    let mut file = tokio::fs::File::from_std(staged.reopen()?);
    let (mut done, total) = (0, response.content_length());
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk).await?;
        let before = done;
        done += chunk.len() as u64;
        if let Some(total) = total.filter(|_| before >> 20 != done >> 20) {
            ctx.transferred(done, total);
        }
    }
    file.flush().await?;
    Ok(staged)
}

fn unpack(archive: &Path, members: &[&str], place: impl Fn(&str) -> PathBuf) -> Result<Contents> {
    let mut contents = Contents::new();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let member = members.iter().find(|member| path.ends_with(member) && entry.header().entry_type().is_file());
        if let Some(member) = member {
            let target = place(member);
            let mut staged = stage(&target)?;
            io::copy(&mut entry, &mut staged)?;
            contents.insert((*member).to_owned(), digest::of_file(staged.path())?);
            keep(staged, &target)?;
        }
    }
    Ok(contents)
}

fn stage(target: &Path) -> Result<NamedTempFile> {
    let dir = target.parent().context("the cache has no directory")?;
    let staged = fs::create_dir_all(dir).and_then(|()| NamedTempFile::new_in(dir));
    staged.with_context(|| format!("cannot write in {}", dir.display()))
}

fn keep(staged: NamedTempFile, target: &Path) -> Result<()> {
    if target.is_file() {
        return Ok(());
    }
    staged.as_file().set_permissions(Permissions::from_mode(0o755))?;
    staged.as_file().sync_all()?;
    staged.persist(target)?;
    Ok(())
}
