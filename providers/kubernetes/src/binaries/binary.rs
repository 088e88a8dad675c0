//! `release_binary`: a program from a directory, the cache or its makers.

use kprov_contract::prelude::*;
use kprov_kit::urls::without_credentials;
use kprov_kit::{cache_dir, digest};

use super::download::{self, Contents};
use super::mirror::Mirror;
use super::recorded;
use super::upstream::{self, Release};

/// A released program, downloaded once and checked against its checksum.
#[derive(Schema, Clone)]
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
    /// A URL that takes the place of `https://`, as in `MIRROR/dl.k8s.io/release/…`. It is sensitive if it has a
    /// login or a query.
    #[schema(sensitive_if = hides_mirror)]
    pub mirror: Option<Marked<String>>,
    /// A plan fetches only the checksum, and an apply that delivers the program downloads it before its first step.
    /// `path` is then of use only as the `source` of a `host_file` that has `source_sha256`.
    #[schema(default = false)]
    pub defer_download: bool,
    /// The file's SHA-256. If it is set, a file with another is an error.
    #[schema(optional)]
    pub sha256: Computed<String>,
    /// The published SHA-256 of the file or archive that a plan left for apply to download. Of a program that is taken
    /// out of an archive, `sha256` is then known only after apply.
    #[schema(optional)]
    pub download_sha256: Computed<String>,
    /// Where the file is on this machine.
    #[schema(derived_from(version, directory))]
    pub path: Computed<String>,
}

/// The arguments of a read have no `path` and get no mark, so that its errors can tell a mirror that is only to be
/// stripped from one that the user made sensitive.
fn hides_mirror(binary: Partial<ReleaseBinary>) -> bool {
    !binary.value(ReleaseBinary::PATH).is_null()
        && binary.text(ReleaseBinary::MIRROR).is_some_and(|url| without_credentials(url) != url)
}

/// A resource that a read depends on may fill `directory`, but doesn't change what a release holds.
pub fn is_pure(config: Partial<ReleaseBinary>) -> bool {
    config.is(ReleaseBinary::DEFER_DOWNLOAD) && config.value(ReleaseBinary::DIRECTORY).is_null()
}

impl ReleaseBinary {
    fn number(&self) -> &str {
        self.version.trim_start_matches('v')
    }

    pub fn release(&self) -> Release {
        Release::of(&self.name, self.number(), &self.arch)
    }

    /// `VERSION/ARCH`, under which each program of the release is kept.
    fn within(&self) -> Result<PathBuf> {
        let version = self.number();
        let valid = version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        if !valid || !version.starts_with(|c: char| c.is_ascii_digit()) || version.matches('.').count() < 2 {
            bail!("{:?} is not a full version such as \"1.34.3\"", self.version);
        }
        Ok(Path::new(version).join(&self.arch))
    }

    /// The program's path within any cache.
    pub fn cached_as(&self) -> Result<PathBuf> {
        Ok(Path::new("bin").join(&self.name).join(self.within()?).join(&self.name))
    }

    pub fn in_directory(&self, ctx: &Context) -> Result<Option<PathBuf>> {
        let (name, within) = (&self.name, self.within()?);
        let Some(directory) = &self.directory else { return Ok(None) };
        let root = std::path::absolute(ctx.dir().join(directory))?;
        ensure!(root.is_dir(), "`directory` is {directory:?}, which is not a directory");
        let places = [recorded::unlike_a_cache(&root).join(name).join(within).join(name), root.join(name)];
        Ok(places.into_iter().find(|path| path.is_file()))
    }

    /// Whether only the archive can show that a file is the program that was planned.
    fn is_unproven(&self) -> bool {
        self.download_sha256.known().is_some() && self.sha256.known().is_none() && !self.release().members.is_empty()
    }
}

/// What this run has learnt of one release's file.
#[derive(Default)]
struct Download {
    published: Option<String>,
    contents: Option<Contents>,
}

#[derive(Default)]
pub struct Releases {
    /// Several programs may come from one download.
    downloads: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Download>>>>,
    /// Why a `release_tool` could not be downloaded, by its address.
    pub(super) missed: Mutex<BTreeMap<String, Diagnostic>>,
}

impl DataSource<ReleaseBinary> for Releases {
    const FETCHES_FILES: bool = true;

    fn is_pure(&self, config: Partial<ReleaseBinary>) -> bool {
        is_pure(config)
    }

