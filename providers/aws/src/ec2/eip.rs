//! `aws_eip`.

use aws_sdk_ec2::types::{Address, DomainType, ResourceType};

use crate::prelude::*;

/// A lasting public address.
#[derive(Schema)]
#[schema(resource = "aws_eip")]
pub struct Eip {
    /// Where it can be used.
    #[schema(default = "vpc", one_of = &["vpc"], force_new)]
    pub domain: String,
    /// The instance to give it to.
    pub instance: Option<String>,
    /// The same as `id`.
    pub allocation_id: Computed<String>,
    /// The address.
    pub public_ip: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

/// Takes it from its instance. A NAT gateway gives its address back by itself.
async fn disassociate(api: Api<'_>, id: &str) -> Result<()> {
    for address in Address::with(api, Address::BY_ID, &[id]).await? {
        if let Some(association) = address.instance_id.given().and(address.association_id) {
            unless(call!(api, api.ec2.disassociate_address().association_id(association)), Fault::is_not_found)?;
        }
    }
    Ok(())
}

#[async_trait]
impl Kind for Eip {
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |_, address: Address, tagged| {
            let (allocation_id, public_ip) = (seen(address.allocation_id), seen(address.public_ip));
            Ok(Eip { domain: "vpc".into(), instance: address.instance_id.given(), allocation_id, public_ip, tagged })
        };
        described(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        Address::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let tags = initial_tags(api, ResourceType::ElasticIp, &self.tagged);
        let reply = call_once!(api, api.ec2.allocate_address().domain(DomainType::Vpc).tag_specifications(tags))?;
        reported(reply.allocation_id, "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        if current.instance == self.instance {
            return Ok(());
        }
        disassociate(api, id).await?;
        if let Some(instance) = self.instance.given() {
            call!(api, api.ec2.associate_address().allocation_id(id).instance_id(instance).allow_reassociation(true))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        disassociate(api, id).await?;
        // For a while after its NAT gateway has gone, EC2 refuses the release in these misleading ways.
        let held = |fault: &&Fault| ["InvalidNetworkInterfaceID.NotFound", "AuthFailure"].contains(&&*fault.code);
        call!(api, api.ec2.release_address().allocation_id(id)).map(drop).map_err(|error| {
            let in_use = |fault: &Fault| Fault { code: "InvalidIPAddress.InUse".into(), ..fault.clone() }.into();
            fault(&error).filter(held).map(in_use).unwrap_or(error)
        })
    }
}
