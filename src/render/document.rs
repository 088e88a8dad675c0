//! JSON whose large parts are worked out as they are written, since a plan's can run to gigabytes.

use kprov_lang::Type;
use serde::Serializer;

use crate::prelude::*;

#[derive(derive_more::From)]
pub enum Document<'a> {
    #[from]
    Json(Json),
    Object(BTreeMap<String, Document<'a>>),
    List(Vec<Document<'a>>),
    Later(Box<dyn Fn() -> Document<'a> + 'a>),
    /// A value without its unknown attributes, and with a placeholder for each secret unless it is to be revealed.
    Content {
        value: Value,
        reveal: bool,
    },
    /// The value's structure, with `true` at the places that the test picks. It never enters a secret.
    Mask(Value, fn(&Value) -> bool),
    Type(Type),
}

impl<'a> Document<'a> {
    pub fn later(make: impl Fn() -> Document<'a> + 'a) -> Document<'a> {
        Document::Later(Box::new(make))
    }

    pub fn object<K: ToString>(entries: impl IntoIterator<Item = (K, Document<'a>)>) -> Document<'a> {
        Document::Object(entries.into_iter().map(|(key, entry)| (key.to_string(), entry)).collect())
    }

    /// This object with one more entry.
    pub fn with(self, key: &str, entry: impl Into<Document<'a>>) -> Document<'a> {
        let mut entries = match self {
            Document::Object(entries) => entries,
            Document::Json(Json::Object(all)) => all.into_iter().map(|(key, json)| (key, json.into())).collect(),
            _ => unreachable!("only an object has entries"),
        };
        entries.insert(key.into(), entry.into());
        Document::Object(entries)
    }

    /// On one line of standard output.
    pub fn print(&self) {
        let mut pieces = Pieces(Vec::new());
        serde_json::to_writer(&mut pieces, self).expect("every key is a string");
        say!("{}", String::from_utf8_lossy(&pieces.0));
    }
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Document::Json(json) => json.serialize(out),
            Document::Object(entries) => entries.serialize(out),
            Document::List(items) => items.serialize(out),
            Document::Later(make) => make().serialize(out),
            Document::Content { value, reveal } => content(value, *reveal, out),
            Document::Mask(value, test) => {
                let mask = |value: &Value| Document::Mask(value.clone(), *test);
                let shown = value.entries().iter().filter(|(_, entry)| verdict(entry, *test) != Some(false));
                match verdict(value, *test) {
                    Some(verdict) => out.serialize_bool(verdict),
                    None if value.has_items() => out.collect_seq(value.items().iter().map(mask)),
                    None => out.collect_map(shown.map(|(key, entry)| (key, mask(entry)))),
                }
            }
            Document::Type(ty) => type_name(ty, out),
        }
    }
}

fn content<S: Serializer>(value: &Value, reveal: bool, out: S) -> Result<S::Ok, S::Error> {
    let inner = |value: &Value| Document::Content { value: value.clone(), reveal };
    match value.kind() {
        Kind::Null(_) | Kind::Unknown(_) => out.serialize_unit(),
        _ if value.marks().sensitive && !reveal => out.serialize_str(kprov_lang::SENSITIVE),
        Kind::String(text) => out.serialize_str(text),
        Kind::Tuple(_) | Kind::List(_) | Kind::Set(_) => out.collect_seq(value.items().iter().map(inner)),
        Kind::Object(_) | Kind::Map(_) => {
            out.collect_map(value.entries().iter().filter(|(_, v)| !v.is_unknown()).map(|(k, v)| (k, inner(v))))
        }
        Kind::Bool(_) | Kind::Number(_) => value.to_json().serialize(out),
    }
}

/// What a mask has for a value, unless that is the masks of its elements.
fn verdict(value: &Value, test: fn(&Value) -> bool) -> Option<bool> {
    match value.marks().sensitive {
        _ if test(value) => Some(true),
        true => Some(!value.is_wholly_known()),
        false => (!value.has_items() && !value.has_entries()).then_some(false),
    }
}

fn type_name<S: Serializer>(ty: &Type, out: S) -> Result<S::Ok, S::Error> {
    let inner = |ty: &Type| Document::Type(ty.clone());
    match ty {
        Type::Dynamic => out.serialize_str("dynamic"),
        Type::Bool => out.serialize_str("bool"),
        Type::Number => out.serialize_str("number"),
        Type::String => out.serialize_str("string"),
        Type::List(element) => ("list", inner(element)).serialize(out),
        Type::Set(element) => ("set", inner(element)).serialize(out),
        Type::Map(element) => ("map", inner(element)).serialize(out),
        Type::Tuple(types) => ("tuple", Document::List(types.iter().map(inner).collect())).serialize(out),
        Type::Object(object) => {
            ("object", Document::object(object.attributes.iter().map(|(name, ty)| (name, inner(ty))))).serialize(out)
        }
    }
}

/// Prints what has gathered now and then. serde_json never splits a character between writes.
struct Pieces(Vec<u8>);

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() >= 64 << 10 {
            terminal::print(&String::from_utf8_lossy(&std::mem::take(&mut self.0)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
