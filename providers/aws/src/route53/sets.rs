//! Record sets as Route53 lists and takes them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use aws_sdk_route53::types::{AliasTarget, ResourceRecord, ResourceRecordSet};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::{self, SetKey};
use kprov_lang::Value;

use crate::api::{Api, Fault, unless};

pub const TYPES: &[&str] = &["A", "AAAA", "CAA", "CNAME", "MX", "NS", "PTR", "SRV", "TXT"];

#[derive(Clone, Debug, PartialEq)]
pub enum Set {
    /// The values are as Route53 has them, TXT with its quotes.
    Values {
        ttl: i64,
        values: BTreeSet<String>,
    },
    Alias {
        name: String,
        zone: String,
        evaluate_health: bool,
    },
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
                let records: Result<_, _> =
                    values.iter().map(|value| ResourceRecord::builder().value(value).build()).collect();
                set.ttl(*ttl).set_resource_records(Some(records?))
            }
            Set::Alias { name, zone, evaluate_health } => set.alias_target(
                AliasTarget::builder()
                    .dns_name(name)
                    .hosted_zone_id(zone)
                    .evaluate_target_health(*evaluate_health)
                    .build()?,
            ),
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
    format!("{}.", kprov_kit::dns::data::fold(name).replace("\\052", "*"))
}

/// The set of an object whose `fqdn` is known.
pub fn key(object: &Value) -> SetKey {
    SetKey { name: whole(object.text("fqdn")), kind: object.text("type").into() }
}

pub fn zone_id(text: &str) -> &str {
    text.trim_start_matches("/hostedzone/")
}

/// The name of a record in its zone.
pub async fn fqdn(api: Api<'_>, record: &Value) -> Result<String> {
    name_in(record, &api.writers.zone_name(api, zone_id(record.text("zone_id"))).await?)
}

/// As in Terraform, a final dot doesn't make the name of a whole set absolute: `www.` is `www`. It does for one value.
pub fn name_in(record: &Value, zone: &str) -> Result<String> {
    let name = record.text("name").replace("\\052", "*");
    let name = name.strip_suffix('.').filter(|_| record.get("value").is_none()).unwrap_or(&name);
    Ok(data::name_in(name, zone)?.trim_end_matches('.').into())
}

/// Every set that has no routing policy.
pub async fn list(api: Api<'_>, zone: &str) -> Result<Listing> {
    let (mut listing, mut request) = (Listing::new(), api.route53.list_resource_record_sets().hosted_zone_id(zone));
    loop {
        let page = call!(api, request.clone())?;
        for set in page.resource_record_sets().iter().filter(|set| set.set_identifier().is_none()) {
            let values = || set.resource_records().iter().map(|record| record.value().into()).collect();
            let listed = match set.alias_target() {
                Some(to) => Set::Alias {
                    name: to.dns_name().into(),
                    zone: to.hosted_zone_id().into(),
                    evaluate_health: to.evaluate_target_health(),
                },
                None => Set::Values { ttl: set.ttl().unwrap_or_default(), values: values() },
            };
            listing.insert(SetKey { name: whole(set.name()), kind: set.r#type().as_str().into() }, listed);
        }
        if !page.is_truncated() {
            return Ok(listing);
        }
        request = (request.set_start_record_name(page.next_record_name))
            .set_start_record_type(page.next_record_type)
            .set_start_record_identifier(page.next_record_identifier);
    }
}

/// Each object, with its `fqdn` filled in, and its set, from one listing of each zone.
pub async fn find(api: Api<'_>, objects: &[&Value]) -> Result<Vec<(Value, Option<Set>)>> {
    let mut zones = HashMap::new();
    for zone in objects.iter().map(|object| zone_id(object.text("zone_id"))).collect::<BTreeSet<_>>() {
        zones.insert(zone, unless(list(api, zone).await, Fault::is_not_found)?.unwrap_or_default());
    }
    let mut found = Vec::new();
    for object in objects {
        let named = if object.text("fqdn").is_empty() {
            object.with("fqdn", fqdn(api, object).await?)
        } else {
            (*object).clone()
        };
        let set = zones[zone_id(object.text("zone_id"))].get(&key(&named)).cloned();
        found.push((named, set));
    }
    Ok(found)
}
