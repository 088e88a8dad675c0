//! EC2's objects, and the ways of finding and tagging that they share.

/// For each object, the item with its ID, for a type with `describe`.
macro_rules! described {
    ($api:ident, $objects:ident, $filter:literal, $id:ident) => {{
        let mut listed = Vec::new();
        for filter in $crate::ec2::by($filter, $objects.iter().map(|object| object.text("id"))) {
            listed.extend(Self::describe($api, filter).await?);
        }
        let by_id: std::collections::HashMap<_, _> = listed.iter().map(|item| (item.$id(), item)).collect();
        $objects
            .iter()
            .map(|object| by_id.get(&Some(object.text("id"))).map(|item| (*item).clone()))
            .collect::<Vec<_>>()
    }};
}

/// The IDs of what the creation with a key has made, for a type with `describe`.
macro_rules! created {
    ($api:ident, $key:ident, $id:ident) => {{
        let filter = $crate::ec2::filter(&format!("tag:{}", $crate::tags::CREATION), [$key]);
        Ok(Self::describe($api, filter).await?.iter().filter_map(|item| item.$id().map(String::from)).collect())
    }};
}

mod eip;
mod instance;
mod internet_gateway;
mod key_pair;
mod lookups;
mod nat_gateway;
mod permission;
mod route;
mod route_table;
mod rule;
mod security_group;
mod subnet;
mod vpc;

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use kprov_contract::dynamic::Draft;
use kprov_lang::{Diagnostic, Value};

use super::api::Api;
use super::managed::Kind;
use super::tags::{self, Tags};
pub use instance::launches;
pub use lookups::{Ami, Zones};

/// The most values that one filter takes.
const FILTER_VALUES: usize = 200;

pub fn kinds() -> Vec<Box<dyn Kind>> {
    vec![
        Box::new(vpc::Vpc),
        Box::new(subnet::Subnet),
        Box::new(internet_gateway::InternetGateway),
        Box::new(eip::Eip),
        Box::new(nat_gateway::NatGateway),
        Box::new(route_table::RouteTable),
        Box::new(route_table::Association),
        Box::new(route::Route),
        Box::new(security_group::SecurityGroup),
        Box::new(rule::Rules::Classic),
        Box::new(rule::Rules::Ingress),
        Box::new(rule::Rules::Egress),
        Box::new(key_pair::KeyPair),
        Box::new(instance::Instance),
    ]
}

fn filter<'a>(name: &str, values: impl IntoIterator<Item = &'a str>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(String::from).collect())).build()
}

/// Filters that together cover the values. Unlike a list of IDs, a filter doesn't fail on a missing one.
fn by<'a>(name: &str, values: impl Iterator<Item = &'a str>) -> Vec<Filter> {
    let values: Vec<_> =
        values.filter(|value| !value.is_empty()).collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    values.chunks(FILTER_VALUES).map(|chunk| filter(name, chunk.iter().copied())).collect()
}

fn list(tags: Tags) -> Option<Vec<Tag>> {
    Some(tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

fn initial_tags(kind: ResourceType, planned: &Value, key: &str) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(list(tags::initial(planned, key))).build()
}

fn tags_all(tags: &[Tag]) -> (&'static str, Value) {
    ("tags_all", tags::visible(tags.iter().map(|tag| (tag.key(), tag.value()))))
}

pub async fn retag(api: Api<'_>, id: &str, set: Tags, unset: Vec<String>) -> Result<()> {
    if !set.is_empty() {
        call!(api, api.ec2.create_tags().resources(id).set_tags(list(set)))?;
    }
    if !unset.is_empty() {
        let keys = unset.into_iter().map(|key| Tag::builder().key(key).build()).collect();
        call!(api, api.ec2.delete_tags().resources(id).set_tags(Some(keys)))?;
    }
    Ok(())
}

fn new_id(id: Option<&str>) -> Result<String> {
    id.map(String::from).context("AWS's reply has no ID")
}

/// The network interfaces that a filter finds, which are what usually blocks a deletion.
async fn interfaces(api: Api<'_>, name: &str, id: &str) -> Result<Vec<String>> {
    let found = pages!(api, api.ec2.describe_network_interfaces().filters(filter(name, [id])), network_interfaces);
    let describe = |interface: &aws_sdk_ec2::types::NetworkInterface| {
        let owner = interface.attachment().and_then(|attachment| attachment.instance_id()).or(interface.description());
        format!("{} ({})", interface.network_interface_id().unwrap_or_default(), owner.unwrap_or("unattached"))
    };
    Ok(found.iter().map(describe).collect())
}

/// AWS would store a range with its host bits cleared, and it would then differ for ever.
fn check_ranges(draft: &Draft, attribute: &str, ranges: &Value) -> Result<(), Diagnostic> {
    for text in ranges.items().iter().chain([ranges]).filter_map(Value::as_str).filter(|text| !text.is_empty()) {
        let help = match text.parse::<ipnet::IpNet>() {
            Ok(range) if range.trunc().to_string() == text => continue,
            Ok(range) => format!("write \"{}\"", range.trunc()),
            Err(_) => "write it like \"10.0.0.0/16\", or \"10.0.0.5/32\" for one address".into(),
        };
        return Err(draft.invalid(attribute, format!("{text:?} is not an address range")).help(help));
    }
    Ok(())
}
