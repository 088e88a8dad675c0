//! `helm_template`: a chart, rendered by the user's own `helm`.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use flate2::read::GzDecoder;
use kprov_contract::prelude::*;
use kprov_kit::urls::without_credentials;
use openssl::sha::sha256;
use serde_json::Value as Json;

use super::documents::{self, Document};
use super::names;

/// Renders a chart with the `helm` on the PATH, for `kubernetes_manifests`. It contacts no cluster.
/// Apply stores the result, which then stays until the chart or an argument changes.
#[derive(Schema)]
#[schema(data = "helm_template")]
pub struct Template {
    /// The release's name.
    pub name: String,
    /// A folder, an archive, a URL, or a chart in `repository`.
    pub chart: Marked<String>,
    /// The URL of the chart's repository or OCI registry.
    pub repository: Option<Marked<String>>,
    /// The chart's version.
    pub version: Option<String>,
    /// The release's namespace.
    #[schema(default = "default")]
    pub namespace: String,
    /// Values as YAML documents. Later ones win.
    #[schema(optional, ty = "list(string)")]
    pub values: Value,
    /// Whether to include the chart's CRDs.
    #[schema(default = false)]
    pub include_crds: bool,
    /// The Kubernetes version that the chart is told of.
    pub kube_version: Option<String>,
    /// More APIs that the chart is told of.
    #[schema(optional, ty = "list(string)")]
    pub api_versions: Value,
    /// The objects, without tests and hooks for deletion or rollback. Sensitive if it has a Secret, if `values` is, or if `generated`.
    pub manifest: Computed<Marked<String>>,
    /// Whether the chart makes up values, such as passwords, other than in labels and annotations.
    pub generated: Computed<bool>,
    /// A SHA-256 of the chart's files and of the arguments.
    pub id: Computed<Marked<String>>,
}

pub struct Helm;

impl Provider for Helm {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self;; Template)
    }
}

impl DataSource<Template> for Helm {
    const IS_REMEMBERED: bool = true;

    fn check_early(&self, _: &Context, config: Partial<Template>) -> Result<()> {
        check(config.value(Template::VALUES), config.text(Template::NAMESPACE))
    }

    async fn read(&self, ctx: &Context, mut template: Template) -> Result<Template> {
        check(&template.values, Some(&template.namespace))?;
        let id = template.digest(ctx.dir()).await?;
        let kept = earlier(ctx, Some(&template.name)).find(|last| last.text(Template::ID) == Some(&id));
        let (manifest, generated) = match kept {
            Some(last) => (Template::MANIFEST.read(last.whole())?, last.is(Template::GENERATED)),
            None => {
                let (first, second) = tokio::try_join!(template.render(ctx.dir()), template.render(ctx.dir()))?;
                let (first, second) = (installed(&first), installed(&second));
                let generated = first != second && substance(&first).is_none_or(|one| Some(one) != substance(&second));
                (first, generated)
            }
        };
        let secret = template.values.deep_marks().sensitive;
        template.manifest.set(Marked { sensitive: secret || generated || has_secret(&manifest), value: manifest });
        template.generated.set(generated);
        template.id.set(Marked { value: id, sensitive: secret });
        Ok(template)
    }

    fn warnings(&self, ctx: &Context, result: Partial<Template>) -> Vec<Diagnostic> {
        let earlier = || earlier(ctx, result.text(Template::NAME));
        let is_kept = earlier().any(|last| last.text(Template::ID) == result.text(Template::ID));
        let message = match result.known(Template::GENERATED) {
            _ if is_kept || !earlier().any(|last| last.is(Template::GENERATED)) => return Vec::new(),
            Some(false) => return Vec::new(),
            Some(true) => "the chart is rendered anew, so the passwords and keys that it makes up change",
            None => {
                "the chart is read during apply; if its files or arguments differ by then, the passwords and keys that it makes up change"
            }
        };
        vec![Diagnostic::warning(message).help("to keep one, give it in `values`")]
    }
}

fn check(values: &Value, namespace: Option<&str>) -> Result<()> {
    for (at, values) in values.items().iter().enumerate() {
        let Some(text) = values.as_str().map(str::trim).filter(|text| !text.contains([':', '#', '\n'])) else {
            continue;
        };
        let is_path = [".yaml", ".yml", ".json"].iter().any(|end| text.ends_with(end));
        ensure!(!is_path, "`values[{at}]` is a file's name, where YAML is needed; put `file(…)` around it");
    }
    namespace.map_or(Ok(()), names::check_namespace)
}

/// What this block rendered last, or else what blocks that are gone rendered for the same release.
fn earlier<'a>(ctx: &'a Context, name: Option<&str>) -> impl Iterator<Item = Partial<'a, Template>> {
    let last = ctx.last_answer().map(Partial::of);
    let orphans = ctx.orphaned_answers().take_while(move |_| last.is_none()).map(Partial::<Template>::of);
    last.into_iter().chain(orphans.filter(move |other| name.is_none() || name == other.text(Template::NAME)))
}

fn has_secret(manifest: &str) -> bool {
    manifest.contains("Secret") && documents::parse(manifest).map_or(true, |all| all.iter().any(Document::is_secret))
}

