//! The user's own `helm`, run on the chart of a `helm_template`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use flate2::read::GzDecoder;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use openssl::sha::sha256;

pub struct Chart<'a> {
    pub config: &'a Value,
    /// The root module's directory.
    pub dir: &'a Path,
}

impl Chart<'_> {
    /// All that `helm template` prints.
    pub async fn render(&self) -> Result<String> {
        let config = self.config;
        // Values may be secret, so they go in private files and not among the arguments.
        let mut files = Vec::new();
        for values in config.texts("values") {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(values.as_bytes())?;
            files.push(file);
        }
        let mut arguments = vec!["--skip-tests".to_owned(), format!("--include-crds={}", config.flag("include_crds"))];
        arguments.extend(files.iter().map(|file| format!("--values={}", file.path().display())));
        arguments
            .extend(self.flag("namespace", "namespace").into_iter().chain(self.flag("kube-version", "kube_version")));
        arguments.extend(config.texts("api_versions").map(|api| format!("--api-versions={api}")));
        let (flags, chart) = self.source();
        arguments.extend(flags.into_iter().chain(["--".into(), config.text("name").into(), chart]));
        String::from_utf8(self.helm("template", arguments).await?).context("helm printed something that is not UTF-8")
    }

    /// The SHA-256 of each of the chart's files, by its name. Those that `.helmignore` names are not among them.
    pub async fn files(&self) -> Result<BTreeMap<String, String>> {
        let (flags, chart) = self.source();
        let (local, folder) = (self.dir.join(&chart), tempfile::tempdir()?);
        let is_local = self.config.attr("repository").is_null() && local.exists();
        if is_local && local.is_file() {
            return contents(&local);
        }
        let (command, mut arguments) = if is_local { ("package", Vec::new()) } else { ("pull", flags) };
        arguments.extend([format!("--destination={}", folder.path().display()), "--".into(), chart]);
        self.helm(command, arguments).await?;
        let mut files = BTreeMap::new();
        for archive in fs::read_dir(&folder)? {
            files.append(&mut contents(&archive?.path())?);
        }
        Ok(files)
    }

    fn flag(&self, flag: &str, attribute: &str) -> Option<String> {
        Some(format!("--{flag}={}", self.config.attr(attribute).as_str()?))
    }

    /// The flags that say where the chart is, and its name there.
    fn source(&self) -> (Vec<String>, String) {
        let (version, chart) = (self.flag("version", "version").into_iter(), self.config.text("chart"));
        match self.config.text("repository") {
            registry if registry.starts_with("oci://") => {
                (version.collect(), format!("{}/{chart}", registry.trim_end_matches('/')))
            }
            _ => (version.chain(self.flag("repo", "repository")).collect(), chart.to_owned()),
        }
    }

    async fn helm(&self, command: &str, arguments: Vec<String>) -> Result<Vec<u8>> {
        let mut helm = tokio::process::Command::new("helm");
        helm.arg(command).args(arguments).current_dir(self.dir).stdin(Stdio::null()).kill_on_drop(true);
        let output = helm.output().await.context("cannot run `helm`; install it, and put it on the PATH")?;
        let why = String::from_utf8_lossy(&output.stderr);
        let secret = command == "template" && self.config.attr("values").deep_marks().sensitive;
        let why = if secret { "its message is hidden, because `values` is sensitive" } else { why.trim() };
        ensure!(output.status.success(), "helm cannot render {}: {why}", self.config.attr("chart"));
        Ok(output.stdout)
    }
}

/// An archive's own bytes depend on when it was made.
fn contents(archive: &Path) -> Result<BTreeMap<String, String>> {
    let read = || {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(GzDecoder::new(fs::File::open(archive)?)).entries()? {
            let (mut entry, mut bytes) = (entry?, Vec::new());
            entry.read_to_end(&mut bytes)?;
            files.insert(entry.path()?.display().to_string(), hex::encode(sha256(&bytes)));
        }
        std::io::Result::Ok(files)
    };
    read().with_context(|| format!("cannot read the chart {}", archive.display()))
}
