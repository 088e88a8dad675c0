//! YAML, read as Terraform reads it.

use std::collections::HashMap;

use itertools::Itertools;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::prelude::*;
use crate::decode;
use crate::limits::VALUE_DEPTH;
use crate::value::check_value;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("yamldecode", &[Text], Nullable, yamldecode)];

/// A sequence or mapping that hasn't ended yet.
struct Open {
    anchor: usize,
    items: Vec<Value>,
}

fn yamldecode(call: &Call) -> Outcome {
    let mut anchors: HashMap<usize, Value> = HashMap::new();
    let (mut open, mut document) = (Vec::<Open>::new(), None);
    let fault = |line: usize, problem: &str| call.invalid(0, format_args!("invalid YAML on line {line}: {problem}"));
    for event in Parser::new_from_str(&decode(call.text(0)).text) {
        let (event, span) = event.map_err(|error| {
            fault(error.marker().line(), &if call.marks().sensitive { "it is malformed".into() } else { error.info() })
        })?;
        let fault = |problem: &str| -> Stop { fault(span.start.line(), problem) };
        let (anchor, value) = match &event {
            Event::DocumentStart { .. } if document.is_some() => return Err(fault("only one document is allowed")),
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (*anchor_id, scalar(value, *style, tag.as_deref()).map_err(fault)?)
            }
            Event::Alias { anchor_id, .. } => {
                (0, anchors.get(anchor_id).cloned().ok_or_else(|| fault("an alias can't be inside its own anchor"))?)
            }
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                if tag.as_ref().is_some_and(|tag| !matches!(tag.core_suffix(), Some("seq" | "map"))) {
                    return Err(fault(UNKNOWN_TAG));
                }
                if open.len() >= VALUE_DEPTH {
                    return Err(exceeded("this YAML", VALUE_DEPTH, "levels of nesting").into());
                }
                open.push(Open { anchor: *anchor_id, items: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { anchor, items }) = open.pop() else { continue };
                let is_sequence = matches!(event, Event::SequenceEnd { .. });
                // A merge copies the entries of what it names.
                let merged: usize = items.iter().map(|item| item.entries().len() * VALUE).sum();
                room_for(if is_sequence { 0 } else { merged })?;
                (anchor, check_value(if is_sequence { Value::tuple(items) } else { mapping(&items).map_err(fault)? })?)
            }
            _ => continue,
        };
        anchors.insert(anchor, value.clone());
        match open.last_mut() {
            Some(parent) => {
                parent.items.push(value);
                check_elements(parent.items.len() / 2)?;
            }
            None => document = Some(value),
        }
    }
    document.ok_or_else(|| call.invalid(0, "it holds no YAML document"))
}

const UNKNOWN_TAG: &str = "this tag is not supported";

/// From keys and values in turn. `<<` merges other mappings in, and a later key wins.
fn mapping(items: &[Value]) -> Result<Value, &'static str> {
    let mut pairs: Vec<(Str, Value)> = Vec::new();
    for [key, value] in items.as_chunks().0 {
        let key = key.convert(&Type::String).unwrap_or_else(|_| Value::null());
        match key.as_str().ok_or("a key must be a string")? {
            "<<" if value.has_entries() => pairs.extend_from_slice(value.entries()),
            "<<" => return Err("`<<` can merge only one mapping"),
            key => pairs.push((key.into(), value.clone())),
        }
    }
    Ok(Value::object(pairs))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let kind = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").ok_or(UNKNOWN_TAG)).transpose()?;
    let unquoted = matches!(style, ScalarStyle::Plain { .. });
    let unsuitable = "this value doesn't suit its tag";
    match kind.as_deref() {
        None if unquoted => plain(text),
        Some("null" | "bool" | "int" | "float") if !unquoted => Ok(Value::text(text)),
        None | Some("str") => Ok(Value::text(text)),
        Some("binary") => Ok(text.split_whitespace().collect::<String>().into()),
        Some("timestamp") => timestamp(text).ok_or(unsuitable),
        Some("null") => plain(text).ok().filter(Value::is_null).ok_or(unsuitable),
        Some("bool") => plain(text).ok().filter(|value| value.ty() == Type::Bool).ok_or(unsuitable),
        Some("int" | "float") => number(text).map(Value::from).ok_or(unsuitable),
        Some(_) => Err(UNKNOWN_TAG),
    }
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::null(),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err("only finite numbers are supported");
        }
        _ => timestamp(text).or_else(|| number(text).map(Value::from)).unwrap_or_else(|| Value::text(text)),
    })
}

fn number(text: &str) -> Option<Number> {
    let radix =
        [("0x", 16), ("0o", 8)].into_iter().find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)));
    match radix {
        Some((digits, radix)) => Number::parse(&u64::from_str_radix(digits, radix).ok()?.to_string()),
        None => Number::parse(text),
    }
}

/// A date, perhaps with a time, in RFC 3339.
fn timestamp(text: &str) -> Option<Value> {
    let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "0:0:0Z"));
    let (clock, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let padded = |text: &str, separator: &str| text.split(separator).map(|part| format!("{part:0>2}")).join(separator);
    // A space goes with no zone, and a `T` with one.
    if date.find('-') != Some(4) || text.contains(' ') != zone.is_empty() {
        return None;
    }
    let clock = padded(clock.split('.').next()?, ":");
    let zone = if zone.is_empty() { "Z" } else { zone };
    super::times::Time::parse(&format!("{}T{clock}{zone}", padded(date, "-")))?.outcome().ok()
}
