//! `stored_values`: what a module's own resources were last applied with.

use std::collections::HashSet;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::unit_file::Flags;
use kprov_lang::{Type, Value};
use kprov_state::{Address, InstanceKey};
use regex::Regex;

pub struct StoredValues;

#[async_trait]
impl DataSource for StoredValues {
    fn schema(&self) -> Schema {
        let texts = || Type::map(Type::String);
        let attributes = [
            Attr::required(
                "resource",
                Type::String,
                "A resource of this module, as `TYPE.NAME`, or of one that it calls, as `module.NAME.TYPE.NAME`.",
            ),
            Attr::required(
                "attribute",
                Type::String,
                "One of its attributes. A value that is no string comes as JSON.",
            ),
            Attr::optional("pattern", Type::String, "A regular expression whose first group is the part to give."),
            Attr::optional("flag_names", Type::list(Type::String), "Where the attribute is a unit, the flags to give."),
            Attr::computed(
                "values",
                texts(),
                "By instance key, or under `\"\"`. Null and unmatched ones are left out.",
            ),
            Attr::computed(
                "flags",
                Type::list(texts()),
                "With `flag_names`, each different set of them, in place of `values`.",
            ),
        ];
        Schema::new(
            "stored_values",
            "An attribute of a resource's instances, as state has it before the plan.",
            attributes,
        )
    }

    fn reads_only_state(&self) -> bool {
        true
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let block = config.text("resource").parse::<Address>().ok();
        let block = block.filter(|block| !block.data && block.key == InstanceKey::None);
        let block = block.context("write `resource` as TYPE.NAME or module.NAME.TYPE.NAME")?;
        let pattern = config.attr("pattern").as_str().map(Regex::new).transpose().context("invalid `pattern`")?;
        let (mut values, mut flags, mut secret) = (Vec::new(), Vec::new(), false);
        let mut seen = HashSet::new();
        for (address, object) in ctx.stored_beside(block) {
            let value = object.get(config.text("attribute")).filter(|value| !value.is_null());
            let Some(value) = value else { continue };
            secret |= value.deep_marks().sensitive;
            let text = value.as_str().map_or_else(|| value.to_json().to_string(), str::to_owned);
            if !config.attr("flag_names").is_null() {
                flags.extend(chosen_flags(&text, config).filter(|set| seen.insert(set.to_json().to_string())));
                continue;
            }
            let part = pattern.as_ref().map_or(Some(&*text), |pattern| Some(pattern.captures(&text)?.get(1)?.as_str()));
            let key = match &address.key {
                InstanceKey::None => String::new(),
                InstanceKey::Index(index) => index.to_string(),
                InstanceKey::Name(name) => name.to_string(),
            };
            values.extend(part.map(|part| (key, Value::from(part))));
        }
        let marked = |value: Value| if secret { value.sensitive() } else { value };
        Ok(config.with_all([
            ("values", marked(Value::map(Type::String, values))),
            ("flags", marked(Value::list(Type::map(Type::String), flags))),
        ]))
    }
}

/// A unit without flags was lost from its host, and says nothing. Kubernetes takes `_` in a name for `-`.
fn chosen_flags(unit: &str, config: &Value) -> Option<Value> {
    let flags = Flags::of(unit);
    flags.all().next()?;
    let last = |wanted: &str| flags.all().filter(|(name, _)| name.replace('_', "-") == wanted).last();
    let chosen = config.texts("flag_names").filter_map(|name| Some((name, Value::from(last(name)?.1))));
    Some(Value::map(Type::String, chosen))
}
