//! Record sets as Route53 lists and takes them.

use aws_sdk_route53::types::{AliasTarget, ResourceRecord, ResourceRecordSet};
use kprov_contract::prelude::*;
use kprov_kit::dns::data::{self, SetKey};

/// The values are as Route53 has them, TXT with its quotes.
#[derive(Clone, Debug, PartialEq)]
pub enum Set {
    Values { ttl: i64, values: BTreeSet<String> },
    Alias { name: String, zone: String, evaluate_health: bool },
}

pub type Listing = BTreeMap<SetKey, Set>;

impl Set {
    pub fn values(&self) -> impl Iterator<Item = &String> {
        let values = if let Set::Values { values, .. } = self { Some(values) } else { None };
        values.into_iter().flatten()
    }

    pub fn request(&self, key: &SetKey) -> Result<ResourceRecordSet> {
        let set = ResourceRecordSet::builder().name(&key.name).r#type(key.kind.as_str().into());
        let set = match self {
            Set::Values { ttl, values } => {
                let records = values.iter().map(|value| ResourceRecord::builder().value(value).build());
                set.ttl(*ttl).set_resource_records(Some(records.collect::<Result<_, _>>()?))
            }
            Set::Alias { name, zone, evaluate_health } => {
                let target = AliasTarget::builder().dns_name(name).hosted_zone_id(zone);
                set.alias_target(target.evaluate_target_health(*evaluate_health).build()?)
            }
        };
        Ok(set.build()?)
    }

    /// Whether the two mean the same, however they are spelt.
    pub fn means(&self, other: &Set, kind: &str) -> bool {
        let canonical = |set: &Set| match set {
            Set::Values { ttl, values } => {
                Set::Values { ttl: *ttl, values: values.iter().map(|value| canonical(kind, value)).collect() }
            }
            Set::Alias { name, zone, evaluate_health } => {
                Set::Alias { name: whole(name), zone: zone.clone(), evaluate_health: *evaluate_health }
            }
        };
        canonical(self) == canonical(other)
    }
}

pub fn canonical(kind: &str, value: &str) -> String {
    match kind {
        "A" | "AAAA" | "CNAME" | "PTR" | "SRV" => data::value(kind, value).unwrap_or_else(|_| value.into()),
        "MX" | "NS" => whole(value),
        _ => value.into(),
    }
}

/// A name in lower case, with a final dot, and with the star that Route53 lists as an octal escape.
pub fn whole(name: &str) -> String {
    format!("{}.", data::fold(name).replace("\\052", "*"))
}

pub fn key(fqdn: &str, kind: &str) -> SetKey {
    SetKey { name: whole(fqdn), kind: kind.into() }
}

pub fn zone_id(text: &str) -> &str {
    text.trim_start_matches("/hostedzone/")
}
