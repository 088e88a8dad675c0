//! `aws_route53_zone`, as a resource and as a data source.

use aws_sdk_route53::types::{HostedZone, HostedZoneConfig, Tag, TagResourceType::Hostedzone, Vpc};
use futures::future::try_join_all;
use kprov_kit::dns::data::{self, SetKey};

use super::listing::list;
use super::sets::{whole, zone_id};
use super::writer::write;
use crate::prelude::*;

/// A DNS zone.
#[derive(Schema)]
#[schema(resource = "aws_route53_zone")]
pub struct Zone {
    /// Its domain.
    #[schema(force_new)]
    pub name: String,
    /// What it is for.
    #[schema(default = "Managed by Terraform")]
    pub comment: String,
    /// Whether deleting it also deletes records that kprov doesn't own.
    #[schema(default = false)]
    pub force_destroy: bool,
    /// Makes it private to these VPCs.
    #[schema(block_set)]
    pub vpc: Vec<ZoneVpc>,
    /// The same as `id`.
    pub zone_id: Computed<String>,
    /// The servers to delegate a public zone to.
    pub name_servers: Computed<Vec<String>>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema, Clone)]
pub struct ZoneVpc {
    /// The VPC.
    pub vpc_id: String,
    /// Its region, if not the provider's.
    pub vpc_region: Option<String>,
}

/// An existing DNS zone.
#[derive(Schema)]
#[schema(data = "aws_route53_zone")]
pub struct ZoneLookup {
    /// Its ID. Give this or `name`.
    #[schema(optional)]
    pub zone_id: Computed<String>,
    /// Its domain.
    #[schema(optional)]
    pub name: Computed<String>,
    /// With `name`, whether to look among private zones.
    #[schema(optional)]
    pub private_zone: Computed<bool>,
    /// The same as `zone_id`.
    pub id: Computed<String>,
    /// What it is for.
    pub comment: Computed<String>,
    /// The servers of a public zone.
    pub name_servers: Computed<Vec<String>>,
}

async fn all(api: Api<'_>) -> Result<Vec<HostedZone>> {
    Ok(pages!(api, api.route53.list_hosted_zones(), hosted_zones, next_marker, set_marker))
}

fn is_private(zone: &HostedZone) -> bool {
    zone.config().is_some_and(|config| config.private_zone)
}

fn vpcs(api: Api, zone: &Zone) -> Vec<Vpc> {
    let region = |block: &ZoneVpc| block.vpc_region.chosen().unwrap_or(api.region.as_str().into());
    zone.vpc.iter().map(|block| Vpc::builder().vpc_id(&block.vpc_id).vpc_region(region(block)).build()).collect()
}

/// A zone and its VPCs. Its name keeps the spelling that is known.
async fn describe(api: Api<'_>, id: &str, known: Option<&str>) -> Result<Option<(ZoneLookup, Vec<Vpc>)>> {
    let reply = unless(call!(api, api.route53.get_hosted_zone().id(id)), Fault::is_not_found)?;
    let Some(reply) = reply else { return Ok(None) };
    let zone = reply.hosted_zone.ok_or(Unreported("zone"))?;
    let servers = reply.delegation_set.into_iter().flat_map(|set| set.name_servers);
    let found = ZoneLookup {
        zone_id: id.into(),
        name: known.filter(|name| whole(name) == whole(&zone.name)).unwrap_or(zone.name.trim_end_matches('.')).into(),
        private_zone: is_private(&zone).into(),
        id: id.into(),
        comment: zone.config().and_then(|config| config.comment()).unwrap_or_default().into(),
        name_servers: Computed::Known(servers.sorted().collect()),
    };
    Ok(Some((found, reply.vpcs.unwrap_or_default())))
}

async fn show(api: Api<'_>, known: Partial<'_, Zone>) -> Result<Option<Zone>> {
    let Some(id) = known.text(Tagged::ID).map(zone_id) else { return Ok(None) };
    let Some((found, vpcs)) = describe(api, id, known.text(Zone::NAME)).await? else { return Ok(None) };
    let reply = call!(api, api.route53.list_tags_for_resource().resource_type(Hostedzone).resource_id(id))?;
    let tags = reply.resource_tag_set().into_iter().flat_map(|set| set.tags()).map(|tag| (tag.key(), tag.value()));
    let blocks: Vec<ZoneVpc> = Zone::VPC.read(known.whole())?;
    let block = |vpc: Vpc| {
        let (vpc_id, vpc_region) = (vpc.vpc_id?, vpc.vpc_region.given().filter(|region| *region != api.region));
        blocks.iter().find(|block| block.vpc_id == vpc_id).cloned().or(Some(ZoneVpc { vpc_id, vpc_region }))
    };
    Ok(Some(Zone {
        name: found.name.get()?.clone(),
        comment: found.comment.get()?.clone(),
        force_destroy: known.is(Zone::FORCE_DESTROY),
        vpc: vpcs.into_iter().filter_map(block).collect(),
        zone_id: found.zone_id,
        name_servers: found.name_servers,
        tagged: Tagged { id: found.id, ..Tagged::found(known, tags) },
    }))
}

