//! `aws_internet_gateway`.

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, ResourceType};
use kprov_contract::Schema;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::{initial_tags, interfaces, new_id, tags_all};
use crate::api::{Api, unless};
use crate::managed::{Kind, differs, optional, tagged, text};

pub struct InternetGateway;

impl InternetGateway {
    pub async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::InternetGateway>> {
        Ok(pages!(api, api.ec2.describe_internet_gateways().filters(filter), internet_gateways))
    }
}

async fn detach(api: Api<'_>, gateway: &Value) -> Result<()> {
    let Some(vpc) = optional(gateway, "vpc_id") else { return Ok(()) };
    let result = call!(api, api.ec2.detach_internet_gateway().internet_gateway_id(gateway.text("id")).vpc_id(vpc));
    unless(result, |fault| fault.code == "Gateway.NotAttached" || fault.code == "InvalidVpcID.NotFound").map(drop)
}

#[async_trait]
impl Kind for InternetGateway {
    fn schema(&self) -> Schema {
        tagged(
            "aws_internet_gateway",
            "A VPC's way to the internet.",
            [text("vpc_id", "The VPC to attach it to.").force_new()],
        )
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, gateway): (&&Value, Option<types::InternetGateway>)| {
            let gateway = gateway?;
            let vpc = gateway.attachments().first().and_then(|attachment| attachment.vpc_id());
            Some(object.with_all([("vpc_id", vpc.into()), tags_all(gateway.tags())]))
        };
        Ok(objects.iter().zip(described!(api, objects, "internet-gateway-id", internet_gateway_id)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, internet_gateway_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let tags = initial_tags(ResourceType::InternetGateway, planned, key);
        let reply = call_once!(api, api.ec2.create_internet_gateway().tag_specifications(tags))?;
        new_id(reply.internet_gateway().and_then(|gateway| gateway.internet_gateway_id()))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        if let Some(vpc) = optional(planned, "vpc_id").filter(|_| differs(current, planned, "vpc_id")) {
            call_once!(api, api.ec2.attach_internet_gateway().internet_gateway_id(current.text("id")).vpc_id(vpc))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        detach(api, prior).await?;
        call!(api, api.ec2.delete_internet_gateway().internet_gateway_id(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        interfaces(api, "vpc-id", prior.text("vpc_id")).await
    }
}
