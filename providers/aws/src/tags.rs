//! Tags: the user's, the provider's defaults, and the one that names a creation.

use kprov_contract::prelude::*;
use kprov_lang::Type;

use crate::api::Api;
use crate::fields::seen;
use crate::settings::{DefaultTags, Settings};

pub type Tags = BTreeMap<String, String>;

/// Its value is the idempotency key, so that a creation can be found after its reply is lost.
pub const CREATION: &str = "kprov:creation";

#[derive(Schema)]
pub struct Tagged {
    /// Its tags.
    pub tags: Option<Tags>,
    /// Its tags, with the provider's `default_tags`.
    pub tags_all: Computed<Tags>,
    /// Its ID, as `import` takes it.
    pub id: Computed<String>,
}

impl Tagged {
    /// That of an object, with the tags that users manage among all that AWS reports.
    pub(crate) fn found<'a>(
        known: Partial<impl Includes<Tagged>>,
        pairs: impl IntoIterator<Item = (Option<&'a str>, Option<&'a str>)>,
    ) -> Tagged {
        let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key?.into(), value.unwrap_or_default().into())));
        let visible = pairs.filter(|(key, _): &(String, _)| key != CREATION && !key.starts_with("aws:"));
        let tags_all = Computed::Known(visible.collect());
        Tagged { tags: known.known(Tagged::TAGS), tags_all, id: seen(known.known(Tagged::ID)) }
    }

    /// The tags of a new object.
    pub(crate) fn initial(&self, api: Api) -> Tags {
        let planned = self.tags_all.known().cloned().into_iter().flatten();
        planned.chain([(CREATION.into(), api.ctx.key().into())]).collect()
    }
}

pub fn is_tagged(object: &Value) -> bool {
    object.get(Tagged::TAGS_ALL.name).is_some()
}

pub fn plan(draft: &mut Draft<Tagged>) -> Result<(), Diagnostic> {
    let (block, none) = (Partial::<Settings>::of(draft.settings).items(Settings::DEFAULT_TAGS).pop(), Value::null());
    let (defaults, own) = (block.map_or(&none, |block| block.value(DefaultTags::TAGS)), draft.value(Tagged::TAGS));
    if defaults.is_unknown() || own.is_unknown() {
        draft.set_unknown(Tagged::TAGS_ALL);
        return Ok(());
    }
    let all = defaults.entries().iter().chain(own.entries()).filter(|(_, value)| !value.is_null());
    let all = Value::map(Type::String, all.cloned()).marked(own.marks()).marked(defaults.marks());
    if own.entries().is_empty() && draft.prior().is_some_and(|prior| prior.value(Tagged::TAGS).entries().is_empty()) {
        draft.keep_prior(Tagged::TAGS);
    }
    for (key, value) in all.entries() {
        let is_free = !key.to_ascii_lowercase().starts_with("aws:") && **key != *CREATION;
        let fits =
            (1..=128).contains(&key.chars().count()) && value.as_str().is_none_or(|it| it.chars().count() <= 256);
        if !is_free || !fits {
            let help =
                format!("a key has 1 to 128 characters and is neither `aws:…` nor `{CREATION}`, and a value up to 256");
            return Err(draft.invalid(Tagged::TAGS, format!("the tag {key:?} cannot be set")).help(help));
        }
    }
    draft.set_value(Tagged::TAGS_ALL, all);
    Ok(())
}

/// The tags to set and the keys to remove. A kind that takes no tags has neither.
pub fn difference(current: &Value, planned: &Value) -> Result<(Tags, Vec<String>)> {
    let (old, mut new): (Tags, Tags) = (Tagged::TAGS_ALL.read(current)?, Tagged::TAGS_ALL.read(planned)?);
    let removed = old.keys().filter(|key| !new.contains_key(*key)).cloned().collect();
    new.retain(|key, value| old.get(key) != Some(value));
    Ok((new, removed))
}