#[async_trait]
impl Kind for Zone {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        let is_domain = |name: &str| data::name(name).is_ok() && !name.starts_with('*');
        let rule = "a domain of up to 253 letters, digits, `-`, `_` and dots, with 1 to 63 between two dots";
        names::require(draft, Self::NAME, is_domain, rule)?;
        names::require(draft, Self::COMMENT, |text| text.chars().count() <= 256, "up to 256 characters")?;
        let Some(prior) = draft.prior() else { return Ok(()) };
        if draft.text(Self::NAME).zip(prior.text(Self::NAME)).is_some_and(|(new, old)| whole(new) == whole(old)) {
            draft.keep_prior(Self::NAME);
        }
        if prior.items(Self::VPC).is_empty() != draft.items(Self::VPC).is_empty() {
            draft.replace(Self::VPC);
        }
        Ok(())
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let mut observed = Vec::new();
        for known in objects {
            observed.push(show(api, *known).await.transpose());
        }
        Ok(observed)
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        let ours = all(api).await?.into_iter().filter(|zone| zone.caller_reference == api.ctx.key());
        Ok(ours.map(|zone| zone_id(&zone.id).into()).collect())
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let vpc = vpcs(api, self).into_iter().next();
        let config = HostedZoneConfig::builder().comment(&self.comment).private_zone(vpc.is_some()).build();
        let request = api.route53.create_hosted_zone().name(whole(&self.name)).caller_reference(api.ctx.key());
        let reply = call_once!(api, request.hosted_zone_config(config).set_vpc(vpc))?;
        reported(reply.hosted_zone().map(|zone| zone_id(&zone.id)), "zone")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        let (old, new) = (vpcs(api, current), vpcs(api, self));
        if current.comment != self.comment {
            call!(api, api.route53.update_hosted_zone_comment().id(id).comment(&self.comment))?;
        }
        for vpc in new.iter().filter(|vpc| !old.contains(vpc)) {
            call!(api, api.route53.associate_vpc_with_hosted_zone().hosted_zone_id(id).vpc(vpc.clone()))?;
        }
        for vpc in old.iter().filter(|vpc| !new.contains(vpc)) {
            call!(api, api.route53.disassociate_vpc_from_hosted_zone().hosted_zone_id(id).vpc(vpc.clone()))?;
        }
        Ok(())
    }

    /// One call takes ten tags.
    async fn retag(&self, api: Api<'_>, id: &str, set: Tags, unset: Vec<String>) -> Result<()> {
        let request = || api.route53.change_tags_for_resource().resource_type(Hostedzone).resource_id(id);
        let set: Vec<_> = set.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        for some in set.chunks(10) {
            call!(api, request().set_add_tags(Some(some.to_vec())))?;
        }
        for some in unset.chunks(10) {
            call!(api, request().set_remove_tag_keys(strings(some)))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        let comes_with_it = |key: &SetKey| key.name == whole(&self.name) && ["NS", "SOA"].contains(&&*key.kind);
        let left: Vec<_> = list(api, id).await?.into_keys().filter(|key| !comes_with_it(key)).collect();
        if !left.is_empty() && !self.force_destroy {
            let names = left.iter().take(10).map(|key| format!("{} {}", key.name, key.kind)).join(", ");
            let held = format!("it still holds {} record(s) that kprov doesn't own: {names}", left.len());
            bail!(Diagnostic::error(held).help("delete them, or apply `force_destroy = true` first"));
        }
        try_join_all(left.into_iter().map(|key| write(api, id, key, Box::new(|_, _| Ok(None))))).await?;
        call!(api, api.route53.delete_hosted_zone().id(id)).map(drop)
    }
}

async fn only_zone(api: Api<'_>, name: &str, private: bool) -> Result<String> {
    let mut zones = all(api).await?;
    zones.retain(|zone| whole(&zone.name) == whole(name) && is_private(zone) == private);
    let [zone] = &zones[..] else {
        let kind = if private { "private" } else { "public" };
        let error = Diagnostic::error(format!("{} {kind} zones are named {name:?}", zones.len()));
        bail!(error.help("check `name` and `private_zone`, or give `zone_id`"));
    };
    Ok(zone.id.clone())
}

impl DataSource<ZoneLookup> for Aws {
    async fn read(&self, ctx: &Context, config: ZoneLookup) -> Result<ZoneLookup> {
        let (api, name) = (self.api(ctx)?, config.name.known().map(String::as_str));
        let id = match config.zone_id.given() {
            Some(id) => id,
            // With no name either, the error says to give one of them.
            None => only_zone(api, name.unwrap_or(""), config.private_zone == Computed::Known(true)).await?,
        };
        Ok(describe(api, zone_id(&id), name).await?.with_context(|| format!("there is no zone {id}"))?.0)
    }
}
