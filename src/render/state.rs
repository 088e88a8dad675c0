//! State, for a person to read.

use kprov_contract::secrecy::SecretNames;
use kprov_state::Object;

use super::{block_header, value};
use crate::prelude::*;

pub fn text(state: &State, names: &SecretNames) -> String {
    let mut parts: Vec<_> = state.objects.iter().map(|(key, stored)| object(key, stored, names)).collect();
    let unfinished = |address| format!("# {address}: its creation was started and not finished\n");
    parts.extend(state.intents.keys().map(unfinished));
    if !state.outputs.is_empty() {
        parts.push(format!("Outputs:\n\n{}", value::outputs(&state.outputs)));
    }
    if parts.is_empty() { "The state is empty.\n".into() } else { parts.join("\n") }
}

fn object(key: &ObjectKey, object: &Object, names: &SecretNames) -> String {
    let tainted = if object.tainted { " (tainted)" } else { "" };
    let mut pending: String = object.pending.iter().map(|why| format!("# (pending: {})\n", one_line(why))).collect();
    names.hide(&mut pending);
    let set = object.attributes.entries().iter().filter(|(_, value)| !value.is_null());
    let text = |value: &Value| value::hcl(&value.clone().marked(object.attributes.marks())).replace('\n', "\n  ");
    let body: String = set.map(|(name, value)| format!("  {name} = {}\n", text(value))).collect();
    format!("# {key}:{tainted}\n{pending}{} {{\n{body}}}\n", block_header(&key.address))
}
