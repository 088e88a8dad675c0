//! Reads Butane's YAML into Ignition's JSON.

use std::cell::{Cell, RefCell};
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use kprov_lang::suggest;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value as Json, json};

use super::report::snake_case;
use super::spec::{CONFIG, PORTABLE_SPEC, Shape};
use super::validate::Config;
use super::{boot, sugar};

/// Each variant and version of Butane, with the Ignition spec whose fields it has.
const VERSIONS: [(&str, &str, u8); 10] = [
    ("flatcar", "1.0.0", 3),
    ("flatcar", "1.1.0", 4),
    ("fcos", "1.0.0", 0),
    ("fcos", "1.1.0", 1),
    ("fcos", "1.2.0", 2),
    ("fcos", "1.3.0", 2),
    ("fcos", "1.4.0", 3),
    ("fcos", "1.5.0", 4),
    ("fcos", "1.6.0", 5),
    ("fcos", "1.7.0", 6),
];

/// Translates one document. It is not yet validated, since a snippet may complete it.
pub fn translate(text: &str, files: &sugar::Files) -> Result<Config> {
    let notes = Notes::default();
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let root = Reader { shape: Shape::Object(CONFIG), path: String::new(), notes: &notes };
    let read = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| root.deserialize(yaml));
    let mut json = read.map_err(|error| {
        let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
        match (notes.failure.take(), error.without_snippet()) {
            (Some(failure), _) => anyhow!("{line}{failure}"),
            (None, serde_saphyr::Error::MultipleDocuments { .. }) => {
                anyhow!("{line}a Butane config is one YAML document; remove the `---`, or put the rest in `snippets`")
            }
            (None, _) => anyhow!("{line}not valid YAML: {error}"),
        }
    })?;

    let mut take = |key| json.as_object_mut().and_then(|root| root.remove(key)).unwrap_or_default();
    let (variant, version) = (take("variant"), take("version"));
    let versions: Vec<_> = VERSIONS.iter().filter(|(name, ..)| variant == *name).collect();
    ensure!(!versions.is_empty(), "a Butane config starts with `variant: flatcar` or `variant: fcos`, and a `version`");
    let Some((.., available)) = versions.iter().copied().find(|(_, number, _)| version == *number) else {
        bail!("`version` must be one of {}", versions.iter().map(|v| v.1).collect::<Vec<_>>().join(", "));
    };
    let (newest, by) = notes.newest.take();
    if newest > *available {
        let mut enough = versions.into_iter().chain(&VERSIONS).filter(|(.., spec)| *spec >= newest);
        let (name, number, _) = enough.next().expect("every field is in some version");
        bail!("{by} needs a later `version`, such as {name} {number}");
    }
    let mut warnings = notes.warnings.take();
    if !json["ignition"]["version"].is_null() {
        warnings.push("ignition.version is not a Butane field; the spec follows from the fields in use".into());
    }
    let clevis = |luks: &Json| !luks["clevis"].is_null();
    if variant == "flatcar" && json["storage"]["luks"].as_array().is_some_and(|all| all.iter().any(clevis)) {
        bail!("storage.luks: the flatcar variant has no `clevis` before version 1.2.0");
    }
    if variant == "flatcar" && boot::SECTIONS.iter().any(|section| !json[section].is_null()) {
        bail!("only the fcos variant has `boot_device` and `grub`; describe disks and files under `storage`");
    }
    boot::expand(&mut json, &mut warnings)?;
    sugar::expand(&mut json, files)?;
    Ok(Config { json, spec: notes.spec.get().max(PORTABLE_SPEC), warnings })
}

#[derive(Default)]
struct Notes {
    warnings: RefCell<Vec<String>>,
    /// The spec that the result needs.
    spec: Cell<u8>,
    /// The newest field, after the spec of the Butane version that brought it.
    newest: RefCell<(u8, String)>,
    /// Why reading stopped, in words that quote no value. Syntax errors leave it unset.
    failure: Cell<Option<String>>,
}

/// Reads a value of a known shape, so that `inline: 1.10` stays text and `mode: 0644` is octal.
struct Reader<'a> {
    shape: Shape,
    path: String,
    notes: &'a Notes,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Json, D::Error> {
        let (expected, read) = match self.shape {
            Shape::Bool => ("true or false", Option::<bool>::deserialize(yaml).map(Json::from)),
            Shape::Integer => ("a whole number", Option::<i64>::deserialize(yaml).map(Json::from)),
            Shape::Text => ("a string", Option::<String>::deserialize(yaml).map(Json::from)),
            Shape::Object(_) | Shape::List(_) | Shape::Texts | Shape::TextSet => return yaml.deserialize_option(&self),
        };
        // The innermost failure is the one to report.
        let why = || self.notes.failure.take().unwrap_or_else(|| format!("{} must be {expected}", self.path));
        read.inspect_err(|_| self.notes.failure.set(Some(why())))
    }
}

impl<'de> Visitor<'de> for &Reader<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a {} at {}", if matches!(self.shape, Shape::Object(_)) { "mapping" } else { "list" }, self.path)
    }

    fn visit_none<E: Error>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, yaml: D) -> Result<Json, D::Error> {
        if matches!(self.shape, Shape::Object(_)) { yaml.deserialize_map(self) } else { yaml.deserialize_seq(self) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let shape = if let Shape::List(record) = self.shape { Shape::Object(record) } else { Shape::Text };
        let reader = |index| Reader { shape, path: format!("{}[{index}]", self.path), notes: self.notes };
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(reader(items.len()))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let Shape::Object(record) = self.shape else { return Err(A::Error::custom("expected a list")) };
        let names: Vec<_> = record.fields.iter().map(|field| snake_case(field.name)).collect();
        let mut object = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let path = if self.path.is_empty() { key.clone() } else { format!("{}.{key}", self.path) };
            let Some((field, _)) = record.fields.iter().zip(&names).find(|(_, name)| **name == key) else {
                map.next_value::<IgnoredAny>()?;
                let near = suggest(&key, names.iter().map(String::as_str));
                let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
                self.notes.warnings.borrow_mut().push(format!("{path} is not a Butane field{hint}"));
                continue;
            };
            let value = map.next_value_seed(Reader { shape: field.shape, path: path.clone(), notes: self.notes })?;
            if value.is_null() || value == json!([]) || value == json!({}) {
                continue;
            }
            let is_arn = field.name == "source" && value.as_str().is_some_and(|url| url.starts_with("arn:"));
            let since = if is_arn { 4 } else { field.since };
            // A tree's options become fields that every spec has.
            if !self.path.starts_with("storage.trees") {
                self.notes.spec.set(self.notes.spec.get().max(since));
            }
            if since > self.notes.newest.borrow().0 {
                self.notes.newest.replace((since, path));
            }
            object.insert(field.name.to_owned(), value);
        }
        Ok(object.into())
    }
}
