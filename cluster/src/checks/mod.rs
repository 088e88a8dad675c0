//! The checks that look across planned resources, whichever providers they belong to.

mod addresses;
mod certificates;
mod constraints;
mod discovery;
mod lifetimes;
mod material;
mod ranges;
mod topology;
mod user_data;

use kprov_contract::{Look, Registry};
use kprov_kit::unit_file::Flags;
use kprov_lang::Value;

pub fn register(registry: &mut Registry) {
    registry.checks = vec![
        topology::member_counts,
        topology::version_skew,
        addresses::duplicates,
        addresses::bare_names,
        ranges::check,
        certificates::check,
        constraints::check,
        lifetimes::check,
        discovery::check,
        user_data::check,
    ];
}

/// The flags of the `host_service` that a rule is about. A secret unit has none, since they would show in messages.
fn flags(look: &Look) -> Flags {
    Flags::of(public(&look.get("unit")).unwrap_or_default())
}

/// The text of a value, if a message may quote it.
fn public(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| !value.marks().sensitive)
}

/// The host of a URL, in lower case and without brackets or a final dot.
fn host_of(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    Some(url.host_str()?.trim_matches(['[', ']', '.']).to_owned())
}
