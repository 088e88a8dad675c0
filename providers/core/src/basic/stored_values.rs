//! `stored_values`: what a module's own resources were last applied with.

use kprov_contract::prelude::*;
use kprov_kit::unit_file::Flags;
use kprov_state::{Address, InstanceKey};
use regex::Regex;

use super::provider::Basic;

/// An attribute of a resource's instances, as state has it before the plan.
#[derive(Schema)]
#[schema(data = "stored_values")]
pub struct StoredValues {
    /// A resource of this module, as `TYPE.NAME`, or of one that it calls, as `module.NAME.TYPE.NAME`.
    resource: String,
    /// One of its attributes. A value that is no string comes as JSON.
    attribute: String,
    /// A regular expression whose first group is the part to give.
    pattern: Option<String>,
    /// Where the attribute is a systemd unit, the flags to give.
    flag_names: Option<Vec<String>>,
    /// By instance key, or under `""`. Null and unmatched ones are left out.
    values: Computed<Marked<Texts>>,
    /// With `flag_names`, each different set of them, in place of `values`.
    flags: Computed<Marked<Vec<Texts>>>,
}

type Texts = BTreeMap<String, Str>;

impl DataSource<StoredValues> for Basic {
    const READS_ONLY_STATE: bool = true;

    async fn read(&self, ctx: &Context, mut config: StoredValues) -> Result<StoredValues> {
        let block = config.resource.parse::<Address>().ok();
        let block = block.filter(|block| !block.data && block.key == InstanceKey::None);
        let block = block.context("write `resource` as TYPE.NAME or module.NAME.TYPE.NAME")?;
        let pattern = config.pattern.as_deref().map(Regex::new).transpose().context("invalid `pattern`")?;
        let (mut values, mut flags, mut sensitive) = (Texts::new(), Vec::new(), false);
        let mut seen = HashSet::new();
        for (address, object) in ctx.stored_beside(block) {
            let Some(value) = object.get(&config.attribute).filter(|value| !value.is_null()) else { continue };
            sensitive |= value.deep_marks().sensitive;
            let text = value.as_str().map_or_else(|| value.to_json().to_string(), str::to_owned);
            if let Some(names) = &config.flag_names {
                flags.extend(chosen_flags(&text, names).filter(|set| seen.insert(set.clone())));
                continue;
            }
            let part = pattern.as_ref().map_or(Some(&*text), |pattern| Some(pattern.captures(&text)?.get(1)?.as_str()));
            let key = match &address.key {
                InstanceKey::None => String::new(),
                InstanceKey::Index(index) => index.to_string(),
                InstanceKey::Name(name) => name.to_string(),
            };
            values.extend(part.map(|part| (key, part.into())));
        }
        config.values.set(Marked { value: values, sensitive });
        config.flags.set(Marked { value: flags, sensitive });
        Ok(config)
    }
}

/// A unit without flags was lost from its host, and says nothing. Kubernetes takes `_` in a name for `-`.
fn chosen_flags(unit: &str, names: &[String]) -> Option<Texts> {
    let flags = Flags::of(unit);
    flags.all().next()?;
    let last = |wanted: &str| flags.all().filter(|(name, _)| name.replace('_', "-") == wanted).last();
    Some(names.iter().filter_map(|name| Some((name.clone(), last(name)?.1.into()))).collect())
}
