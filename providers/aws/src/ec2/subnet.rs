//! `aws_subnet`.

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, AttributeBooleanValue, Filter, ResourceType};
use kprov_contract::Schema;
use kprov_contract::dynamic::Draft;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::{check_ranges, initial_tags, interfaces, new_id, tags_all};
use crate::api::Api;
use crate::managed::{Kind, differs, fixed, optional, output, switch, tagged, text};

pub struct Subnet;

impl Subnet {
    pub async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::Subnet>> {
        Ok(pages!(api, api.ec2.describe_subnets().filters(filter), subnets))
    }
}

#[async_trait]
impl Kind for Subnet {
    fn schema(&self) -> Schema {
        let attributes = [
            fixed("vpc_id", "Its VPC."),
            fixed("cidr_block", "Its IPv4 range."),
            text("availability_zone", "Its zone.").or_computed().force_new(),
            switch("map_public_ip_on_launch", false, "Whether its instances get public addresses."),
            output("arn", "Its ARN."),
        ];
        tagged("aws_subnet", "A range of a VPC, in one zone.", attributes)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        check_ranges(draft, "cidr_block", draft.get("cidr_block"))
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, subnet): (&&Value, Option<types::Subnet>)| {
            let subnet = subnet?;
            Some(object.with_all([
                ("vpc_id", subnet.vpc_id().into()),
                ("cidr_block", subnet.cidr_block().into()),
                ("availability_zone", subnet.availability_zone().into()),
                ("map_public_ip_on_launch", subnet.map_public_ip_on_launch().into()),
                ("arn", subnet.subnet_arn().into()),
                tags_all(subnet.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "subnet-id", subnet_id)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, subnet_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let request = (api.ec2.create_subnet())
            .vpc_id(planned.text("vpc_id"))
            .cidr_block(planned.text("cidr_block"))
            .set_availability_zone(optional(planned, "availability_zone"))
            .tag_specifications(initial_tags(ResourceType::Subnet, planned, key));
        new_id(call_once!(api, request)?.subnet().and_then(|subnet| subnet.subnet_id()))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        if differs(current, planned, "map_public_ip_on_launch") {
            let flag = AttributeBooleanValue::builder().value(planned.flag("map_public_ip_on_launch")).build();
            call!(api, api.ec2.modify_subnet_attribute().subnet_id(current.text("id")).map_public_ip_on_launch(flag))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_subnet().subnet_id(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        interfaces(api, "subnet-id", prior.text("id")).await
    }
}