    async fn read(&self, ctx: &Context, mut binary: ReleaseBinary) -> Result<ReleaseBinary> {
        let own = binary.in_directory(ctx)?.filter(|_| !binary.is_unproven());
        let path = match own {
            Some(path) => path,
            None => {
                let found = self.in_cache(ctx, &mut binary).await;
                let path = found.map_err(|error| match error.downcast::<Diagnostic>() {
                    Ok(error) => ctx.at_input("binaries", error).into(),
                    Err(error) => error,
                })?;
                let Some(path) = path else { return Ok(binary) };
                path
            }
        };
        let (name, sha256) = (&binary.name, hash(&path).await?);
        let path = path.to_str().context("the path is not UTF-8")?;
        match binary.sha256.known() {
            Some(pin) if digest::parse(pin)? != sha256 => {
                let error = Diagnostic::error(format!("{name} at {path} has the SHA-256 {sha256}, not {pin}"));
                bail!(error.help("put the right file there; if it is right, correct any `sha256` and plan again"))
            }
            Some(_) => {}
            None => binary.sha256.set(sha256.clone()),
        }
        if binary.download_sha256.known().is_none() {
            binary.download_sha256 = Computed::Null;
        }
        match binary.path.known() {
            // The plan is from a machine with another cache.
            Some(planned) if binary.defer_download && planned != path => link_by_content(Path::new(path), &sha256)?,
            _ => binary.path = path.into(),
        }
        Ok(binary)
    }
}

async fn hash(path: &Path) -> Result<String> {
    let file = path.to_owned();
    let sha256 = tokio::task::spawn_blocking(move || digest::of_file(&file)).await?;
    sha256.with_context(|| format!("cannot read {}", path.display()))
}

/// Puts a file where `host_file` looks for one by its `source_sha256`.
fn link_by_content(file: &Path, sha256: &str) -> Result<()> {
    let folder = cache_dir()?.join("sha256");
    let link = || {
        std::fs::create_dir_all(&folder)?;
        let staged = tempfile::Builder::new().make_in(&folder, |at| std::os::unix::fs::symlink(file, at))?;
        anyhow::Ok(staged.persist(folder.join(sha256))?)
    };
    link().with_context(|| format!("cannot write in {}", folder.display()))
}

impl Releases {
    /// The program's file. `None` means that its download is left for apply, and `binary` has all that a plan needs.
    async fn in_cache(&self, ctx: &Context, binary: &mut ReleaseBinary) -> Result<Option<PathBuf>> {
        let (name, cache) = (&binary.name.clone(), cache_dir()?);
        let (version, within, own) = (binary.number().to_owned(), binary.within()?, binary.cached_as()?);
        let has_lab = binary.mirror.is_none() && cache.join("lab/image").exists();
        let for_lab = if has_lab { "\nor, for a local cluster, run `sudo kprov prepare-lab` here" } else { "" };
        let place = move |name: &str| cache.join("bin").join(name).join(&within).join(name);
        let (path, mirror) = (place(name), Mirror::new(ctx, binary.mirror.as_ref())?);
        let (release, unproven) = (binary.release(), binary.is_unproven());
        let (is_packed, file) = (!release.members.is_empty(), format!("{}/{}", release.folder, release.file));
        let planned = binary.download_sha256.known().map(|it| digest::parse(it)).transpose()?;
        let turn = self.downloads.lock().entry(format!("{} {planned:?}", mirror.url(&file))).or_default().clone();
        let mut known = turn.lock().await;
        let failed = |error: anyhow::Error| match error.is::<Interrupted>() {
            true => error,
            false => {
                let again = if unproven { " and plan again" } else { "" };
                let help = format!("{}\nor put the file at {}{again}{for_lab}", mirror.remedy(), path.display());
                Diagnostic::error(format!("cannot get {name} {version}: {error:#}")).help(help).into()
            }
        };

        if binary.defer_download && !ctx.is_applying() && (binary.path.known().is_some() || !path.is_file()) {
            if binary.path.known().is_some() {
                return Ok(None);
            }
            binary.path = path.to_str().context("the path is not UTF-8")?.into();
            binary.download_sha256.put(planned.clone());
            if let Some(sha256) = binary.sha256.known().cloned().or_else(|| recorded::checksum(ctx, &own)) {
                binary.sha256.set(sha256);
                return Ok(None);
            }
            let published = match planned.or(known.published.clone()) {
                Some(published) => published,
                None => download::published(ctx, &mirror, &release).await.map_err(failed)?,
            };
            binary.sha256.put((!is_packed).then(|| published.clone()));
            binary.download_sha256.set(known.published.insert(published).clone());
            return Ok(None);
        }
        if !path.is_file() || unproven {
            let contents = match known.contents.take() {
                Some(contents) => contents,
                None => download::fetch(ctx, &mirror, release, planned, name, place).await.map_err(failed)?,
            };
            let sha256 = known.contents.insert(contents).get(name);
            let sha256 = sha256.ok_or_else(|| failed(anyhow!("{} does not hold that program", mirror.show(&file))))?;
            if unproven {
                binary.sha256.set(sha256.clone());
            }
        }
        Ok(Some(path))
    }
}
