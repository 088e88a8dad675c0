//! The data source `ct_config`.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_lang::{Diagnostic, Type, Value};

pub struct CtConfig;

#[async_trait]
impl DataSource for CtConfig {
    fn schema(&self) -> Schema {
        let strings = Type::list(Type::String);
        Schema::new(
            "ct_config",
            "Translates Butane to a validated Ignition config. It emits spec 3.3.0 unless a field needs a later one.",
            [
                Attr::required("content", Type::String, "A Butane config of the `flatcar` or `fcos` variant."),
                Attr::optional("snippets", strings.clone(), "Butane configs to merge over `content`, in order."),
                Attr::optional("files_dir", Type::String, "The directory that `local` paths start from.")
                    .reads_locally(),
                Attr::optional("strict", Type::Bool, "Whether a warning is an error.").default(false),
                Attr::optional("pretty_print", Type::Bool, "Whether to indent the JSON.").default(false),
                Attr::computed("rendered", Type::String, "The Ignition config."),
                Attr::computed("warnings", strings, "Likely mistakes, such as fields that Butane doesn't have."),
                Attr::computed("id", Type::String, "The SHA-256 of `rendered`."),
                Attr::computed(
                    "fingerprint",
                    Type::String,
                    "A SHA-256 of what it means, which stays the same however a release of kprov writes it out.",
                ),
            ],
        )
        .deriving(&["rendered", "warnings", "id", "fingerprint"], &["content", "snippets", "files_dir"])
    }

    fn is_pure(&self, config: &Value) -> bool {
        config.attr("files_dir").is_null()
    }

    fn warnings(&self, _: &Context, result: &Value) -> Vec<Diagnostic> {
        let warning =
            |text| Diagnostic::warning(text).help("correct or remove it; `strict = true` makes this an error");
        let warnings = result.attr("warnings");
        let hidden = "the Butane config has a likely mistake, which is hidden because the config is sensitive";
        let texts = warnings.items().iter().filter_map(Value::as_str);
        texts.map(|text| warning(if warnings.marks().sensitive { hidden } else { text })).collect()
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let content = config.attr("content").as_str().unwrap_or_default();
        let snippets: Vec<_> = config.attr("snippets").items().iter().map(|s| s.as_str().unwrap_or_default()).collect();
        let files_dir = config.attr("files_dir").as_str().map(|dir| ctx.dir().join(dir));
        let ignition =
            kprov_ignition::translate(content, &snippets, files_dir.as_deref()).context("invalid Butane config")?;
        if config.attr("strict").as_bool() == Some(true) && !ignition.warnings.is_empty() {
            let message = format!("invalid Butane config: {}", ignition.warnings.join("; "));
            return Err(Diagnostic::error(message).help("correct it, or set `strict = false`").into());
        }
        let pretty = config.attr("pretty_print").as_bool() == Some(true);
        let rendered = if pretty { format!("{:#}", ignition.json) } else { ignition.json.to_string() };
        let id = hex::encode(openssl::sha::sha256(rendered.as_bytes()));

        let config = config.with("fingerprint", kprov_ignition::fingerprint(&ignition.json));
        Ok(config.with("rendered", rendered).with("warnings", Value::strings(ignition.warnings)).with("id", id))
    }
}
