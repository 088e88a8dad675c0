//! `aws_lb_listener`.

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{self, Action, ActionTypeEnum, Certificate};
use kprov_contract::{Attr, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Type, Value};

use super::{list, made_by, ours_or_none, with_tags};
use crate::api::{Api, Fault, unless};
use crate::managed::{Kind, block, differs, fixed, int, number, optional, output, tagged, text};
use crate::tags::{self, Tags};

pub struct Listener;

async fn on_same_port(api: Api<'_>, planned: &Value) -> Result<Vec<String>> {
    let request = api.elb.describe_listeners().load_balancer_arn(planned.text("load_balancer_arn"));
    let all = pages!(api, request, listeners, next_marker, set_marker).into_iter();
    Ok(all
        .filter(|listener| listener.port() == number(planned, "port"))
        .filter_map(|listener| listener.listener_arn)
        .collect())
}

macro_rules! listening {
    ($request:expr, $planned:expr) => {{
        let group = block($planned, "default_action").text("target_group_arn");
        ($request.set_port(number($planned, "port")).protocol($planned.text("protocol").into()))
            .default_actions(Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn(group).build())
            .set_certificates(
                optional($planned, "certificate_arn")
                    .map(|arn| vec![Certificate::builder().certificate_arn(arn).build()]),
            )
    }};
}

fn show(object: &Value, listener: &types::Listener) -> Value {
    let actions = listener.default_actions().iter().map(|action| {
        Value::object([
            ("type", action.r#type().map(|kind| kind.as_str()).into()),
            ("target_group_arn", action.target_group_arn().into()),
        ])
    });
    object.with_all([
        ("load_balancer_arn", listener.load_balancer_arn().into()),
        ("port", int(listener.port())),
        ("protocol", listener.protocol().map(|protocol| protocol.as_str()).into()),
        (
            "certificate_arn",
            listener.certificates().first().and_then(|certificate| certificate.certificate_arn()).into(),
        ),
        ("default_action", Value::tuple(actions)),
    ])
}

#[async_trait]
impl Kind for Listener {
    fn schema(&self) -> Schema {
        let required = |name, doc| Attr::required(name, Type::String, doc);
        let action = [required("type", "What to do.").one_of(&["forward"]), required("target_group_arn", "Where to.")];
        let attributes = [
            fixed("load_balancer_arn", "Its load balancer."),
            Attr::required("port", Type::Number, "Its port."),
            required("protocol", "Its protocol.").one_of(&["TCP", "TLS", "UDP", "TCP_UDP", "HTTP", "HTTPS"]),
            text("certificate_arn", "Its certificate, for TLS and HTTPS."),
            Attr::blocks("default_action", 1, 1, "What it does with traffic.", action),
            output("arn", "Its ARN."),
        ];
        tagged("aws_lb_listener", "A port of a load balancer.", attributes)
            .deriving(&["id", "arn"], &["load_balancer_arn"])
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut observed = Vec::new();
        for object in objects {
            let reply =
                unless(call!(api, api.elb.describe_listeners().listener_arns(object.text("id"))), Fault::is_not_found)?;
            observed.push(reply.and_then(|reply| Some(show(object, reply.listeners().first()?))));
        }
        with_tags(api, observed).await
    }

    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>> {
        made_by(api, on_same_port(api, planned).await?, key).await
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        if let Some(arn) = ours_or_none(api, on_same_port(api, planned).await?, key).await? {
            return Ok(arn);
        }
        let request = api.elb.create_listener().load_balancer_arn(planned.text("load_balancer_arn"));
        let reply = call_once!(api, listening!(request.set_tags(list(tags::initial(planned, key))), planned))?;
        reply
            .listeners
            .into_iter()
            .flatten()
            .find_map(|listener| listener.listener_arn)
            .context("AWS's reply has no ARN")
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let group = |listener| block(listener, "default_action").text("target_group_arn");
        if group(current) != group(planned)
            || ["port", "protocol", "certificate_arn"].iter().any(|name| differs(current, planned, name))
        {
            call!(api, listening!(api.elb.modify_listener().listener_arn(current.text("id")), planned))?;
        }
        Ok(())
    }

    async fn retag(&self, api: Api<'_>, object: &Value, set: Tags, unset: Vec<String>) -> Result<()> {
        super::retag(api, object.text("id"), set, unset).await
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.elb.delete_listener().listener_arn(prior.text("id"))).map(drop)
    }
}
