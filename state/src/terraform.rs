//! The outputs of another configuration's state, whether Terraform or kprov keeps it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use kprov_lang::{Decoded, Diagnostic, Str, Value, decode};

use crate::{Condition, Keys, Location, Store};

/// What only a writer needs, and kprov's own backends don't take.
const FOR_WRITERS: [&str; 4] = ["acl", "dynamodb_table", "dynamodb_endpoint", "use_lockfile"];
/// Checks that kprov never makes.
const SKIPS: &str = "skip_";

pub fn damaged(what: &str) -> Diagnostic {
    Diagnostic::error(format!("this is not a Terraform state: {what}"))
        .help("give it the output of `terraform state pull` or `tofu state pull`")
}

/// A state in version 4 of Terraform's format, as plain JSON.
pub fn parse(bytes: &[u8]) -> Result<Value, Diagnostic> {
    let Decoded { text, damaged: false } = decode(bytes) else { return Err(damaged("it is not UTF-8")) };
    let json = Value::from_json_str(&text).map_err(|e| damaged(&e.to_string()))?;
    match json.attr("version").as_i64() {
        _ if json.get("encrypted_data").is_some() => Err(damaged("it is encrypted")),
        Some(4) if json.attr("resources").has_items() => Ok(json),
        Some(1..=3) if json.get("modules").is_some() => {
            let error = Diagnostic::error("this state is from a Terraform older than 0.12");
            Err(error.help("apply it once with a later Terraform or OpenTofu, which upgrades it"))
        }
        _ => Err(damaged("it is not version 4 of the format")),
    }
}

pub fn outputs(state: &Value) -> Result<BTreeMap<Str, Value>, Diagnostic> {
    let read = |(name, output): &(Str, Value)| {
        let value = output.untagged().ok_or_else(|| damaged(&format!("the output `{name}` doesn't fit its type")))?;
        Ok((name.clone(), if output.attr("sensitive").as_bool() == Some(true) { value.sensitive() } else { value }))
    };
    state.attr("outputs").entries().iter().map(read).collect()
}

/// Each of kprov's own files names its format.
fn is_terraforms(bytes: &[u8]) -> bool {
    let json = serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(&decode(bytes).text);
    json.is_ok_and(|json| !json.contains_key("format") && json.contains_key("serial"))
}

/// It takes no lock and writes nothing. Where both tools have a state, as after a migration, kprov's counts.
pub fn remote_outputs(dir: &Path, mut location: Location) -> Result<BTreeMap<Str, Value>> {
    location.arguments.retain(|name, _| !FOR_WRITERS.contains(&name.as_str()) && !name.starts_with(SKIPS));
    if let Some(address) = location.arguments.get("address").cloned() {
        for name in ["lock_address", "unlock_address"] {
            location.arguments.insert(name.into(), address.clone());
        }
    }
    let own = Store::unlocked(dir, &location, Keys::from_environment()?, Condition::Whole).map(Store::into_state);
    if let Some(state) = own.as_ref().ok().filter(|state| !state.lineage.is_empty()) {
        return Ok(state.outputs.clone());
    }
    match location.backend(dir)?.0.terraforms_state()?.filter(|bytes| is_terraforms(bytes)) {
        Some(bytes) if own.is_ok() || !location.keeps_tools_apart() => Ok(outputs(&parse(&bytes)?)?),
        _ => {
            own?;
            let error = Diagnostic::error(format!("there is no state at {}", location.describe(dir)?));
            bail!(error.help("check `config` and `workspace`, or apply that configuration first"))
        }
    }
}

impl Location {
    /// Whether the same arguments give Terraform and kprov a place each.
    fn keeps_tools_apart(&self) -> bool {
        self.kind == "pg"
            || (self.kind == "local" && (self.workspace.is_some() || !self.arguments.contains_key("path")))
    }
}
