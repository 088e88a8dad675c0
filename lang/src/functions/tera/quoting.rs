//! Filters that quote a value for the place it is going.

use tera::{Kwargs, State, Tera, TeraResult};

pub(super) fn register(tera: &mut Tera) {
    tera.register_filter("json", json);
    tera.register_filter("shell", shell);
    tera.register_filter("systemd", systemd);
}

fn to_json(value: &tera::Value) -> TeraResult<serde_json::Value> {
    if value.is_undefined() {
        return Err(tera::Error::message("this value is not defined"));
    }
    serde_json::to_value(value).map_err(tera::Error::message)
}

/// Quotes a string, number or bool as one word, and a list as one word for each element.
fn words(value: &tera::Value, quote: impl Fn(&str) -> String) -> TeraResult<String> {
    use serde_json::Value as Json;
    let word = |item: &Json| match item {
        Json::String(text) if text.contains('\0') => Err(tera::Error::message("a NUL character can't be quoted")),
        Json::String(text) => Ok(quote(text)),
        Json::Bool(_) | Json::Number(_) => Ok(quote(&item.to_string())),
        _ => Err(tera::Error::message("only a string, a number, a bool or a list of them can be quoted")),
    };
    match to_json(value)? {
        Json::Array(items) => Ok(items.iter().map(word).collect::<TeraResult<Vec<_>>>()?.join(" ")),
        single => word(&single),
    }
}

/// The result is also YAML, for which a few more characters need escaping.
fn json(value: &tera::Value, _: Kwargs, _: &State) -> TeraResult<String> {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    let text = to_json(value)?.to_string();
    Ok(if text.bytes().all(|b| b < 0x7f) { text } else { text.chars().map(escape).collect() })
}

fn shell(value: &tera::Value, _: Kwargs, _: &State) -> TeraResult<String> {
    words(value, |text| format!("'{}'", text.replace('\'', r"'\''")))
}

/// For `ExecStart=` and its kin. Elsewhere, as in `Environment=`, systemd expands no `$`, so there
/// it takes `exec=false`.
fn systemd(value: &tera::Value, arguments: Kwargs, _: &State) -> TeraResult<String> {
    let exec = arguments.get::<bool>("exec")?.unwrap_or(true);
    words(value, |text| {
        let mut out = String::from('"');
        for c in text.chars() {
            match c {
                '"' | '\\' => out.extend(['\\', c]),
                '%' => out.push_str("%%"),
                '$' if exec => out.push_str("$$"),
                _ if c.is_ascii_control() => out.push_str(&format!("\\x{:02x}", u32::from(c))),
                _ => out.push(c),
            }
        }
        out + "\""
    })
}
