//! `aws_internet_gateway`.

use aws_sdk_ec2::types::{self, ResourceType};

use crate::prelude::*;

/// A VPC's way to the internet.
#[derive(Schema)]
#[schema(resource = "aws_internet_gateway")]
pub struct InternetGateway {
    /// The VPC to attach it to.
    #[schema(force_new)]
    pub vpc_id: Option<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[async_trait]
impl Kind for InternetGateway {
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let vpc = |gateway: types::InternetGateway| gateway.attachments().first()?.vpc_id.clone();
        described(api, objects, |_, gateway, tagged| Ok(InternetGateway { vpc_id: vpc(gateway), tagged })).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::InternetGateway::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let tags = initial_tags(api, ResourceType::InternetGateway, &self.tagged);
        let reply = call_once!(api, api.ec2.create_internet_gateway().tag_specifications(tags))?;
        reported(reply.internet_gateway.and_then(|gateway| gateway.internet_gateway_id), "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        if let Some(vpc) = self.vpc_id.given().filter(|_| current.vpc_id != self.vpc_id) {
            call_once!(api, api.ec2.attach_internet_gateway().internet_gateway_id(id).vpc_id(vpc))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        if let Some(vpc) = self.vpc_id.given() {
            let result = call!(api, api.ec2.detach_internet_gateway().internet_gateway_id(id).vpc_id(vpc));
            unless(result, |fault| fault.code == "Gateway.NotAttached" || fault.code == "InvalidVpcID.NotFound")?;
        }
        call!(api, api.ec2.delete_internet_gateway().internet_gateway_id(id)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, _: &str) -> Result<Vec<String>> {
        let Some(vpc) = &self.vpc_id else { return Ok(Vec::new()) };
        interfaces(api, "vpc-id", vpc).await
    }
}
