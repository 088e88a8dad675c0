//! `helm_template`: a chart, rendered by the user's own `helm`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{DataSource, Resource};
use kprov_contract::{Attr, Context, Provider, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};
use serde_json::{Value as Json, json};

use super::chart::Chart;
use super::{documents, names};

pub struct Helm;

impl Provider for Helm {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        Vec::new()
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![Arc::new(Template)]
    }
}

struct Template;

#[async_trait]
impl DataSource for Template {
    fn schema(&self) -> Schema {
        Schema::new(
            "helm_template",
            "Renders a chart with the `helm` on the PATH, for `kubernetes_manifests`. It contacts no cluster. \
             Apply stores the result, which then stays until the chart or an argument changes.",
            [
                Attr::required("name", Type::String, "The release's name."),
                Attr::required("chart", Type::String, "A folder, an archive, a URL, or a chart in `repository`."),
                Attr::optional("repository", Type::String, "The URL of the chart's repository or OCI registry."),
                Attr::optional("version", Type::String, "The chart's version."),
                Attr::optional("namespace", Type::String, "The release's namespace.").default("default"),
                Attr::optional("values", Type::list(Type::String), "Values as YAML documents. Later ones win."),
                Attr::optional("include_crds", Type::Bool, "Whether to include the chart's CRDs.").default(false),
                Attr::optional("kube_version", Type::String, "The Kubernetes version that the chart is told of."),
                Attr::optional("api_versions", Type::list(Type::String), "More APIs that the chart is told of."),
                Attr::computed(
                    "manifest",
                    Type::String,
                    "The objects, without tests and hooks for deletion or rollback. Sensitive if it has a Secret, if `values` is, or if `generated`.",
                ),
                Attr::computed(
                    "generated",
                    Type::Bool,
                    "Whether the chart makes up values, such as passwords, other than in labels and annotations.",
                ),
                Attr::computed("id", Type::String, "A SHA-256 of the chart's files and of the arguments."),
            ],
        )
    }

    fn is_remembered(&self) -> bool {
        true
    }

    fn check_early(&self, _: &Context, config: &Value) -> Result<()> {
        for (at, values) in config.attr("values").items().iter().enumerate() {
            let text = values.as_str().unwrap_or_default().trim();
            let is_path =
                !text.contains([':', '#', '\n']) && [".yaml", ".yml", ".json"].iter().any(|end| text.ends_with(end));
            ensure!(!is_path, "`values[{at}]` is a file's name, where YAML is needed; put `file(…)` around it");
        }
        names::check_namespace(config.text("namespace"))
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        self.check_early(ctx, config)?;
        let chart = Chart { config, dir: ctx.dir() };
        let inputs = ["name", "namespace", "values", "include_crds", "kube_version", "api_versions"];
        let inputs = json!([chart.files().await?, inputs.map(|name| config.attr(name).to_json())]);
        let id = hex::encode(openssl::sha::sha256(inputs.to_string().as_bytes()));

        let (manifest, generated) = match earlier(ctx, config).find(|last| last.text("id") == id) {
            Some(last) => (last.text("manifest").to_owned(), last.flag("generated")),
            None => {
                let (first, second) = tokio::try_join!(chart.render(), chart.render())?;
                let (first, second) = (installed(&first), installed(&second));
                let generated = first != second && substance(&first).is_none_or(|one| Some(one) != substance(&second));
                (first, generated)
            }
        };
        let secret = config.attr("values").deep_marks().sensitive;
        let hidden_if = |secret: bool, text: String| if secret { Value::from(text).sensitive() } else { text.into() };
        Ok(config.with_all([
            ("manifest", hidden_if(secret || generated || has_secret(&manifest), manifest)),
            ("generated", generated.into()),
            ("id", hidden_if(secret, id)),
        ]))
    }

    fn warnings(&self, ctx: &Context, result: &Value) -> Vec<Diagnostic> {
        let is_kept = earlier(ctx, result).any(|last| last.text("id") == result.text("id"));
        let message = match result.attr("generated").as_bool() {
            _ if is_kept || !earlier(ctx, result).any(|last| last.flag("generated")) => return Vec::new(),
            Some(false) => return Vec::new(),
            Some(true) => "the chart is rendered anew, so the passwords and keys that it makes up change",
            None => {
                "the chart is read during apply; if its files or arguments differ by then, the passwords and keys that it makes up change"
            }
        };
        vec![Diagnostic::warning(message).help("to keep one, give it in `values`")]
    }
}

/// What this block rendered last, or else what blocks that are gone rendered for the same release.
fn earlier<'a>(ctx: &'a Context, config: &'a Value) -> impl Iterator<Item = &'a Value> {
    let is_same = move |other: &&Value| config.attr("name").as_str().is_none_or(|name| name == other.text("name"));
    let last = ctx.last_answer();
    last.into_iter().chain(ctx.orphaned_answers().take_while(move |_| last.is_none()).filter(is_same))
}

fn has_secret(manifest: &str) -> bool {
    manifest.contains("Secret")
        && documents::parse(manifest).map_or(true, |all| all.iter().any(|one| one.id.is("", "Secret")))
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
    let strip = |mut document: documents::Document| {
        for place in names::METADATA {
            document.body.pointer_mut(place).map(Json::take);
        }
        document.body
    };
    Some(documents::parse(manifest).ok()?.into_iter().map(strip).collect())
}
