//! The ways of finding and tagging that EC2's objects share.

use aws_sdk_ec2::types::{self, Filter, InstanceStateName, NatGatewayState, ResourceType, Tag, TagSpecification};
use kprov_contract::prelude::*;

use crate::api::Api;
use crate::fields::{Found, Given, Objects, texts};
use crate::tags::{CREATION, Tagged, Tags};

/// The most values that one filter takes.
const FILTER_VALUES: usize = 200;

/// An object as EC2 describes it.
#[async_trait]
pub trait Listed: Clone + Send + Sync {
    /// The filter for its ID.
    const BY_ID: &str;

    fn id(&self) -> Option<&str>;

    fn own_tags(&self) -> &[Tag];

    /// Some stay listed for a while after they have gone.
    fn is_alive(&self) -> bool {
        true
    }

    /// Those that a filter finds, alive or not.
    async fn list(api: Api<'_>, filter: Filter) -> Result<Vec<Self>>;

    /// Those that are alive, and for which a filter has any of the values.
    async fn with(api: Api<'_>, name: &str, values: &[&str]) -> Result<Vec<Self>> {
        // Unlike a list of IDs, a filter doesn't fail on a missing one.
        let values = Vec::from_iter(BTreeSet::from_iter(values.iter().copied().filter(|value| !value.is_empty())));
        let mut all = Vec::new();
        for some in values.chunks(FILTER_VALUES) {
            all.extend(Self::list(api, filter(name, some)).await?.into_iter().filter(Self::is_alive));
        }
        Ok(all)
    }

    /// The IDs of what this creation has made.
    async fn created(api: Api<'_>) -> Result<Vec<String>> {
        Ok(ids(&Self::with(api, &format!("tag:{CREATION}"), &[api.ctx.key()]).await?))
    }

    /// The same, among those that a filter finds.
    async fn created_among(api: Api<'_>, name: &str, value: &str) -> Result<Vec<String>> {
        let mut found = Self::with(api, name, &[value]).await?;
        found.retain(|one| one.own_tags().iter().any(|tag| tag.value() == Some(api.ctx.key())));
        Ok(ids(&found))
    }
}

macro_rules! listed {
    ($kind:ident, $by_id:literal, $id:ident, $describe:ident, $field:ident) => {
        listed!($kind, $by_id, $id, |api, filter| pages!(api, api.ec2.$describe().filters(filter), $field));
    };
    ($kind:ident, $by_id:literal, $id:ident, |$api:ident, $filter:ident| $list:expr $(, $is_alive:item)?) => {
        #[async_trait]
        impl Listed for types::$kind {
            const BY_ID: &str = $by_id;

            fn id(&self) -> Option<&str> {
                self.$id()
            }

            fn own_tags(&self) -> &[Tag] {
                self.tags()
            }

            async fn list($api: Api<'_>, $filter: Filter) -> Result<Vec<Self>> {
                Ok($list)
            }

            $($is_alive)?
        }
    };
}

listed!(Vpc, "vpc-id", vpc_id, describe_vpcs, vpcs);
listed!(Subnet, "subnet-id", subnet_id, describe_subnets, subnets);
listed!(Volume, "volume-id", volume_id, describe_volumes, volumes);
listed!(RouteTable, "route-table-id", route_table_id, describe_route_tables, route_tables);
listed!(SecurityGroup, "group-id", group_id, describe_security_groups, security_groups);
listed!(InternetGateway, "internet-gateway-id", internet_gateway_id, describe_internet_gateways, internet_gateways);
listed!(SecurityGroupRule, "security-group-rule-id", security_group_rule_id, |api, filter| {
    pages!(api, api.ec2.describe_security_group_rules().filters(filter), security_group_rules)
});
listed!(Address, "allocation-id", allocation_id, |api, filter| {
    call!(api, api.ec2.describe_addresses().filters(filter))?.addresses.unwrap_or_default()
});
listed!(KeyPairInfo, "key-name", key_name, |api, filter| {
    call!(api, api.ec2.describe_key_pairs().include_public_key(true).filters(filter))?.key_pairs.unwrap_or_default()
});
listed! {
    NatGateway, "nat-gateway-id", nat_gateway_id,
    |api, filter| pages!(api, api.ec2.describe_nat_gateways().filter(filter), nat_gateways),
    fn is_alive(&self) -> bool {
        matches!(self.state(), Some(NatGatewayState::Pending | NatGatewayState::Available))
    }
}
listed! {
    Instance, "instance-id", instance_id,
    |api, filter| {
        let reservations = pages!(api, api.ec2.describe_instances().filters(filter), reservations);
        reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()).collect()
    },
    fn is_alive(&self) -> bool {
        !matches!(state_of(self), InstanceStateName::ShuttingDown | InstanceStateName::Terminated)
    }
}

pub fn ids(all: &[impl Listed]) -> Vec<String> {
    all.iter().filter_map(|one| one.id().given()).collect()
}

pub fn state_of(instance: &types::Instance) -> InstanceStateName {
    instance.state().and_then(|state| state.name().cloned()).unwrap_or(InstanceStateName::Pending)
}

pub fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(|it| it.to_string()).collect())).build()
}

/// What `show` makes of each object that EC2 lists under its ID.
pub async fn described<'a, K: Includes<Tagged>, L: Listed, T>(
    api: Api<'_>,
    objects: Objects<'a, K>,
    show: impl Fn(Partial<'a, K>, L, Tagged) -> Result<T>,
) -> Result<Found<T>> {
    let listed = L::with(api, L::BY_ID, &texts(objects, Tagged::ID)).await?;
    let by_id: HashMap<_, _> = listed.iter().filter_map(|item| Some((item.id()?, item))).collect();
    let find = |known: &Partial<'a, K>| {
        let item = *by_id.get(known.text(Tagged::ID)?)?;
        let tagged = Tagged::found(*known, item.own_tags().iter().map(|tag| (tag.key(), tag.value())));
        Some(show(*known, item.clone(), tagged))
    };
    Ok(objects.iter().map(find).collect())
}

/// The network interfaces that a filter finds, which are what usually blocks a deletion.
pub async fn interfaces(api: Api<'_>, name: &str, id: &str) -> Result<Vec<String>> {
    let found = pages!(api, api.ec2.describe_network_interfaces().filters(filter(name, [id])), network_interfaces);
    let describe = |interface: &types::NetworkInterface| {
        let owner = interface.attachment().and_then(|attachment| attachment.instance_id()).or(interface.description());
        format!("{} ({})", interface.network_interface_id().unwrap_or_default(), owner.unwrap_or("unattached"))
    };
    Ok(found.iter().map(describe).collect())
}

fn tag_list(tags: Tags) -> Option<Vec<Tag>> {
    Some(tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

pub fn initial_tags(api: Api, kind: ResourceType, planned: &Tagged) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(tag_list(planned.initial(api))).build()
}

pub async fn retag(api: Api<'_>, id: &str, set: Tags, unset: Vec<String>) -> Result<()> {
    if !set.is_empty() {
        call!(api, api.ec2.create_tags().resources(id).set_tags(tag_list(set)))?;
    }
    if !unset.is_empty() {
        let keys = unset.into_iter().map(|key| Tag::builder().key(key).build()).collect();
        call!(api, api.ec2.delete_tags().resources(id).set_tags(Some(keys)))?;
    }
    Ok(())
}
