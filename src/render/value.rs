//! Values as HCL.

use crate::prelude::*;

/// `name = value` for each output.
pub fn outputs(outputs: &BTreeMap<Str, Value>) -> String {
    let text = |value: &Value| if value.deep_marks().sensitive { "<sensitive>".into() } else { hcl(value) };
    outputs.iter().map(|(name, value)| format!("{name} = {}\n", text(value))).collect()
}

pub fn hcl(value: &Value) -> String {
    printable(&value.pretty()).into()
}

/// A value on one line.
pub fn inline(value: &Value) -> String {
    printable(&value.to_string()).into()
}

pub fn key(name: &str) -> String {
    let starts = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let is_bare = starts && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { name.into() } else { inline(&name.into()) }
}
