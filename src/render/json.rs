//! State, plans and diagnostics in Terraform's JSON formats, so that policy tools can read them.

use kprov_lang::Span;
use kprov_state::InstanceKey;

use super::document::Document;
use crate::prelude::*;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn diagnostic(diagnostic: &Diagnostic) -> Json {
    let severity = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
    let detail = diagnostic.help.as_deref().unwrap_or_default();
    let mut json = json!({ "severity": severity, "summary": diagnostic.message, "detail": detail });
    if let Some(code) = diagnostic.code {
        json["code"] = code.into();
    }
    if let Some(span) = &diagnostic.span {
        let [start, end] = [span.bytes.start, span.bytes.end].map(|byte| position(span, byte));
        json["range"] = json!({ "filename": span.file.name, "start": start, "end": end });
    }
    json
}

fn position(span: &Span, byte: usize) -> Json {
    let before = span.file.text.get(..byte).unwrap_or_default();
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    json!({ "line": span.file.line_at(byte), "column": column, "byte": byte })
}

/// Each output with its type. A sensitive one has no `value` unless `reveal` is set.
pub fn outputs<'a>(outputs: &BTreeMap<Str, Value>, reveal: bool) -> Document<'a> {
    let output = |value: &Value| {
        let sensitive = value.deep_marks().sensitive;
        let json = Document::from(json!({ "sensitive": sensitive }));
        match (reveal || !sensitive) && value.is_wholly_known() {
            true => json.with("type", Document::Type(value.ty())).with("value", content(value, true)),
            false => json,
        }
    };
    Document::object(outputs.iter().map(|(name, value)| (name, output(value))))
}

pub fn content<'a>(value: &Value, reveal: bool) -> Document<'a> {
    Document::Content { value: value.clone(), reveal }
}

pub fn secrets<'a>(value: &Value) -> Document<'a> {
    Document::Mask(value.clone(), |value| value.marks().sensitive)
}

pub fn instance_key(address: &Address) -> Json {
    match &address.key {
        InstanceKey::None => Json::Null,
        InstanceKey::Index(index) => (*index).into(),
        InstanceKey::Name(name) => (**name).into(),
    }
}

/// The fields that say which object an entry is about. `provider` is a plugin's source, or else a configuration's key.
pub fn identity(key: &ObjectKey, provider: &str) -> Json {
    let address = &key.address;
    let mut json = json!({
        "address": address.to_string(),
        "mode": if address.data { "data" } else { "managed" },
        "type": address.kind,
        "name": address.name,
        "provider_name": if provider.contains('/') { Some(provider) } else { provider.split('.').next() },
    });
    if address.key != InstanceKey::None {
        json["index"] = instance_key(address);
    }
    json
}

/// The objects, nested in their modules, and the outputs.
pub fn values<'a, 'v>(
    objects: impl Iterator<Item = (&'v ObjectKey, &'v Str, &'v Value)>,
    root_outputs: &BTreeMap<Str, Value>,
    reveal: bool,
) -> Document<'a> {
    let mut root = Module::default();
    for (key, provider, value) in objects {
        let calls = key.address.module.0.iter().map(|(name, key)| format!("module.{name}{key}"));
        let module = calls.fold(&mut root, |module, call| module.children.entry(call).or_default());
        let (key, provider, value) = (key.clone(), provider.clone(), value.clone());
        module.resources.push(Document::later(move || {
            let mut json = identity(&key, &provider);
            if let Some(deposed) = &key.deposed {
                json["deposed_key"] = (**deposed).into();
            }
            Document::from(json).with("values", content(&value, reveal)).with("sensitive_values", secrets(&value))
        }));
    }
    Document::object([("outputs", outputs(root_outputs, reveal)), ("root_module", root.into_json(""))])
}

#[derive(Default)]
struct Module<'a> {
    resources: Vec<Document<'a>>,
    children: BTreeMap<String, Module<'a>>,
}

impl<'a> Module<'a> {
    fn into_json(self, address: &str) -> Document<'a> {
        let mut json = Document::object([("resources", Document::List(self.resources))]);
        let prefix = if address.is_empty() { String::new() } else { format!("{address}.") };
        if !address.is_empty() {
            json = json.with("address", json!(address));
        }
        if !self.children.is_empty() {
            let children = self.children.into_iter().map(|(call, child)| child.into_json(&format!("{prefix}{call}")));
            json = json.with("child_modules", Document::List(children.collect()));
        }
        json
    }
}

pub fn state<'a>(state: &State, reveal: bool) -> Document<'a> {
    let objects = state
        .objects
        .iter()
        .map(|(key, object)| (key, object.source.as_ref().unwrap_or(&object.provider), &object.attributes));
    Document::from(json!({ "format_version": "1.0", "kprov_version": VERSION }))
        .with("values", values(objects, &state.outputs, reveal))
}
