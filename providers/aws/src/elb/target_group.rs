//! `aws_lb_target_group`.

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{self, Matcher, TargetGroupAttribute};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::{check_name, list, made_by, name, ours_or_none, with_tags};
use crate::api::Api;
use crate::managed::{Kind, block, differs, fixed, int, number, optional, output, tagged, text};
use crate::tags::{self, Tags};

/// Each argument, and AWS's name for it.
const SETTINGS: [(&str, &str); 2] = [
    ("deregistration_delay", "deregistration_delay.timeout_seconds"),
    ("preserve_client_ip", "preserve_client_ip.enabled"),
];

pub struct TargetGroup;

async fn all(api: Api<'_>) -> Result<Vec<types::TargetGroup>> {
    Ok(pages!(api, api.elb.describe_target_groups(), target_groups, next_marker, set_marker))
}

async fn named(api: Api<'_>, name: &str) -> Result<Vec<String>> {
    Ok(all(api)
        .await?
        .into_iter()
        .filter(|group| group.target_group_name() == Some(name))
        .filter_map(|group| group.target_group_arn)
        .collect())
}

macro_rules! checked {
    ($request:expr, $planned:expr) => {{
        let check = block($planned, "health_check");
        let is_http = check.text("protocol") != "TCP";
        ($request.set_health_check_protocol(optional(check, "protocol").map(|protocol| protocol.as_str().into())))
            .set_health_check_port(optional(check, "port"))
            .set_health_check_path(optional(check, "path").filter(|_| is_http))
            .set_matcher(
                optional(check, "matcher").filter(|_| is_http).map(|codes| Matcher::builder().http_code(codes).build()),
            )
            .set_health_check_interval_seconds(number(check, "interval"))
            .set_health_check_timeout_seconds(number(check, "timeout"))
            .set_healthy_threshold_count(number(check, "healthy_threshold"))
            .set_unhealthy_threshold_count(number(check, "unhealthy_threshold"))
    }};
}

#[async_trait]
impl Kind for TargetGroup {
    fn schema(&self) -> Schema {
        let count = |name, doc| Attr::optional(name, Type::Number, doc).or_computed();
        let check = [
            text("protocol", "How to ask.").or_computed().one_of(&["TCP", "HTTP", "HTTPS"]),
            text("port", "A port, or `traffic-port`.").or_computed(),
            text("path", "The path to ask for.").or_computed(),
            text("matcher", "The statuses that count as healthy.").or_computed(),
            count("interval", "Seconds between checks."),
            count("timeout", "Seconds to wait for an answer."),
            count("healthy_threshold", "Successes that make a target healthy."),
            count("unhealthy_threshold", "Failures that make it unhealthy."),
        ];
        let attributes = [
            text("name", "Its name.").or_computed().force_new(),
            fixed("vpc_id", "Its VPC."),
            Attr::required("port", Type::Number, "The targets' port.").force_new(),
            fixed("protocol", "The targets' protocol.").one_of(&["TCP", "TLS", "UDP", "TCP_UDP", "HTTP", "HTTPS"]),
            text("target_type", "What the targets are.").default("instance").one_of(&["instance", "ip"]).force_new(),
            text(SETTINGS[0].0, "Seconds that a removed target keeps its connections.").or_computed(),
            text(SETTINGS[1].0, "Whether targets see the client's address. A target can't then call itself.")
                .or_computed(),
            Attr::blocks("health_check", 0, 1, "How targets are checked.", check).or_computed(),
            output("arn", "Its ARN."),
        ];
        tagged("aws_lb_target_group", "The targets of a listener.", attributes).deriving(&["id", "arn"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let check = block(draft.config, "health_check");
        if check.text("protocol") == "TCP"
            && let Some(name) = ["path", "matcher"].into_iter().find(|name| optional(check, name).is_some())
        {
            let error = draft.invalid("health_check", format!("a TCP health check has no `{name}`"));
            return Err(error.help("remove it, or set `protocol` to HTTP or HTTPS"));
        }
        check_name(draft)
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let (all, mut observed) = (all(api).await?, Vec::new());
        for object in objects {
            let Some(group) = all.iter().find(|group| group.target_group_arn() == Some(object.text("id"))) else {
                observed.push(None);
                continue;
            };
            let check = Value::object([
                ("protocol", group.health_check_protocol().map(|protocol| protocol.as_str()).into()),
                ("port", group.health_check_port().into()),
                ("path", group.health_check_path().into()),
                ("matcher", group.matcher().and_then(|matcher| matcher.http_code()).into()),
                ("interval", int(group.health_check_interval_seconds())),
                ("timeout", int(group.health_check_timeout_seconds())),
                ("healthy_threshold", int(group.healthy_threshold_count())),
                ("unhealthy_threshold", int(group.unhealthy_threshold_count())),
            ]);
            let reply = call!(api, api.elb.describe_target_group_attributes().target_group_arn(object.text("id")))?;
            let setting =
                |key| reply.attributes().iter().find(|one| one.key() == Some(key)).and_then(|one| one.value());
            observed.push(Some(object.with_all(SETTINGS.map(|(name, key)| (name, setting(key).into()))).with_all([
                ("name", group.target_group_name().into()),
                ("vpc_id", group.vpc_id().into()),
                ("port", int(group.port())),
                ("protocol", group.protocol().map(|protocol| protocol.as_str()).into()),
                ("target_type", group.target_type().map(|kind| kind.as_str()).into()),
                ("health_check", Value::tuple([check])),
            ])));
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
        let request = (api.elb.create_target_group())
            .name(name(planned, key))
            .vpc_id(planned.text("vpc_id"))
            .set_port(number(planned, "port"))
            .protocol(planned.text("protocol").into())
            .target_type(planned.text("target_type").into())
            .set_tags(list(tags::initial(planned, key)));
        let reply = call_once!(api, checked!(request, planned))?;
        reply
            .target_groups
            .into_iter()
            .flatten()
            .find_map(|group| group.target_group_arn)
            .context("AWS's reply has no ARN")
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let arn = current.text("id");
        for (name, key) in SETTINGS.into_iter().filter(|(name, _)| differs(current, planned, name)) {
            let attribute = TargetGroupAttribute::builder().key(key).value(planned.text(name)).build();
            call!(api, api.elb.modify_target_group_attributes().target_group_arn(arn).attributes(attribute))?;
        }
        let (old, new) = (block(current, "health_check"), block(planned, "health_check"));
        if new.entries().iter().any(|(name, _)| differs(old, new, name)) {
            call!(api, checked!(api.elb.modify_target_group().target_group_arn(arn), planned))?;
        }
        Ok(())
    }

    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        super::retag(api, object.text("id"), set, unset).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.elb.delete_target_group().target_group_arn(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        let group = all(api).await?.into_iter().find(|group| group.target_group_arn() == Some(prior.text("id")));
        Ok(group.and_then(|group| group.load_balancer_arns).unwrap_or_default())
    }
}