/// What an installation or upgrade would apply. Ahead of that, helm may say which chart it has pulled.
fn installed(printed: &str) -> String {
    let is_preamble = |part: &&str| !part.starts_with("---") && !part.contains("apiVersion");
    documents::parts(printed).skip_while(is_preamble).filter(|part| installs(part)).collect()
}

/// False for a hook that Helm would run only to delete, roll back or test a release.
fn installs(document: &str) -> bool {
    let documents = documents::parse(document).unwrap_or_default();
    let hook = documents.first().and_then(|one| one.body["metadata"]["annotations"]["helm.sh/hook"].as_str());
    hook.is_none_or(|events| events.contains("install") || events.contains("upgrade"))
}

/// The objects without their metadata, where charts put time stamps and whatever is to restart pods.
fn substance(manifest: &str) -> Option<Vec<Json>> {
    let strip = |mut document: Document| {
        for place in names::METADATA {
            document.body.pointer_mut(place).map(Json::take);
        }
        document.body
    };
    Some(documents::parse(manifest).ok()?.into_iter().map(strip).collect())
}

/// In each method, `dir` is the root module's directory.
impl Template {
    /// All that `helm template` prints.
    pub async fn render(&self, dir: &Path) -> Result<String> {
        // Values may be secret, so they go in private files and not among the arguments.
        let mut files = Vec::new();
        for values in self.values.children().filter_map(Value::as_str) {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(values.as_bytes())?;
            files.push(file);
        }
        let mut arguments = vec!["--skip-tests".to_owned(), format!("--include-crds={}", self.include_crds)];
        arguments.extend(files.iter().map(|file| format!("--values={}", file.path().display())));
        arguments.push(format!("--namespace={}", self.namespace));
        arguments.extend(self.kube_version.iter().map(|version| format!("--kube-version={version}")));
        arguments
            .extend(self.api_versions.children().filter_map(Value::as_str).map(|it| format!("--api-versions={it}")));
        let (flags, chart) = self.source();
        arguments.extend(flags.into_iter().chain(["--".into(), self.name.clone(), chart]));
        let printed = self.helm(dir, "template", arguments).await?;
        String::from_utf8(printed).context("helm printed something that is not UTF-8")
    }

    /// The value of `id`. A list that is left out differs from an empty one here, so both lists are kept as written.
    pub async fn digest(&self, dir: &Path) -> Result<String> {
        let (values, apis) = (self.values.to_json(), self.api_versions.to_json());
        let arguments = (&self.name, &self.namespace, values, self.include_crds, &self.kube_version, apis);
        Ok(hex::encode(sha256(&serde_json::to_vec(&(self.files(dir).await?, arguments))?)))
    }

    /// The SHA-256 of each of the chart's files, by its name. Those that `.helmignore` names are not among them.
    async fn files(&self, dir: &Path) -> Result<BTreeMap<String, String>> {
        let (flags, chart) = self.source();
        let (local, folder) = (dir.join(&chart), tempfile::tempdir()?);
        let is_local = self.repository.is_none() && local.exists();
        if is_local && local.is_file() {
            return contents(&local);
        }
        let (command, mut arguments) = if is_local { ("package", Vec::new()) } else { ("pull", flags) };
        arguments.extend([format!("--destination={}", folder.path().display()), "--".into(), chart]);
        self.helm(dir, command, arguments).await?;
        let mut files = BTreeMap::new();
        for archive in fs::read_dir(&folder)? {
            files.append(&mut contents(&archive?.path())?);
        }
        Ok(files)
    }

    /// The flags that say where the chart is, and its name there.
    fn source(&self) -> (Vec<String>, String) {
        let (version, chart) = (self.version.iter().map(|version| format!("--version={version}")), &self.chart.value);
        match &self.repository {
            Some(url) if url.starts_with("oci://") => {
                (version.collect(), format!("{}/{chart}", url.trim_end_matches('/')))
            }
            url => (version.chain(url.iter().map(|url| format!("--repo={}", url.value))).collect(), chart.clone()),
        }
    }

    async fn helm(&self, dir: &Path, command: &str, arguments: Vec<String>) -> Result<Vec<u8>> {
        let mut helm = tokio::process::Command::new("helm");
        helm.arg(command).args(arguments).current_dir(dir).stdin(Stdio::null()).kill_on_drop(true);
        let output = helm.output().await.context("cannot run `helm`; install it, and put it on the PATH")?;
        let why = String::from_utf8_lossy(&output.stderr);
        let secret = command == "template" && self.values.deep_marks().sensitive;
        let why = if secret { "its message is hidden, because `values` is sensitive" } else { why.trim() };
        if output.status.success() {
            return Ok(output.stdout);
        }
        let (chart, why) = (without_credentials(&self.chart.shown().to_string()), without_credentials(why));
        match &self.repository {
            Some(url) if command == "pull" => {
                let (url, why) = match url.sensitive {
                    true => {
                        (url.shown().to_string(), "its message is hidden, because `repository` is sensitive".into())
                    }
                    false => (without_credentials(url), why),
                };
                bail!("helm cannot get {chart} from {url}, which `repository` sets: {why}")
            }
            None if command == "pull" => bail!("helm cannot get {chart}, which `chart` sets: {why}"),
            _ => bail!("helm cannot render {chart}: {why}"),
        }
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
