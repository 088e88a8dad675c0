//! `release_binary`: the programs that kprov delivers, from a directory, the cache or their makers.

mod download;
mod step;
mod upstream;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{DataSource, Resource};
use kprov_contract::{Attr, Context, Interrupted, Provider, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{cache_dir, digest};
use kprov_lang::{Diagnostic, Type, Value};

use upstream::Release;

#[derive(Default)]
pub struct Releases(Arc<ReleaseBinary>);

impl Provider for Releases {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        Vec::new()
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![self.0.clone(), Arc::new(step::ReleaseStep)]
    }
}

#[derive(Default)]
struct ReleaseBinary {
    /// Several programs may come from one download.
    downloads: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

#[async_trait]
impl DataSource for ReleaseBinary {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            Attr::required("name", Type::String, "The program. `containerd` and `cni-plugins` are `.tar.gz` archives.")
                .one_of(upstream::NAMES),
            Attr::required("version", Type::String, "Its version, such as `1.34.3`."),
            text("arch", "The architecture.").one_of(&["amd64", "arm64", "ppc64le", "s390x"]).default("amd64"),
            text("directory", "A local directory to look in first, for `NAME/VERSION/ARCH/NAME` and then for `NAME`."),
            text("mirror", "A URL that takes the place of `https://`, as in `MIRROR/dl.k8s.io/release/…`."),
            text("sha256", "The file's SHA-256. If it is set, a file with another is an error.").or_computed(),
            Attr::computed("path", Type::String, "Where the file is on this machine."),
        ];
        Schema::new(
            "release_binary",
            "A released program, downloaded once and checked against its checksum.",
            attributes,
        )
        .deriving(&["path"], &["version", "directory"])
    }

    fn fetches_files(&self) -> bool {
        true
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let (name, version) = (config.text("name"), config.text("version").trim_start_matches('v'));
        let valid = version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        if !valid || !version.starts_with(|c: char| c.is_ascii_digit()) || version.matches('.').count() < 2 {
            bail!("{:?} is not a full version such as \"1.34.3\"", config.text("version"));
        }
        let within = Path::new(version).join(config.text("arch"));
        let path = match in_directory(ctx, config, &within)? {
            Some(path) => path,
            None => self.in_cache(ctx, config, version, within).await?,
        };
        let file = path.clone();
        let sha256 = tokio::task::spawn_blocking(move || digest::of_file(&file)).await?;
        let sha256 = sha256.with_context(|| format!("cannot read {}", path.display()))?;
        let found = config.with("path", path.to_str().context("the path is not UTF-8")?);
        let Some(pinned) = config.attr("sha256").as_str() else { return Ok(found.with("sha256", sha256)) };
        ensure!(
            digest::parse(pinned)? == sha256,
            "{name} at {} has the SHA-256 {sha256}, not {pinned}",
            path.display()
        );
        Ok(found)
    }
}

fn in_directory(ctx: &Context, config: &Value, within: &Path) -> Result<Option<PathBuf>> {
    let Some(directory) = config.attr("directory").as_str() else { return Ok(None) };
    let root = std::path::absolute(ctx.dir().join(directory))?;
    ensure!(root.is_dir(), "`directory` is {directory:?}, which is not a directory");
    let name = config.text("name");
    Ok([root.join(name).join(within).join(name), root.join(name)].into_iter().find(|path| path.is_file()))
}

impl ReleaseBinary {
    async fn in_cache(&self, ctx: &Context, config: &Value, version: &str, within: PathBuf) -> Result<PathBuf> {
        let (name, cache) = (config.text("name"), cache_dir()?.join("bin"));
        let place = move |name: &str| cache.join(name).join(&within).join(name);
        let path = place(name);
        let base = match config.attr("mirror").as_str() {
            Some(url) if url.starts_with("https://") || url.starts_with("http://") => {
                format!("{}/", url.trim_end_matches('/'))
            }
            Some(_) => bail!("`mirror` must be an http:// or https:// URL; a local folder goes in `directory`"),
            None => "https://".to_owned(),
        };
        let release = Release::of(name, version, config.text("arch"));
        let key = format!("{}/{}", release.folder, release.file);
        let turn = self.downloads.lock().expect("no holder panics").entry(key).or_default().clone();
        let _turn = turn.lock().await;
        if path.is_file() {
            return Ok(path);
        }
        match download::fetch(ctx, &base, release, name, place).await {
            Ok(()) => Ok(path),
            Err(error) if error.is::<Interrupted>() => Err(error),
            Err(error) => bail!(Diagnostic::error(format!("cannot get {name} {version}: {error:#}")).help(format!(
                "check the version, set `mirror` or `directory`, or put the file at {}",
                path.display()
            ))),
        }
    }
}
