//! `aws_lb`.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{self, LoadBalancerAttribute, LoadBalancerStateEnum as State};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::{check_name, list, made_by, name, ours_or_none, with_tags};
use crate::api::Api;
use crate::managed::{Kind, SETTLE, differs, output, set_of, strings, switch, tagged, text};
use crate::names;
use crate::tags::{self, Tags};

/// Each argument, and AWS's name for it.
const SWITCHES: [(&str, &str); 2] = [
    ("enable_cross_zone_load_balancing", "load_balancing.cross_zone.enabled"),
    ("enable_deletion_protection", "deletion_protection.enabled"),
];

pub struct LoadBalancer;

async fn all(api: Api<'_>) -> Result<Vec<types::LoadBalancer>> {
    Ok(pages!(api, api.elb.describe_load_balancers(), load_balancers, next_marker, set_marker))
}

async fn named(api: Api<'_>, name: &str) -> Result<Vec<String>> {
    Ok(all(api)
        .await?
        .into_iter()
        .filter(|lb| lb.load_balancer_name() == Some(name))
        .filter_map(|lb| lb.load_balancer_arn)
        .collect())
}

/// Application load balancers always balance across zones.
fn switches(lb: &Value) -> &'static [(&'static str, &'static str)] {
    &SWITCHES[usize::from(lb.text("load_balancer_type") != "network")..]
}

#[async_trait]
impl Kind for LoadBalancer {
    fn schema(&self) -> Schema {
        let attributes = [
            text("name", "Its name.").or_computed().force_new(),
            text("load_balancer_type", "Its kind.")
                .default("application")
                .one_of(&["application", "network"])
                .force_new(),
            switch("internal", false, "Whether it has only private addresses.").force_new(),
            Attr::required("subnets", Type::set(Type::String), "Its subnets, one to a zone."),
            Attr::optional("security_groups", Type::set(Type::String), "Its security groups.").or_computed(),
            switch(SWITCHES[0].0, false, "Whether a network load balancer uses targets in every zone."),
            switch(SWITCHES[1].0, false, "Whether AWS refuses to delete it."),
            output("arn", "Its ARN."),
            output("dns_name", "Its DNS name."),
            output("zone_id", "The zone of that name, for an alias record."),
            output("vpc_id", "Its VPC."),
        ];
        tagged("aws_lb", "A load balancer.", attributes).deriving(&["id", "arn", "dns_name"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let has_groups =
            |lb: &Value| !lb.attr("security_groups").items().is_empty() || lb.attr("security_groups").is_unknown();
        if draft.planned().text("load_balancer_type") == "network"
            && draft.prior.is_some_and(|prior| has_groups(prior) != has_groups(draft.planned()))
        {
            draft.replace("security_groups");
        }
        names::require(
            draft,
            "name",
            |name| !name.starts_with("internal-"),
            "one that doesn't start with `internal-`",
        )?;
        check_name(draft)
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let (all, mut observed) = (all(api).await?, Vec::new());
        for object in objects {
            let Some(lb) = all.iter().find(|lb| lb.load_balancer_arn() == Some(object.text("id"))) else {
                observed.push(None);
                continue;
            };
            let shown = object.with_all([
                ("name", lb.load_balancer_name().into()),
                ("load_balancer_type", lb.r#type().map(|kind| kind.as_str()).into()),
                ("internal", lb.scheme().is_some_and(|scheme| scheme.as_str() == "internal").into()),
                ("subnets", set_of(lb.availability_zones().iter().filter_map(|zone| zone.subnet_id()))),
                ("security_groups", set_of(lb.security_groups().iter().map(String::as_str))),
                ("dns_name", lb.dns_name().into()),
                ("zone_id", lb.canonical_hosted_zone_id().into()),
                ("vpc_id", lb.vpc_id().into()),
            ]);
            let reply = call!(api, api.elb.describe_load_balancer_attributes().load_balancer_arn(object.text("id")))?;
            let is_on =
                |key| reply.attributes().iter().any(|one| one.key() == Some(key) && one.value() == Some("true"));
            observed.push(Some(shown.with_all(switches(&shown).iter().map(|(name, key)| (*name, is_on(key).into())))));
        }
        with_tags(api, observed).await
    }

    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>> {
        made_by(api, named(api, &name(planned, key)).await?, key).await
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        if let Some(arn) = ours_or_none(api, named(api, &name(planned, key)).await?, key).await? {
            return Ok(arn);
        }
        let request = (api.elb.create_load_balancer())
            .name(name(planned, key))
            .r#type(planned.text("load_balancer_type").into())
            .scheme(if planned.flag("internal") { "internal" } else { "internet-facing" }.into())
            .set_subnets(strings(planned, "subnets"))
            .set_security_groups(strings(planned, "security_groups"))
            .set_tags(list(tags::initial(planned, key)));
        call_once!(api, request)?
            .load_balancers
            .into_iter()
            .flatten()
            .find_map(|lb| lb.load_balancer_arn)
            .context("AWS's reply has no ARN")
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let arn = current.text("id");
        for (name, key) in switches(planned).iter().filter(|(name, _)| differs(current, planned, name)) {
            let attribute = LoadBalancerAttribute::builder().key(*key).value(planned.flag(name).to_string()).build();
            call!(api, api.elb.modify_load_balancer_attributes().load_balancer_arn(arn).attributes(attribute))?;
        }
        let look = || async {
            let reply = call!(api, api.elb.describe_load_balancers().load_balancer_arns(arn))?;
            let state = reply.load_balancers().first().and_then(|lb| lb.state());
            match state.and_then(|state| state.code()) {
                Some(State::Active | State::ActiveImpaired) => Ok(Poll::Ready(())),
                Some(State::Failed) => {
                    bail!("it failed: {}", state.and_then(|state| state.reason()).unwrap_or_default())
                }
                _ => Ok(Poll::Pending("provisioning".into())),
            }
        };
        api.ctx.wait_for("the load balancer to be active", SETTLE, look).await?;
        if differs(current, planned, "subnets") {
            call!(api, api.elb.set_subnets().load_balancer_arn(arn).set_subnets(strings(planned, "subnets")))?;
        }
        if differs(current, planned, "security_groups") {
            call!(
                api,
                api.elb
                    .set_security_groups()
                    .load_balancer_arn(arn)
                    .set_security_groups(strings(planned, "security_groups"))
            )?;
        }
        Ok(())
    }

    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        super::retag(api, object.text("id"), set, unset).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.elb.delete_load_balancer().load_balancer_arn(prior.text("id"))).map(drop)
    }
}
