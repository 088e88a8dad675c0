//! Downloading a release, from Flatcar's release server or a mirror of it.

use kprov_contract::prelude::*;
use kprov_kit::urls::without_credentials;
use reqwest::{Client, StatusCode, Url};
use tokio::io::AsyncWriteExt as _;

use super::cache::UNWRITABLE;
use super::release::{self, IMAGES, KERNEL, Release, VERSION_FILE};
use super::signature::{Fingerprint, Keyring};

const MIRROR: &str = "https://{channel}.release.flatcar-linux.net";
/// It is fetched for each release, since it gains a new subkey every year or two.
const KEY: &str = "https://www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc";
const FINGERPRINT: &str = "F88CFEDEFF29A5B4D9523864E25D9AED0593B34A";

/// Some releases have the kernel's signature only under the kernel's other name.
const OTHER_KERNEL_SIGNATURE: &str = "flatcar_production_image.vmlinuz.sig";

const ATTEMPTS: u64 = 3;
const LARGEST_IMAGE: u64 = 4 << 30;
const LARGEST_TEXT: u64 = 1 << 20;

/// Where images come from. Whatever is left out is Flatcar's own.
pub struct Source {
    /// A copy of the release server, in whose URL `{channel}` stands for the channel.
    pub mirror: Option<String>,
    /// The signing key's file or URL.
    pub key: Option<String>,
    pub fingerprint: Option<String>,
}

pub struct Upstream {
    mirror: String,
    /// A URL, or else a file.
    key: String,
    fingerprint: Fingerprint,
}

/// Is told which file is arriving, and how much of it has.
pub type Progress<'a> = &'a (dyn Fn(String) + Sync);

impl Upstream {
    pub fn new(source: Source) -> Result<Upstream> {
        let mirror = source.mirror.as_deref().unwrap_or(MIRROR).trim().trim_end_matches('/').to_owned();
        let is_url = web_url(&mirror.replace("{channel}", "stable")).is_some();
        ensure!(is_url, "-flatcar-mirror must be a URL such as https://mirror.example.com/flatcar/{{channel}}");
        let key = source.key.unwrap_or_else(|| KEY.into());
        let is_there = web_url(&key).is_some() || Path::new(&key).is_file();
        ensure!(is_there, "-flatcar-key must be a file or a URL, and there is no file {key}");
        let fingerprint = Fingerprint::parse(source.fingerprint.as_deref().unwrap_or(FINGERPRINT))?;
        Ok(Upstream { mirror, key, fingerprint })
    }

    /// The numbered release that an alias stands for. Its files are fetched by that number, so that they belong
    /// together even if the alias moves meanwhile.
    pub async fn resolve(&self, alias: &Release) -> Result<Release> {
        let text = tempfile::NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
        self.get(alias, VERSION_FILE, text.path(), &|_| ()).await?;
        let text = std::fs::read(text.path())?;
        let number = release::number_in(&text).map(|number| alias.at(&number));
        number.with_context(|| format!("its {VERSION_FILE} gives no FLATCAR_VERSION; check the mirror and any proxy"))
    }

    /// Puts the images and their signatures in `dir`. They are verified only if this succeeds.
    pub async fn download(&self, release: &Release, dir: &Path, progress: Progress<'_>) -> Result<()> {
        let keyring = Keyring::new(dir, &self.key(dir).await?, &self.fingerprint).await?;
        for image in IMAGES {
            let name = format!("{image}.sig");
            let (file, signature) = (dir.join(image), dir.join(&name));
            match self.get(release, &name, &signature, &|_| ()).await {
                Err(error) if image == KERNEL && status(&error) == Some(StatusCode::NOT_FOUND) => {
                    self.get(release, OTHER_KERNEL_SIGNATURE, &signature, &|_| ()).await.or(Err(error))?
                }
                other => other?,
            }
            self.get(release, image, &file, progress).await?;
            keyring.verify(&file, &signature).await?;
        }
        Ok(())
    }

    async fn key(&self, dir: &Path) -> Result<Vec<u8>> {
        let Some(url) = web_url(&self.key) else {
            return std::fs::read(&self.key).context("the file in -flatcar-key cannot be read");
        };
        let file = tempfile::NamedTempFile::new_in(dir).context(UNWRITABLE)?;
        let saved = save(&url, file.path(), LARGEST_TEXT, &|_| ()).await;
        let remedy = match self.key == KEY {
            true => "give a copy of that signing key in -flatcar-key",
            false => "check -flatcar-key, which sets the signing key's URL",
        };
        saved.map_err(|error| explain(error, &url, remedy))?;
        Ok(std::fs::read(file.path())?)
    }

    async fn get(&self, release: &Release, name: &str, to: &Path, progress: Progress<'_>) -> Result<()> {
        let Release { channel, board, version } = release;
        let url = Url::parse(&format!("{}/{board}/{version}/{name}", self.mirror.replace("{channel}", channel)))?;
        let limit = if IMAGES.contains(&name) { LARGEST_IMAGE } else { LARGEST_TEXT };
        save(&url, to, limit, &|amount| progress(format!("{name}, {amount}"))).await.map_err(|error| {
            let remedy = match status(&error) {
                Some(StatusCode::NOT_FOUND) if self.mirror != MIRROR => {
                    "check os.channel, os.version, the node's arch, and -flatcar-mirror, which sets that URL"
                }
                Some(StatusCode::NOT_FOUND) => "check os.channel, os.version and the node's arch",
                _ if self.mirror != MIRROR => {
                    "check -flatcar-mirror, which sets that URL, and the boot server's way to it"
                }
                _ => "check the boot server's network and HTTPS_PROXY, or give it a -flatcar-mirror",
            };
            explain(error, &url, remedy)
        })
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

fn status(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<reqwest::Error>()?.status()
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<reqwest::Error>() && status(error).is_none_or(|status| status.is_server_error())
}

fn explain(error: anyhow::Error, url: &Url, remedy: &str) -> anyhow::Error {
    if error.is::<std::io::Error>() {
        return error.context(UNWRITABLE);
    }
    let cause = status(&error).map_or_else(|| error.root_cause().to_string(), |status| status.to_string());
    error.context(format!("cannot download {}: {cause}; {remedy}", without_credentials(url.as_str())))
}

async fn save(url: &Url, to: &Path, limit: u64, progress: Progress<'_>) -> Result<()> {
    let client = Client::builder().connect_timeout(Duration::from_secs(15)).read_timeout(Duration::from_secs(60));
    let client = client.build()?;
    for attempt in 1..ATTEMPTS {
        match save_once(&client, url, to, limit, progress).await {
            Err(error) if is_transient(&error) => tokio::time::sleep(Duration::from_secs(attempt)).await,
            result => return result,
        }
    }
    save_once(&client, url, to, limit, progress).await
}

async fn save_once(client: &Client, url: &Url, to: &Path, limit: u64, progress: Progress<'_>) -> Result<()> {
    let quiet = |error: reqwest::Error| anyhow!(error.without_url());
    let response = client.get(url.clone()).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(quiet)?;
    let (mut done, total) = (0, response.content_length());
    let of_total = total.map(|total| format!(" of {}", total >> 20)).unwrap_or_default();
    let mut file = tokio::fs::File::create(to).await?;
    while let Some(chunk) = response.chunk().await.map_err(quiet)? {
        done += chunk.len() as u64;
        ensure!(done.max(total.unwrap_or(0)) <= limit, "it is larger than {} MiB", limit >> 20);
        file.write_all(&chunk).await?;
        progress(format!("{}{of_total} MiB", done >> 20));
    }
    file.flush().await?;
    Ok(file.sync_all().await?)
}
