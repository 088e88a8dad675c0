//! `aws_route53_zone`, as a resource and as a data source.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use aws_sdk_route53::types::{HostedZone, HostedZoneConfig, Tag, TagResourceType, Vpc};
use futures::future::try_join_all;
use kprov_contract::dynamic::{DataSource, Draft};
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::{self, SetKey};
use kprov_lang::{Diagnostic, Type, Value};

use super::sets::{self, whole, zone_id};
use crate::api::{Api, Fault, Link, unless};
use crate::managed::{Kind, differs, fixed, optional, output, switch, tagged, text};
use crate::names;
use crate::tags::{self, Tags};

pub struct Zone;

async fn all(api: Api<'_>) -> Result<Vec<HostedZone>> {
    Ok(pages!(api, api.route53.list_hosted_zones(), hosted_zones, next_marker, set_marker))
}

fn vpcs(api: Api<'_>, zone: &Value) -> Vec<Vpc> {
    let vpc = |block: &Value| {
        Vpc::builder()
            .vpc_id(block.text("vpc_id"))
            .vpc_region(optional(block, "vpc_region").as_deref().unwrap_or(&api.region).into())
    };
    zone.attr("vpc").items().iter().map(|block| vpc(block).build()).collect()
}

async fn describe(api: Api<'_>, object: &Value, id: &str) -> Result<Option<Value>> {
    let Some(reply) = unless(call!(api, api.route53.get_hosted_zone().id(id)), Fault::is_not_found)? else {
        return Ok(None);
    };
    let zone = reply.hosted_zone().context("AWS's reply has no zone")?;
    let mut servers: Vec<_> =
        reply.delegation_set().iter().flat_map(|set| set.name_servers()).map(String::as_str).collect();
    servers.sort_unstable();
    let block = |vpc: &Vpc| {
        let known = object.attr("vpc").items().iter().find(|block| Some(block.text("vpc_id")) == vpc.vpc_id()).cloned();
        let region = vpc.vpc_region().map(|region| region.as_str()).filter(|region| *region != api.region);
        known.unwrap_or_else(|| Value::object([("vpc_id", vpc.vpc_id().into()), ("vpc_region", region.into())]))
    };
    let name = Some(object.text("name"))
        .filter(|name| whole(name) == whole(zone.name()))
        .unwrap_or(zone.name().trim_end_matches('.'));
    Ok(Some(object.with_all([
        ("id", id.into()),
        ("zone_id", id.into()),
        ("name", name.into()),
        ("comment", zone.config().and_then(|config| config.comment()).unwrap_or_default().into()),
        ("private_zone", zone.config().is_some_and(|config| config.private_zone()).into()),
        ("name_servers", Value::strings(servers)),
        ("vpc", Value::tuple(reply.vpcs().iter().map(block))),
    ])))
}

/// The sets that a zone doesn't come with.
async fn contents(api: Api<'_>, zone: &Value) -> Result<Vec<SetKey>> {
    let built_in = |key: &SetKey| key.name == whole(zone.text("name")) && ["NS", "SOA"].contains(&&*key.kind);
    Ok(sets::list(api, zone.text("id")).await?.into_keys().filter(|key| !built_in(key)).collect())
}

