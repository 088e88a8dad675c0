//! The data source `ct_config`.

use kprov_contract::prelude::*;

use super::provider::Basic;

/// Translates Butane to a validated Ignition config. It emits spec 3.3.0 unless a field needs a later one.
#[derive(Schema)]
#[schema(data = "ct_config")]
pub struct CtConfig {
    /// A Butane config of the `flatcar` or `fcos` variant.
    content: Str,
    /// Butane configs to merge over `content`, in order.
    #[schema(optional, ty = "list(string)")]
    snippets: Value,
    /// The directory that `local` paths start from.
    #[schema(reads_locally)]
    files_dir: Option<String>,
    /// Whether a warning is an error.
    #[schema(default = false)]
    strict: bool,
    /// Whether to indent the JSON.
    #[schema(default = false)]
    pretty_print: bool,
    /// The Ignition config.
    #[schema(derived_from(content, snippets, files_dir))]
    rendered: Computed<Str>,
    /// Likely mistakes, such as fields that Butane doesn't have.
    #[schema(derived_from(content, snippets, files_dir))]
    warnings: Computed<Vec<String>>,
    /// The SHA-256 of `rendered`.
    #[schema(derived_from(content, snippets, files_dir))]
    id: Computed<String>,
    /// A SHA-256 of what it means, which stays the same however a release of kprov writes it out.
    #[schema(derived_from(content, snippets, files_dir))]
    fingerprint: Computed<String>,
}

impl DataSource<CtConfig> for Basic {
    fn is_pure(&self, config: Partial<CtConfig>) -> bool {
        config.value(CtConfig::FILES_DIR).is_null()
    }

    fn warnings(&self, _: &Context, result: Partial<CtConfig>) -> Vec<Diagnostic> {
        let hidden = "the Butane config has a likely mistake, which is hidden because the config is sensitive";
        let secret = result.value(CtConfig::WARNINGS).marks().sensitive;
        let warnings = result.texts(CtConfig::WARNINGS).map(|it| Diagnostic::warning(if secret { hidden } else { it }));
        warnings.map(|warning| warning.help("correct or remove it; `strict = true` makes this an error")).collect()
    }

    async fn read(&self, ctx: &Context, mut config: CtConfig) -> Result<CtConfig> {
        // A null one is refused as an empty one is, by its index.
        let snippets: Vec<_> = config.snippets.items().iter().map(|it| it.as_str().unwrap_or_default()).collect();
        let files_dir = config.files_dir.as_ref().map(|dir| ctx.dir().join(dir));
        let ignition = kprov_ignition::translate(&config.content, &snippets, files_dir.as_deref());
        let ignition = ignition.context("invalid Butane config")?;
        if config.strict && !ignition.warnings.is_empty() {
            let message = format!("invalid Butane config: {}", ignition.warnings.join("; "));
            bail!(Diagnostic::error(message).help("correct it, or set `strict = false`"));
        }
        let rendered = if config.pretty_print { format!("{:#}", ignition.json) } else { ignition.json.to_string() };
        config.id.set(kprov_kit::digest::of_bytes(rendered.as_bytes()));
        config.fingerprint.set(kprov_ignition::fingerprint(&ignition.json));
        config.rendered.set(rendered);
        config.warnings.set(ignition.warnings);
        Ok(config)
    }
}
