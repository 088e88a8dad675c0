//! Reading and filling in the attributes of objects.

use std::ops::RangeInclusive;

use kprov_contract::dynamic::Draft;
use kprov_lang::{Diagnostic, Str, Value};

/// Typed attributes. One that is null or unknown reads as empty, zero or false.
pub trait Attrs {
    fn text(&self, name: &str) -> &str;
    fn texts(&self, name: &str) -> impl Iterator<Item = &str>;
    fn int(&self, name: &str) -> i64;
    fn flag(&self, name: &str) -> bool;
    /// This object with several attributes set.
    #[must_use]
    fn with_all(&self, pairs: impl IntoIterator<Item = (&'static str, Value)>) -> Value;
}

impl Attrs for Value {
    fn text(&self, name: &str) -> &str {
        self.attr(name).as_str().unwrap_or_default()
    }

    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.attr(name).items().iter().filter_map(Value::as_str)
    }

    fn int(&self, name: &str) -> i64 {
        self.attr(name).as_i64().unwrap_or_default()
    }

    fn flag(&self, name: &str) -> bool {
        self.attr(name).as_bool().unwrap_or_default()
    }

    fn with_all(&self, pairs: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
        let added = pairs.into_iter().map(|(name, value)| (Str::from(name), value));
        Value::object(self.entries().iter().cloned().chain(added)).marked(self.marks())
    }
}

/// A whole-number argument, if it is set and known.
pub fn whole_number(draft: &Draft, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Diagnostic> {
    let value = draft.get(name);
    match value.as_i64() {
        Some(number) if range.contains(&number) => Ok(Some(number)),
        _ if value.is_null() || value.is_unknown() => Ok(None),
        _ => {
            let (least, most) = range.into_inner();
            Err(draft.invalid(name, format!("`{name}` must be a whole number from {least} to {most}, not {value}")))
        }
    }
}

/// Requires that one of the arguments is set, and no more.
pub fn exactly_one(draft: &Draft, names: &[&str]) -> Result<(), Diagnostic> {
    let unknown = names.iter().filter(|name| draft.get(name).is_unknown()).count();
    let set: Vec<_> = names.iter().filter(|name| !draft.get(name).is_null() && !draft.get(name).is_unknown()).collect();
    if set.len() == 1 || (set.is_empty() && unknown > 0) {
        return Ok(());
    }
    let at = set.last().map_or(names[0], |name| name);
    Err(draft.invalid(at, format!("set exactly one of `{}`", names.join("`, `"))))
}
