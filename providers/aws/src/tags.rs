//! Tags: the user's, the provider's defaults, and the one that names a creation.

use std::collections::BTreeMap;

use kprov_contract::Attr;
use kprov_contract::dynamic::Draft;
use kprov_lang::{Diagnostic, Type, Value};

use super::managed::block;

pub type Tags = BTreeMap<String, String>;

/// Its value is the idempotency key, so that a creation can be found after its reply is lost.
pub const CREATION: &str = "kprov:creation";

pub fn attributes() -> [Attr; 2] {
    [
        Attr::optional("tags", Type::map(Type::String), "Its tags."),
        Attr::computed("tags_all", Type::map(Type::String), "Its tags, with the provider's `default_tags`."),
    ]
}

pub fn of(map: &Value) -> Tags {
    map.entries().iter().filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.into()))).collect()
}

/// The tags that users manage, from all that AWS reports.
pub fn visible<'a>(pairs: impl IntoIterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Value {
    let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key?, value.unwrap_or_default().into())));
    Value::map(Type::String, pairs.filter(|(key, _)| *key != CREATION && !key.starts_with("aws:")))
}

pub fn plan(draft: &mut Draft) -> Result<(), Diagnostic> {
    let (defaults, own) = (block(draft.settings, "default_tags").attr("tags"), draft.get("tags"));
    if defaults.is_unknown() || own.is_unknown() {
        draft.set_unknown("tags_all");
        return Ok(());
    }
    let all = defaults.entries().iter().chain(own.entries()).filter(|(_, value)| !value.is_null());
    let all = Value::map(Type::String, all.cloned()).marked(own.marks()).marked(defaults.marks());
    if own.entries().is_empty() && draft.prior.is_some_and(|prior| prior.attr("tags").entries().is_empty()) {
        draft.keep_prior("tags");
    }
    for (key, value) in all.entries() {
        let is_free = !key.to_ascii_lowercase().starts_with("aws:") && **key != *CREATION;
        let fits =
            (1..=128).contains(&key.chars().count()) && value.as_str().is_none_or(|it| it.chars().count() <= 256);
        if !is_free || !fits {
            let help =
                format!("a key has 1 to 128 characters and is neither `aws:…` nor `{CREATION}`, and a value up to 256");
            return Err(draft.invalid("tags", format!("the tag {key:?} cannot be set")).help(help));
        }
    }
    draft.set("tags_all", all);
    Ok(())
}

/// The tags of a new object.
pub fn initial(planned: &Value, key: &str) -> Tags {
    of(planned.attr("tags_all")).into_iter().chain([(CREATION.into(), key.into())]).collect()
}

/// The tags to set and the keys to remove.
pub fn difference(current: &Value, planned: &Value) -> (Tags, Vec<String>) {
    let (old, mut new) = (of(current.attr("tags_all")), of(planned.attr("tags_all")));
    let removed = old.keys().filter(|key| !new.contains_key(*key)).cloned().collect();
    new.retain(|key, value| old.get(key) != Some(value));
    (new, removed)
}
