//! `release_binary`: a program from a directory, the cache or its makers.

use kprov_contract::prelude::*;
use kprov_kit::{cache_dir, digest};

use super::download;
use super::upstream::{self, Release};

/// A released program, downloaded once and checked against its checksum.
#[derive(Schema)]
#[schema(data = "release_binary")]
pub struct ReleaseBinary {
    /// The program. `containerd` and `cni-plugins` are `.tar.gz` archives.
    #[schema(one_of = upstream::NAMES)]
    pub name: String,
    /// Its version, such as `1.34.3`.
    pub version: String,
    /// The architecture.
    #[schema(default = "amd64", one_of = &["amd64", "arm64", "ppc64le", "s390x"])]
    pub arch: String,
    /// A local directory to look in first, for `NAME/VERSION/ARCH/NAME` and then for `NAME`.
    pub directory: Option<String>,
    /// A URL that takes the place of `https://`, as in `MIRROR/dl.k8s.io/release/…`.
    pub mirror: Option<String>,
    /// The file's SHA-256. If it is set, a file with another is an error.
    #[schema(optional)]
    pub sha256: Computed<String>,
    /// Where the file is on this machine.
    #[schema(derived_from(version, directory))]
    pub path: Computed<String>,
}

#[derive(Default)]
pub struct Releases {
    /// Several programs may come from one download.
    downloads: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl DataSource<ReleaseBinary> for Releases {
    const FETCHES_FILES: bool = true;

    async fn read(&self, ctx: &Context, mut binary: ReleaseBinary) -> Result<ReleaseBinary> {
        let (name, version) = (&binary.name, binary.version.trim_start_matches('v'));
        let valid = version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        if !valid || !version.starts_with(|c: char| c.is_ascii_digit()) || version.matches('.').count() < 2 {
            bail!("{:?} is not a full version such as \"1.34.3\"", binary.version);
        }
        let within = Path::new(version).join(&binary.arch);
        let path = match in_directory(ctx, &binary, &within)? {
            Some(path) => path,
            None => self.in_cache(ctx, &binary, version, within).await?,
        };
        let file = path.clone();
        let sha256 = tokio::task::spawn_blocking(move || digest::of_file(&file)).await?;
        let sha256 = sha256.with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.to_str().context("the path is not UTF-8")?;
        match binary.sha256.known() {
            Some(pin) => ensure!(digest::parse(pin)? == sha256, "{name} at {path} has the SHA-256 {sha256}, not {pin}"),
            None => binary.sha256.set(sha256),
        }
        Ok(ReleaseBinary { path: path.into(), ..binary })
    }
}

fn in_directory(ctx: &Context, binary: &ReleaseBinary, within: &Path) -> Result<Option<PathBuf>> {
    let Some(directory) = &binary.directory else { return Ok(None) };
    let root = std::path::absolute(ctx.dir().join(directory))?;
    ensure!(root.is_dir(), "`directory` is {directory:?}, which is not a directory");
    let name = &binary.name;
    Ok([root.join(name).join(within).join(name), root.join(name)].into_iter().find(|path| path.is_file()))
}

impl Releases {
    async fn in_cache(&self, ctx: &Context, binary: &ReleaseBinary, version: &str, within: PathBuf) -> Result<PathBuf> {
        let (name, cache) = (&binary.name, cache_dir()?.join("bin"));
        let place = move |name: &str| cache.join(name).join(&within).join(name);
        let path = place(name);
        let base = match &binary.mirror {
            Some(url) if url.starts_with("https://") || url.starts_with("http://") => {
                format!("{}/", url.trim_end_matches('/'))
            }
            Some(_) => bail!("`mirror` must be an http:// or https:// URL; a local folder goes in `directory`"),
            None => "https://".to_owned(),
        };
        let release = Release::of(name, version, &binary.arch);
        let key = format!("{}/{}", release.folder, release.file);
        let turn = self.downloads.lock().entry(key).or_default().clone();
        let _turn = turn.lock().await;
        if path.is_file() {
            return Ok(path);
        }
        let help = format!("check the version, set `mirror` or `directory`, or put the file at {}", path.display());
        match download::fetch(ctx, &base, release, name, place).await {
            Ok(()) => Ok(path),
            Err(error) if error.is::<Interrupted>() => Err(error),
            Err(error) => bail!(Diagnostic::error(format!("cannot get {name} {version}: {error:#}")).help(help)),
        }
    }
}
