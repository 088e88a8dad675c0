//! Fetching a release into the cache. Nothing gets its final name until its checksum is right.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;

use kprov_contract::prelude::*;
use kprov_kit::digest;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt as _;

use super::upstream::Release;

const ATTEMPTS: u64 = 3;

/// Downloads `release` from under the URL `base`. `place` gives the path of a program, by its name.
pub async fn fetch(
    ctx: &Context,
    base: &str,
    release: Release,
    name: &str,
    place: impl Fn(&str) -> PathBuf + Send + 'static,
) -> Result<()> {
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(15));
    let client = client.read_timeout(Duration::from_secs(60)).build()?;
    let target = place(name);
    let get = async |file: &str| {
        let url = format!("{base}{}/{file}", release.folder);
        let mut saved = save(ctx, &client, &url, &target).await;
        for seconds in 1..ATTEMPTS {
            if saved.as_ref().is_err_and(is_transient) {
                ctx.pause(Duration::from_secs(seconds)).await?;
                saved = save(ctx, &client, &url, &target).await;
            }
        }
        saved.with_context(|| format!("cannot download {}/{file}", release.folder))
    };

    let listing = fs::read(get(&release.checksums).await?)?;
    let expected = release.checksum_in(&String::from_utf8_lossy(&listing));
    let expected = expected.with_context(|| format!("{} has no checksum for {}", release.checksums, release.file))?;
    ctx.progress(format!("downloading {}", release.file));
    let download = get(&release.file).await?;

    tokio::task::spawn_blocking(move || {
        let actual = digest::of_file(download.path())?;
        ensure!(actual == expected, "{} has the SHA-256 {actual}, but its published one is {expected}", release.file);
        if release.members.is_empty() {
            return keep(download, &target);
        }
        unpack(download.path(), release.members, place).with_context(|| format!("cannot unpack {}", release.file))?;
        ensure!(target.is_file(), "{} does not hold that program", release.file);
        Ok(())
    })
    .await?
}

fn is_transient(error: &anyhow::Error) -> bool {
    let request = error.downcast_ref::<reqwest::Error>();
    request.is_some_and(|error| error.status().is_none_or(|status| status.is_server_error()))
}

async fn save(ctx: &Context, client: &reqwest::Client, url: &str, target: &Path) -> Result<NamedTempFile> {
    // A mirror's URL may hold credentials.
    let quiet = |error: reqwest::Error| anyhow!(error.without_url());
    let mut response = client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(quiet)?;
    let staged = stage(target)?;
    let mut file = tokio::fs::File::from_std(staged.reopen()?);
    let (mut done, total) = (0, response.content_length());
    while let Some(chunk) = response.chunk().await.map_err(quiet)? {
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

fn unpack(archive: &Path, members: &[&str], place: impl Fn(&str) -> PathBuf) -> Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let member = members.iter().find(|member| path.ends_with(member) && entry.header().entry_type().is_file());
        if let Some(target) = member.map(|member| place(member)) {
            let mut staged = stage(&target)?;
            io::copy(&mut entry, &mut staged)?;
            keep(staged, &target)?;
        }
    }
    Ok(())
}

fn stage(target: &Path) -> Result<NamedTempFile> {
    let dir = target.parent().context("the cache has no directory")?;
    let staged = fs::create_dir_all(dir).and_then(|()| NamedTempFile::new_in(dir));
    staged.with_context(|| format!("cannot write in {}", dir.display()))
}

fn keep(staged: NamedTempFile, target: &Path) -> Result<()> {
    staged.as_file().set_permissions(Permissions::from_mode(0o755))?;
    staged.as_file().sync_all()?;
    staged.persist(target)?;
    Ok(())
}