#[async_trait]
impl Kind for Zone {
    fn schema(&self) -> Schema {
        let vpc = [
            Attr::required("vpc_id", Type::String, "The VPC."),
            text("vpc_region", "Its region, if not the provider's."),
        ];
        let attributes = [
            fixed("name", "Its domain."),
            text("comment", "What it is for.").default("Managed by Terraform"),
            switch("force_destroy", false, "Whether deleting it also deletes records that kprov doesn't own."),
            Attr::block_set("vpc", "Makes it private to these VPCs.", vpc),
            output("zone_id", "The same as `id`."),
            Attr::computed("name_servers", Type::list(Type::String), "The servers to delegate a public zone to."),
        ];
        tagged("aws_route53_zone", "A DNS zone.", attributes)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let is_domain = |name: &str| data::name(name).is_ok() && !name.starts_with('*');
        let rule = "a domain of up to 253 letters, digits, `-`, `_` and dots, with 1 to 63 between two dots";
        names::require(draft, "name", is_domain, rule)?;
        names::require(draft, "comment", |text| text.chars().count() <= 256, "up to 256 characters")?;
        let Some(prior) = draft.prior else { return Ok(()) };
        if draft.get("name").as_str().is_some_and(|name| whole(name) == whole(prior.text("name"))) {
            draft.keep_prior("name");
        }
        if prior.attr("vpc").items().is_empty() != draft.get("vpc").items().is_empty() {
            draft.replace("vpc");
        }
        Ok(())
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut observed = Vec::new();
        for object in objects {
            let (id, mut zone) = (zone_id(object.text("id")), None);
            if let Some(found) = describe(api, object, id).await? {
                let reply = call!(
                    api,
                    api.route53.list_tags_for_resource().resource_type(TagResourceType::Hostedzone).resource_id(id)
                )?;
                let own =
                    reply.resource_tag_set().into_iter().flat_map(|set| set.tags()).map(|tag| (tag.key(), tag.value()));
                zone = Some(found.with("tags_all", tags::visible(own)));
            }
            observed.push(zone);
        }
        Ok(observed)
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        Ok(all(api)
            .await?
            .iter()
            .filter(|zone| zone.caller_reference() == key)
            .map(|zone| zone_id(zone.id()).into())
            .collect())
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let vpc = vpcs(api, planned).into_iter().next();
        let config = HostedZoneConfig::builder().comment(planned.text("comment")).private_zone(vpc.is_some()).build();
        let request = api
            .route53
            .create_hosted_zone()
            .name(whole(planned.text("name")))
            .caller_reference(key)
            .hosted_zone_config(config);
        let reply = call_once!(api, request.set_vpc(vpc))?;
        Ok(zone_id(reply.hosted_zone().context("AWS's reply has no zone")?.id()).into())
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let (id, old, new) = (current.text("id"), vpcs(api, current), vpcs(api, planned));
        if differs(current, planned, "comment") {
            call!(api, api.route53.update_hosted_zone_comment().id(id).comment(planned.text("comment")))?;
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
    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        let request = || {
            api.route53
                .change_tags_for_resource()
                .resource_type(TagResourceType::Hostedzone)
                .resource_id(object.text("id"))
        };
        let set: Vec<_> = set.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        let additions = set.chunks(10).map(|some| request().set_add_tags(Some(some.to_vec())));
        let requests: Vec<_> =
            additions.chain(unset.chunks(10).map(|some| request().set_remove_tag_keys(Some(some.to_vec())))).collect();
        for request in requests {
            call!(api, request)?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        let (id, left) = (prior.text("id"), contents(api, prior).await?);
        if !left.is_empty() && !prior.flag("force_destroy") {
            let names: Vec<_> = left.iter().take(10).map(|key| format!("{} {}", key.name, key.kind)).collect();
            let error = Diagnostic::error(format!(
                "it still holds {} record(s) that kprov doesn't own: {}",
                left.len(),
                names.join(", ")
            ));
            return Err(error.help("delete them, or apply `force_destroy = true` first").into());
        }
        try_join_all(left.into_iter().map(|key| api.writers.write(api, id, key, Box::new(|_, _| Ok(None))))).await?;
        call!(api, api.route53.delete_hosted_zone().id(id)).map(drop)
    }
}

pub struct ZoneLookup(pub Link);

#[async_trait]
impl DataSource for ZoneLookup {
    fn schema(&self) -> Schema {
        let attributes = [
            text("zone_id", "Its ID. Give this or `name`.").or_computed(),
            text("name", "Its domain.").or_computed(),
            Attr::optional("private_zone", Type::Bool, "With `name`, whether to look among private zones.")
                .or_computed(),
            output("id", "The same as `zone_id`."),
            output("comment", "What it is for."),
            Attr::computed("name_servers", Type::list(Type::String), "The servers of a public zone."),
        ];
        Schema::new("aws_route53_zone", "An existing DNS zone.", attributes)
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let (api, name, private) = (self.0.api(ctx)?, config.text("name"), config.flag("private_zone"));
        let id = match optional(config, "zone_id") {
            Some(id) => id,
            None => {
                let mut zones = all(api).await?;
                zones.retain(|zone| {
                    whole(zone.name()) == whole(name)
                        && zone.config().is_some_and(|config| config.private_zone()) == private
                });
                let [zone] = &zones[..] else {
                    let error = Diagnostic::error(format!(
                        "{} {} zones are named {name:?}",
                        zones.len(),
                        if private { "private" } else { "public" }
                    ));
                    return Err(error.help("check `name` and `private_zone`, or give `zone_id`").into());
                };
                zone.id().into()
            }
        };
        describe(api, config, zone_id(&id)).await?.with_context(|| format!("there is no zone {id}"))
    }
}
