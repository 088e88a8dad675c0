//! Ignition configs: translating them from Butane, merging them and validating them.

mod boot;
mod butane;
mod data_url;
mod fingerprint;
mod merge;
mod report;
mod rules;
mod spec;
mod sugar;
#[cfg(test)]
mod tests;
mod validate;

use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::json;

pub use fingerprint::{answers_to, fingerprint};
pub use spec::PORTABLE_SPEC;
pub use validate::{Config, validate};

/// Translates a Butane config and merges `snippets` over it, in order. `local` paths start from
/// `files_dir`. Messages name places in the config, and never quote its values.
pub fn translate(content: &str, snippets: &[&str], files_dir: Option<&Path>) -> Result<Config> {
    let files = sugar::Files { dir: files_dir, spent: 0.into() };
    let (mut config, mut children) = (butane::translate(content, &files)?, Vec::new());
    for (index, snippet) in snippets.iter().enumerate() {
        let more = butane::translate(snippet, &files).with_context(|| format!("snippets[{index}]"))?;
        config.warnings.extend(more.warnings.iter().map(|warning| format!("snippets[{index}]: {warning}")));
        config.spec = config.spec.max(more.spec);
        children.push(more.json);
    }
    merge::merge(&mut config.json, children, spec::CONFIG);
    config.json["ignition"]["version"] = json!(format!("3.{}.0", config.spec));
    let whole = validate::check(&config.json, config.spec, report::Dialect::Butane);
    config.warnings.extend(if snippets.is_empty() { whole? } else { whole.context("with the snippets merged")? });
    Ok(config)
}
