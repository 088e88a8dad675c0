//! `aws_nat_gateway`.

use anyhow::{Result, bail};
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, NatGatewayState as State, ResourceType};
use kprov_contract::{Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::{filter, initial_tags, new_id, tags_all};
use crate::api::Api;
use crate::managed::{Kind, SETTLE, fixed, optional, output, tagged, text};

pub struct NatGateway;

impl NatGateway {
    async fn describe_all(api: Api<'_>, filter: Filter) -> Result<Vec<types::NatGateway>> {
        Ok(pages!(api, api.ec2.describe_nat_gateways().filter(filter), nat_gateways))
    }

    async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::NatGateway>> {
        let alive = |gateway: &types::NatGateway| matches!(gateway.state(), Some(State::Pending | State::Available));
        Ok(NatGateway::describe_all(api, filter).await?.into_iter().filter(alive).collect())
    }

    async fn wait(api: Api<'_>, id: &str, wanted: State) -> Result<()> {
        let look = || async {
            let gateway = NatGateway::describe_all(api, filter("nat-gateway-id", [id])).await?.pop();
            let state = gateway.as_ref().and_then(|gateway| gateway.state().cloned()).unwrap_or(State::Deleted);
            match state {
                State::Failed if wanted == State::Available => {
                    bail!("it failed: {}", gateway.and_then(|gateway| gateway.failure_message).unwrap_or_default())
                }
                _ if state == wanted || state == State::Failed => Ok(Poll::Ready(())),
                _ => Ok(Poll::Pending(state.to_string())),
            }
        };
        api.ctx.wait_for(&format!("{id} to be {wanted}"), SETTLE, look).await
    }
}

#[async_trait]
impl Kind for NatGateway {
    fn schema(&self) -> Schema {
        let attributes = [
            fixed("subnet_id", "The subnet that it is in."),
            text("allocation_id", "Its `aws_eip`, if it is public.").force_new(),
            text("connectivity_type", "Where it leads.").default("public").one_of(&["public", "private"]).force_new(),
            output("public_ip", "Its public address."),
            output("private_ip", "Its address in the subnet."),
        ];
        tagged("aws_nat_gateway", "A way out for private subnets.", attributes)
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, gateway): (&&Value, Option<types::NatGateway>)| {
            let gateway = gateway?;
            let address = gateway.nat_gateway_addresses().first();
            Some(object.with_all([
                ("subnet_id", gateway.subnet_id().into()),
                ("allocation_id", address.and_then(|address| address.allocation_id()).into()),
                ("connectivity_type", gateway.connectivity_type().map(|kind| kind.as_str()).into()),
                ("public_ip", address.and_then(|address| address.public_ip()).into()),
                ("private_ip", address.and_then(|address| address.private_ip()).into()),
                tags_all(gateway.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "nat-gateway-id", nat_gateway_id)).map(show).collect())
    }

    fn unlisted_part(&self, observed: &Value) -> Option<&'static str> {
        let parts: &[_] = match observed.text("connectivity_type") {
            "private" => &["private_ip"],
            _ => &["private_ip", "public_ip", "allocation_id"],
        };
        parts.iter().any(|name| optional(observed, name).is_none()).then_some("address")
    }

    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>> {
        let in_subnet = NatGateway::describe(api, filter("subnet-id", [planned.text("subnet_id")])).await?;
        let ours = in_subnet.into_iter().filter(|gateway| gateway.tags().iter().any(|tag| tag.value() == Some(key)));
        Ok(ours.filter_map(|gateway| gateway.nat_gateway_id).collect())
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let request = (api.ec2.create_nat_gateway())
            .subnet_id(planned.text("subnet_id"))
            .set_allocation_id(optional(planned, "allocation_id"))
            .connectivity_type(planned.text("connectivity_type").into())
            .tag_specifications(initial_tags(ResourceType::Natgateway, planned, key));
        new_id(call_once!(api, request)?.nat_gateway().and_then(|gateway| gateway.nat_gateway_id()))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, _: &Value) -> Result<()> {
        NatGateway::wait(api, current.text("id"), State::Available).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_nat_gateway().nat_gateway_id(prior.text("id")))?;
        NatGateway::wait(api, prior.text("id"), State::Deleted).await
    }
}
