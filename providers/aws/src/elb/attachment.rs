//! `aws_lb_target_group_attachment`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealthDescription};
use kprov_contract::{Attr, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Type, Value};

use crate::api::{Api, Fault, unless};
use crate::managed::{Kind, fixed, number, untagged};

pub struct Attachment;

fn target(attachment: &Value) -> TargetDescription {
    TargetDescription::builder().id(attachment.text("target_id")).set_port(number(attachment, "port")).build()
}

fn id(attachment: &Value) -> String {
    let port = number(attachment, "port").map(|port| format!(",{port}")).unwrap_or_default();
    format!("{},{}{port}", attachment.text("target_group_arn"), attachment.text("target_id"))
}

fn is(attachment: &Value, health: &TargetHealthDescription) -> bool {
    let reason = health.target_health().and_then(|health| health.reason()).map(|reason| reason.as_str());
    let same = |target: &TargetDescription| {
        target.id() == Some(attachment.text("target_id"))
            && number(attachment, "port").is_none_or(|port| target.port() == Some(port))
    };
    health.target().is_some_and(same)
        && !matches!(reason, Some("Target.NotRegistered" | "Target.DeregistrationInProgress"))
}

#[async_trait]
impl Kind for Attachment {
    fn schema(&self) -> Schema {
        let attributes = [
            fixed("target_group_arn", "The group."),
            fixed("target_id", "An instance or an address."),
            Attr::optional("port", Type::Number, "The target's port, if it isn't the group's.").force_new(),
        ];
        untagged(
            "aws_lb_target_group_attachment",
            "One target of a group. Import it as `GROUP,TARGET[,PORT]`.",
            attributes,
        )
        .deriving(&["id"], &["target_group_arn", "target_id", "port"])
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut targets = HashMap::new();
        for arn in objects.iter().map(|object| object.text("target_group_arn")).collect::<BTreeSet<_>>() {
            let reply =
                unless(call!(api, api.elb.describe_target_health().target_group_arn(arn)), Fault::is_not_found)?;
            targets.insert(arn, reply.and_then(|reply| reply.target_health_descriptions).unwrap_or_default());
        }
        let attached =
            |object: &Value| targets[object.text("target_group_arn")].iter().any(|health| is(object, health));
        Ok(objects.iter().map(|object| attached(object).then(|| object.with("id", id(object)))).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<Vec<String>> {
        Ok(self.observe(api, &[planned]).await?.iter().flatten().map(id).collect())
    }

    async fn create(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<String> {
        call!(
            api,
            api.elb.register_targets().target_group_arn(planned.text("target_group_arn")).targets(target(planned))
        )?;
        Ok(id(planned))
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        let result = call!(
            api,
            api.elb.deregister_targets().target_group_arn(prior.text("target_group_arn")).targets(target(prior))
        );
        unless(result, |fault| fault.code == "InvalidTarget").map(drop)
    }

    async fn sketch(&self, _: Api<'_>, id: &str) -> Result<Value> {
        let (group, target, port) = match id.split(',').collect::<Vec<_>>()[..] {
            [group, target] => (group, target, None),
            [group, target, port] => (group, target, Some(port.parse::<i64>()?)),
            _ => bail!("write the ID as GROUP_ARN,TARGET or GROUP_ARN,TARGET,PORT"),
        };
        Ok(Value::object([("target_group_arn", group.into()), ("target_id", target.into()), ("port", port.into())]))
    }
}
