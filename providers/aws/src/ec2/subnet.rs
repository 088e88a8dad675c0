//! `aws_subnet`.

use aws_sdk_ec2::types::{self, AttributeBooleanValue, ResourceType};

use crate::prelude::*;

/// A range of a VPC, in one zone.
#[derive(Schema)]
#[schema(resource = "aws_subnet")]
pub struct Subnet {
    /// Its VPC.
    #[schema(force_new)]
    pub vpc_id: String,
    /// Its IPv4 range.
    #[schema(required, force_new)]
    pub cidr_block: Option<String>,
    /// Its zone.
    #[schema(optional, force_new)]
    pub availability_zone: Computed<String>,
    /// Whether its instances get public addresses.
    #[schema(default = false)]
    pub map_public_ip_on_launch: bool,
    /// Its ARN.
    pub arn: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[async_trait]
impl Kind for Subnet {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        check_ranges(draft, Self::CIDR_BLOCK, draft.value(Self::CIDR_BLOCK))
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |_, subnet: types::Subnet, tagged| {
            Ok(Subnet {
                vpc_id: reported(subnet.vpc_id, "VPC")?,
                cidr_block: subnet.cidr_block,
                availability_zone: seen(subnet.availability_zone),
                map_public_ip_on_launch: subnet.map_public_ip_on_launch == Some(true),
                arn: seen(subnet.subnet_arn),
                tagged,
            })
        };
        described(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::Subnet::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let request = (api.ec2.create_subnet().vpc_id(&self.vpc_id).set_cidr_block(self.cidr_block.clone()))
            .set_availability_zone(self.availability_zone.given())
            .tag_specifications(initial_tags(api, ResourceType::Subnet, &self.tagged));
        reported(call_once!(api, request)?.subnet.and_then(|subnet| subnet.subnet_id), "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        if current.map_public_ip_on_launch != self.map_public_ip_on_launch {
            let flag = AttributeBooleanValue::builder().value(self.map_public_ip_on_launch).build();
            call!(api, api.ec2.modify_subnet_attribute().subnet_id(id).map_public_ip_on_launch(flag))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_subnet().subnet_id(id)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, id: &str) -> Result<Vec<String>> {
        interfaces(api, "subnet-id", id).await
    }
}
