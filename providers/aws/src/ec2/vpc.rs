//! `aws_vpc`.

use aws_sdk_ec2::types::VpcAttributeName::{EnableDnsHostnames, EnableDnsSupport};
use aws_sdk_ec2::types::{self, AttributeBooleanValue, ResourceType};

use crate::prelude::*;

/// A virtual network.
#[derive(Schema)]
#[schema(resource = "aws_vpc")]
pub struct Vpc {
    /// Its IPv4 range.
    #[schema(force_new)]
    pub cidr_block: String,
    /// Whether its instances share hardware.
    #[schema(default = "default", one_of = &["default", "dedicated"], force_new)]
    pub instance_tenancy: Option<String>,
    /// Whether AWS's resolver answers in it.
    #[schema(default = true)]
    pub enable_dns_support: bool,
    /// Whether its instances get DNS names. Private zones need this.
    #[schema(default = false)]
    pub enable_dns_hostnames: bool,
    /// The account that owns it.
    pub owner_id: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[async_trait]
impl Kind for Vpc {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        check_ranges(draft, Self::CIDR_BLOCK, draft.value(Self::CIDR_BLOCK))
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |_, vpc: types::Vpc, tagged| {
            Ok(Vpc {
                cidr_block: reported(vpc.cidr_block, "range")?,
                instance_tenancy: vpc.instance_tenancy.given(),
                enable_dns_support: false,
                enable_dns_hostnames: false,
                owner_id: seen(vpc.owner_id),
                tagged,
            })
        };
        let mut found = described(api, objects, show).await?;
        let is_on = |flag: Option<AttributeBooleanValue>| flag.is_some_and(|flag| flag.value == Some(true));
        for vpc in found.iter_mut().flatten().flatten() {
            let ask = |name| api.ec2.describe_vpc_attribute().set_vpc_id(vpc.tagged.id.given()).attribute(name);
            vpc.enable_dns_support = is_on(call!(api, ask(EnableDnsSupport))?.enable_dns_support);
            vpc.enable_dns_hostnames = is_on(call!(api, ask(EnableDnsHostnames))?.enable_dns_hostnames);
        }
        Ok(found)
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::Vpc::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let request = (api.ec2.create_vpc())
            .cidr_block(&self.cidr_block)
            .set_instance_tenancy(self.instance_tenancy.chosen())
            .tag_specifications(initial_tags(api, ResourceType::Vpc, &self.tagged));
        reported(call_once!(api, request)?.vpc.and_then(|vpc| vpc.vpc_id), "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        let modify = || api.ec2.modify_vpc_attribute().vpc_id(id);
        let flag = |value| AttributeBooleanValue::builder().value(value).build();
        if current.enable_dns_support != self.enable_dns_support {
            call!(api, modify().enable_dns_support(flag(self.enable_dns_support)))?;
        }
        if current.enable_dns_hostnames != self.enable_dns_hostnames {
            call!(api, modify().enable_dns_hostnames(flag(self.enable_dns_hostnames)))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_vpc().vpc_id(id)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, id: &str) -> Result<Vec<String>> {
        let subnets = types::Subnet::with(api, "vpc-id", &[id]).await?;
        let mut groups = types::SecurityGroup::with(api, "vpc-id", &[id]).await?;
        groups.retain(|group| group.group_name() != Some("default"));
        let mut tables = types::RouteTable::with(api, "vpc-id", &[id]).await?;
        tables.retain(|table| !table.associations().iter().any(|link| link.main() == Some(true)));
        let gateways = types::InternetGateway::with(api, "attachment.vpc-id", &[id]).await?;
        Ok([ids(&subnets), ids(&groups), ids(&tables), ids(&gateways), interfaces(api, "vpc-id", id).await?].concat())
    }
}
