//! `aws_vpc`.

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, AttributeBooleanValue, Filter, ResourceType, VpcAttributeName};
use kprov_contract::Schema;
use kprov_contract::dynamic::Draft;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::{check_ranges, filter, initial_tags, interfaces, new_id, tags_all};
use crate::api::Api;
use crate::managed::{Kind, differs, fixed, output, switch, tagged, text};

pub struct Vpc;

impl Vpc {
    async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::Vpc>> {
        Ok(pages!(api, api.ec2.describe_vpcs().filters(filter), vpcs))
    }
}

#[async_trait]
impl Kind for Vpc {
    fn schema(&self) -> Schema {
        let attributes = [
            fixed("cidr_block", "Its IPv4 range."),
            text("instance_tenancy", "Whether its instances share hardware.")
                .default("default")
                .one_of(&["default", "dedicated"])
                .force_new(),
            switch("enable_dns_support", true, "Whether AWS's resolver answers in it."),
            switch("enable_dns_hostnames", false, "Whether its instances get DNS names. Private zones need this."),
            output("owner_id", "The account that owns it."),
        ];
        tagged("aws_vpc", "A virtual network.", attributes)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        check_ranges(draft, "cidr_block", draft.get("cidr_block"))
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut observed = Vec::new();
        for (object, vpc) in objects.iter().zip(described!(api, objects, "vpc-id", vpc_id)) {
            let Some(vpc) = vpc else {
                observed.push(None);
                continue;
            };
            let ask = |name| api.ec2.describe_vpc_attribute().vpc_id(object.text("id")).attribute(name);
            let support = call!(api, ask(VpcAttributeName::EnableDnsSupport))?.enable_dns_support;
            let hostnames = call!(api, ask(VpcAttributeName::EnableDnsHostnames))?.enable_dns_hostnames;
            observed.push(Some(object.with_all([
                ("cidr_block", vpc.cidr_block().into()),
                ("instance_tenancy", vpc.instance_tenancy().map(|tenancy| tenancy.as_str()).into()),
                ("enable_dns_support", support.and_then(|flag| flag.value).into()),
                ("enable_dns_hostnames", hostnames.and_then(|flag| flag.value).into()),
                ("owner_id", vpc.owner_id().into()),
                tags_all(vpc.tags()),
            ])));
        }
        Ok(observed)
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, vpc_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let request = api
            .ec2
            .create_vpc()
            .cidr_block(planned.text("cidr_block"))
            .instance_tenancy(planned.text("instance_tenancy").into());
        let reply = call_once!(api, request.tag_specifications(initial_tags(ResourceType::Vpc, planned, key)))?;
        new_id(reply.vpc().and_then(|vpc| vpc.vpc_id()))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        for name in
            ["enable_dns_support", "enable_dns_hostnames"].into_iter().filter(|name| differs(current, planned, name))
        {
            let request = api.ec2.modify_vpc_attribute().vpc_id(current.text("id"));
            let flag = AttributeBooleanValue::builder().value(planned.flag(name)).build();
            call!(
                api,
                if name == "enable_dns_support" {
                    request.enable_dns_support(flag)
                } else {
                    request.enable_dns_hostnames(flag)
                }
            )?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_vpc().vpc_id(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        let (id, inside) = (prior.text("id"), filter("vpc-id", [prior.text("id")]));
        let subnets = super::subnet::Subnet::describe(api, inside.clone()).await?;
        let groups = super::security_group::SecurityGroup::describe(api, inside.clone()).await?;
        let tables = super::route_table::RouteTable::describe(api, inside).await?;
        let gateways =
            super::internet_gateway::InternetGateway::describe(api, filter("attachment.vpc-id", [id])).await?;
        let own_tables =
            tables.iter().filter(|table| !table.associations().iter().any(|link| link.main() == Some(true)));
        let ids = (subnets.iter().map(|subnet| subnet.subnet_id()))
            .chain(groups.iter().filter(|group| group.group_name() != Some("default")).map(|group| group.group_id()))
            .chain(own_tables.map(|table| table.route_table_id()))
            .chain(gateways.iter().map(|gateway| gateway.internet_gateway_id()));
        let ids: Vec<_> = ids.flatten().map(String::from).collect();
        Ok([ids, interfaces(api, "vpc-id", id).await?].concat())
    }
}
