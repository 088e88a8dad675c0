//! `helm_template`: a chart, rendered by the user's own `helm`.

use kprov_contract::prelude::*;
use serde_json::Value as Json;

use super::chart::Template;
use super::documents::{self, Document};
use super::names;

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
