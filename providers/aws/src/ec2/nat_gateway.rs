//! `aws_nat_gateway`.

use aws_sdk_ec2::types::{self, NatGatewayState as State, ResourceType};

use crate::prelude::*;

/// A way out for private subnets.
#[derive(Schema)]
#[schema(resource = "aws_nat_gateway")]
pub struct NatGateway {
    /// The subnet that it is in.
    #[schema(required, force_new)]
    pub subnet_id: Option<String>,
    /// Its `aws_eip`, if it is public.
    #[schema(force_new)]
    pub allocation_id: Option<String>,
    /// Where it leads.
    #[schema(default = "public", one_of = &["public", "private"], force_new)]
    pub connectivity_type: Option<String>,
    /// Its public address.
    pub public_ip: Computed<String>,
    /// Its address in the subnet.
    pub private_ip: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

async fn wait(api: Api<'_>, id: &str, wanted: State) -> Result<()> {
    let look = || async {
        let gateway = types::NatGateway::list(api, filter("nat-gateway-id", [id])).await?.pop();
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

#[async_trait]
impl Kind for NatGateway {
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |_, gateway: types::NatGateway, tagged| {
            let address = gateway.nat_gateway_addresses().first();
            Ok(NatGateway {
                subnet_id: gateway.subnet_id.clone(),
                allocation_id: address.and_then(|address| address.allocation_id.clone()),
                connectivity_type: gateway.connectivity_type.given(),
                public_ip: said(address.and_then(|address| address.public_ip())),
                private_ip: said(address.and_then(|address| address.private_ip())),
                tagged,
            })
        };
        described(api, objects, show).await
    }

    fn unlisted_part(&self) -> Option<&'static str> {
        let is_private = self.connectivity_type.as_deref() == Some("private");
        let is_reachable = is_private || self.public_ip.given().and(self.allocation_id.given()).is_some();
        (self.private_ip.given().is_none() || !is_reachable).then_some("address")
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::NatGateway::created_among(api, "subnet-id", self.subnet_id.as_ref().context("it has no subnet")?).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let request = (api.ec2.create_nat_gateway().set_subnet_id(self.subnet_id.clone()))
            .set_allocation_id(self.allocation_id.given())
            .set_connectivity_type(self.connectivity_type.chosen())
            .tag_specifications(initial_tags(api, ResourceType::Natgateway, &self.tagged));
        reported(call_once!(api, request)?.nat_gateway.and_then(|gateway| gateway.nat_gateway_id), "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, _: &Self) -> Result<()> {
        wait(api, id, State::Available).await
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_nat_gateway().nat_gateway_id(id))?;
        wait(api, id, State::Deleted).await
    }
}
