//! Values as a person would write them in a configuration.

use kprov_lang::quote;

use crate::prelude::*;
use serde_json::Value as Json;

/// An object that is longer than this gets a line for each entry.
const ONE_LINE: usize = 90;

pub fn key(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare && !["for", "null", "true", "false"].contains(&name) { name.to_owned() } else { quote(name) }
}

pub fn value(json: &Json) -> String {
    match json {
        Json::String(text) => quote(text),
        Json::Array(items) => format!("[{}]", items.iter().map(value).join(", ")),
        Json::Object(fields) => object(fields.iter().map(|(name, it)| entry(name, &value(it)))),
        other => other.to_string(),
    }
}

pub fn entry(name: &str, expression: &str) -> String {
    format!("{} = {expression}", key(name))
}

pub fn object(entries: impl IntoIterator<Item = String>) -> String {
    let entries = Vec::from_iter(entries);
    match entries.join(", ") {
        line if line.is_empty() => "{}".to_owned(),
        line if line.len() <= ONE_LINE && !line.contains('\n') => format!("{{ {line} }}"),
        _ => lines(entries),
    }
}

pub fn lines(entries: impl IntoIterator<Item = String>) -> String {
    format!("{{\n{}\n}}", entries.into_iter().join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn text_stays_text() {
        let odd = json!({ "for": ["${x} %{ if } \"\\\n"], "null": null, "1a.b": { "": 1.5 }, "a-b": true });
        let written = kprov_lang::parse_expression("test", &super::value(&odd)).unwrap();
        assert_eq!(written.constant().unwrap().to_json(), odd);
    }
}
