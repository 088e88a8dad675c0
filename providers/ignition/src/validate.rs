//! Checks a config against the table of fields, and each object against its rule.

use std::collections::HashMap;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::Value as Json;

use super::report::{Dialect, Report};
use super::spec::{CONFIG, NEWEST, Record, Shape};

/// A valid Ignition config.
#[derive(Debug)]
pub struct Config {
    pub json: Json,
    /// The `N` of its spec version `3.N.0`.
    pub spec: u8,
    /// Likely mistakes, such as keys that Ignition would ignore.
    pub warnings: Vec<String>,
}

/// Parses Ignition JSON, and fails where Ignition would refuse it.
pub fn validate(text: &str) -> Result<Config> {
    let json: Json = serde_json::from_str(text).map_err(|error| {
        let hint = if text.contains("variant:") { "; translate Butane with the data source `ct_config`" } else { "" };
        anyhow!("not JSON: {error}{hint}")
    })?;
    let version = json["ignition"]["version"].as_str();
    let spec = (0..=NEWEST).find(|minor| version == Some(&format!("3.{minor}.0")));
    let spec = spec.with_context(|| format!("ignition.version must be one of 3.0.0 to 3.{NEWEST}.0"))?;
    let warnings = check(&json, spec, Dialect::Ignition)?;
    Ok(Config { json, spec, warnings })
}

/// Returns the warnings. Messages spell fields as `dialect` does.
pub(super) fn check(json: &Json, spec: u8, dialect: Dialect) -> Result<Vec<String>> {
    let mut report = Report { spec, dialect, place: Vec::new(), errors: Vec::new(), warnings: Vec::new() };
    report.object(json, CONFIG);
    ensure!(report.errors.is_empty(), "{}", report.errors.join("; "));
    Ok(report.warnings)
}

impl Report {
    fn object(&mut self, json: &Json, record: &Record) {
        for (name, value) in json.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            match record.field(name).filter(|field| !field.sugar) {
                Some(field) if field.since <= self.spec => self.value(name, value, field.shape),
                Some(field) => self.warn(name, &format!("is ignored before spec 3.{}.0", field.since)),
                None => self.warn(name, "is not an Ignition field, and is ignored"),
            }
        }
        for field in record.fields.iter().filter(|field| field.required) {
            self.require(!json[field.name].is_null() && json[field.name] != "", field.name, "is required");
        }
        self.duplicates(json, record);
        (record.rule)(json, self);
    }

    fn value(&mut self, name: &str, value: &Json, shape: Shape) {
        match (shape, value) {
            (Shape::Bool, _) => self.require(value.is_boolean(), name, "must be true or false"),
            (Shape::Integer, _) => self.require(value.is_i64(), name, "must be a whole number"),
            (Shape::Text, _) => self.require(value.is_string(), name, "must be a string"),
            (Shape::Object(record), Json::Object(_)) => {
                self.place.push(name.to_owned());
                self.object(value, record);
                self.place.pop();
            }
            (Shape::Object(_), _) => self.error(name, "must be an object"),
            (_, Json::Array(items)) => {
                let element = if let Shape::List(record) = shape { Shape::Object(record) } else { Shape::Text };
                for (index, item) in items.iter().enumerate() {
                    self.value(&format!("{name}[{index}]"), item, element);
                }
            }
            _ => self.error(name, "must be a list"),
        }
    }

    fn duplicates(&mut self, json: &Json, record: &Record) {
        let mut seen = HashMap::new();
        for field in record.fields {
            let scope = if record.rivals.contains(&field.name) { "" } else { field.name };
            for (index, entry) in json[field.name].as_array().into_iter().flatten().enumerate() {
                let Some(identity) = field.shape.identity(entry) else { continue };
                let here = format!("{}[{index}]", field.name);
                if let Some(first) = seen.insert((scope, identity), here.clone()) {
                    self.error(&here, &format!("repeats {}", self.path(&first)));
                }
            }
        }
    }
}
