//! Reads version 4 of Terraform's state format.

use kprov_lang::Path;
use kprov_state::terraform::{self, damaged};

use crate::common::*;

pub(super) struct TerraformState(Value);

/// One instance of a managed resource.
pub(super) struct Entry<'a> {
    pub key: ObjectKey,
    /// `provider["…/aws"].west`, after the address of the module that declares it.
    pub provider: &'a str,
    pub instance: &'a Value,
}

impl TerraformState {
    pub fn parse(bytes: &[u8]) -> Result<TerraformState, Diagnostic> {
        terraform::parse(bytes).map(TerraformState)
    }

    pub fn entries(&self) -> Result<Vec<Entry<'_>>, Diagnostic> {
        let mut entries = Vec::new();
        for resource in self.0.attr("resources").items().iter().filter(|r| r.attr("mode").as_str() != Some("data")) {
            let text = |name| resource.attr(name).as_str().ok_or_else(|| damaged(&format!("a resource has no {name}")));
            let module = text("module").map(|module| format!("{module}.")).unwrap_or_default();
            let block: Address = format!("{module}{}.{}", text("type")?, text("name")?).parse()?;
            if block.data || !resource.attr("instances").has_items() {
                return Err(damaged(&format!("{block} is damaged")));
            }
            for instance in resource.attr("instances").items() {
                let index = instance.attr("index_key");
                let key = match (index.as_str(), index.as_i64().and_then(|index| index.try_into().ok())) {
                    (Some(name), _) => InstanceKey::Name(name.into()),
                    (_, Some(index)) => InstanceKey::Index(index),
                    _ if index.is_null() => InstanceKey::None,
                    _ => return Err(damaged(&format!("an instance of {block} has an invalid key"))),
                };
                let deposed = instance.attr("deposed").as_str().map(Str::from);
                let key = ObjectKey { address: Address { key, ..block.clone() }, deposed };
                entries.push(Entry { key, provider: text("provider")?, instance });
            }
        }
        Ok(entries)
    }

    pub fn outputs(&self) -> Result<BTreeMap<Str, Value>, Diagnostic> {
        terraform::outputs(&self.0)
    }
}

impl Entry<'_> {
    /// The key of its provider's configuration, given what kprov calls the provider.
    pub fn provider_key(&self, name: &str) -> Option<Str> {
        let (module, rest) = self.provider.rsplit_once("provider[\"")?;
        Some(format!("{module}{name}{}", rest.split_once("\"]")?.1).into())
    }

    /// The plugin that made it.
    pub fn source(&self) -> Option<&str> {
        Some(self.provider.rsplit_once("provider[\"")?.1.split_once("\"]")?.0)
    }

    pub fn sensitive_paths(&self) -> Option<Vec<Path>> {
        let step = |step: &Value| {
            let key = step.attr("value").get("value").unwrap_or(step.attr("value"));
            key.as_str().map(|key| Step::Key(key.into())).or_else(|| key.as_i64()?.try_into().ok().map(Step::Index))
        };
        // Where a step cannot be followed, as into a set, everything above it is sensitive.
        let path = |steps: &Value| steps.has_items().then(|| steps.items().iter().map_while(step).collect());
        self.instance.attr("sensitive_attributes").items().iter().map(path).collect()
    }

    /// The resource blocks that it depends on, as [`block_name`] spells them.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.instance.attr("dependencies").items().iter().filter_map(Value::as_str)
    }
}

/// An address without its keys or those of its modules.
pub(super) fn block_name(address: &Address) -> String {
    let modules: String = address.module.0.iter().flat_map(|(name, _)| ["module.", name, "."]).collect();
    format!("{modules}{}.{}", address.kind, address.name)
}
