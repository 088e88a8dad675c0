//! Reads version 4 of Terraform's state format.

use kprov_lang::{Decoded, Path, decode};

use crate::common::*;

pub(super) struct TerraformState(Value);

/// One instance of a managed resource.
pub(super) struct Entry<'a> {
    pub key: ObjectKey,
    /// `provider["…/aws"].west`, after the address of the module that declares it.
    pub provider: &'a str,
    pub instance: &'a Value,
}

pub(super) fn damaged(what: &str) -> Diagnostic {
    Diagnostic::error(format!("this is not a Terraform state: {what}"))
        .help("give it the output of `terraform state pull` or `tofu state pull`")
}

impl TerraformState {
    pub fn parse(bytes: &[u8]) -> Result<TerraformState, Diagnostic> {
        let Decoded { text, damaged: false } = decode(bytes) else { return Err(damaged("it is not UTF-8")) };
        let json = Value::from_json_str(&text).map_err(|e| damaged(&e.to_string()))?;
        match json.attr("version").as_i64() {
            _ if json.get("encrypted_data").is_some() => Err(damaged("it is encrypted")),
            Some(4) if json.attr("resources").has_items() => Ok(TerraformState(json)),
            Some(1..=3) if json.get("modules").is_some() => {
                let error = Diagnostic::error("this state is from a Terraform older than 0.12");
                Err(error.help("apply it once with a later Terraform or OpenTofu, which upgrades it"))
            }
            _ => Err(damaged("it is not version 4 of the format")),
        }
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

    pub fn outputs(&self) -> impl Iterator<Item = Result<(Str, Value), Diagnostic>> {
        self.0.attr("outputs").entries().iter().map(|(name, output)| {
            let value = typed(output).ok_or_else(|| damaged(&format!("the output `{name}` doesn't fit its type")))?;
            Ok((name.clone(), if output.attr("sensitive").as_bool() == Some(true) { value.sensitive() } else { value }))
        })
    }
}

impl Entry<'_> {
    /// The key of its provider's configuration, given what kprov calls the provider.
    pub fn provider_key(&self, name: &str) -> Option<Str> {
        let (module, rest) = self.provider.rsplit_once("provider[\"")?;
        Some(format!("{module}{name}{}", rest.split_once("\"]")?.1).into())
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

/// Reads `{"value": …, "type": …}`, the form of a value whose type no schema gives.
pub(super) fn typed(json: &Value) -> Option<Value> {
    json.attr("value").convert(&read_type(json.attr("type"))?).ok()
}

fn read_type(json: &Value) -> Option<Type> {
    let [kind, inner, ..] = json.items() else {
        return match json.as_str()? {
            "string" => Some(Type::String),
            "number" => Some(Type::Number),
            "bool" => Some(Type::Bool),
            "dynamic" => Some(Type::Dynamic),
            _ => None,
        };
    };
    match kind.as_str()? {
        "list" => read_type(inner).map(Type::list),
        "set" => read_type(inner).map(Type::set),
        "map" => read_type(inner).map(Type::map),
        "tuple" => inner.items().iter().map(read_type).collect::<Option<_>>().map(Type::Tuple),
        "object" => {
            let attributes = inner.entries().iter().map(|(name, ty)| Some((name.clone(), read_type(ty)?)));
            attributes.collect::<Option<Vec<_>>>().map(Type::object)
        }
        _ => None,
    }
}
