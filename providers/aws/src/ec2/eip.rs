//! `aws_eip`.

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_ec2::types::{Address, DomainType, Filter, ResourceType};
use kprov_contract::Schema;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::{filter, initial_tags, new_id, tags_all};
use crate::api::{Api, Fault, fault, unless};
use crate::managed::{Kind, differs, optional, output, tagged, text};

pub struct Eip;

impl Eip {
    async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<Address>> {
        Ok(call!(api, api.ec2.describe_addresses().filters(filter))?.addresses.unwrap_or_default())
    }

    /// Takes it from its instance. A NAT gateway gives its address back by itself.
    async fn disassociate(api: Api<'_>, id: &str) -> Result<()> {
        for address in Eip::describe(api, filter("allocation-id", [id])).await? {
            if let Some(association) =
                address.association_id().filter(|_| address.instance_id().is_some_and(|id| !id.is_empty()))
            {
                unless(call!(api, api.ec2.disassociate_address().association_id(association)), Fault::is_not_found)?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Kind for Eip {
    fn schema(&self) -> Schema {
        let attributes = [
            text("domain", "Where it can be used.").default("vpc").one_of(&["vpc"]).force_new(),
            text("instance", "The instance to give it to."),
            output("allocation_id", "The same as `id`."),
            output("public_ip", "The address."),
        ];
        tagged("aws_eip", "A lasting public address.", attributes)
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, address): (&&Value, Option<Address>)| {
            let address = address?;
            Some(object.with_all([
                ("domain", "vpc".into()),
                ("instance", address.instance_id().filter(|id| !id.is_empty()).into()),
                ("allocation_id", address.allocation_id().into()),
                ("public_ip", address.public_ip().into()),
                tags_all(address.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "allocation-id", allocation_id)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, allocation_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let tags = initial_tags(ResourceType::ElasticIp, planned, key);
        new_id(
            call_once!(api, api.ec2.allocate_address().domain(DomainType::Vpc).tag_specifications(tags))?
                .allocation_id(),
        )
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        if !differs(current, planned, "instance") {
            return Ok(());
        }
        Eip::disassociate(api, current.text("id")).await?;
        if let Some(instance) = optional(planned, "instance") {
            call!(
                api,
                api.ec2
                    .associate_address()
                    .allocation_id(current.text("id"))
                    .instance_id(instance)
                    .allow_reassociation(true)
            )?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        Eip::disassociate(api, prior.text("id")).await?;
        // For a while after its NAT gateway has gone, EC2 refuses the release in these misleading ways.
        let held = |fault: &&Fault| ["InvalidNetworkInterfaceID.NotFound", "AuthFailure"].contains(&&*fault.code);
        call!(api, api.ec2.release_address().allocation_id(prior.text("id"))).map(drop).map_err(|error| {
            let in_use = |fault: &Fault| Fault { code: "InvalidIPAddress.InUse".into(), ..fault.clone() }.into();
            fault(&error).filter(held).map(in_use).unwrap_or(error)
        })
    }
}
