//! `aws_lb_target_group_attachment`.

use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealthDescription};

use crate::prelude::*;

/// One target of a group. Import it as `GROUP,TARGET[,PORT]`.
#[derive(Schema)]
#[schema(resource = "aws_lb_target_group_attachment")]
pub struct Attachment {
    /// The group.
    #[schema(force_new)]
    pub target_group_arn: String,
    /// An instance or an address.
    #[schema(force_new)]
    pub target_id: String,
    /// The target's port, if it isn't the group's.
    #[schema(force_new)]
    pub port: Option<i32>,
    /// Its ID, as `import` takes it.
    #[schema(derived_from(target_group_arn, target_id, port))]
    pub id: Computed<String>,
}

impl Attachment {
    fn target(&self) -> TargetDescription {
        TargetDescription::builder().id(&self.target_id).set_port(self.port).build()
    }

    fn id(&self) -> String {
        let port = self.port.map(|port| format!(",{port}")).unwrap_or_default();
        format!("{},{}{port}", self.target_group_arn, self.target_id)
    }

    fn is_listed_as(&self, health: &TargetHealthDescription) -> bool {
        let reason = health.target_health().and_then(|health| health.reason()).map(|reason| reason.as_str());
        health.target().is_some_and(|it| it.id() == Some(&self.target_id) && self.port.or(it.port) == it.port)
            && !matches!(reason, Some("Target.NotRegistered" | "Target.DeregistrationInProgress"))
    }
}

#[async_trait]
impl Kind for Attachment {
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let mut targets = BTreeMap::new();
        for arn in BTreeSet::from_iter(texts(objects, Self::TARGET_GROUP_ARN)) {
            let reply =
                unless(call!(api, api.elb.describe_target_health().target_group_arn(arn)), Fault::is_not_found)?;
            targets.insert(arn, reply.and_then(|reply| reply.target_health_descriptions).unwrap_or_default());
        }
        let show = |known: Attachment| {
            let is_attached = targets[&*known.target_group_arn].iter().any(|health| known.is_listed_as(health));
            is_attached.then(|| Attachment { id: known.id().into(), ..known })
        };
        Ok(each_decoded(objects, show))
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        Ok(self.observed(api).await?.iter().map(Self::id).collect())
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        call!(api, api.elb.register_targets().target_group_arn(&self.target_group_arn).targets(self.target()))?;
        Ok(self.id())
    }

    async fn delete(&self, api: Api<'_>, _: &str) -> Result<()> {
        let request = api.elb.deregister_targets().target_group_arn(&self.target_group_arn).targets(self.target());
        unless(call!(api, request), |fault| fault.code == "InvalidTarget").map(drop)
    }

    async fn sketch(_: Api<'_>, id: &str) -> Result<Value> {
        let (group, target, port) = match id.split(',').collect::<Vec<_>>()[..] {
            [group, target] => (group, target, None),
            [group, target, port] => (group, target, Some(port.parse()?)),
            _ => bail!("write the ID as GROUP_ARN,TARGET or GROUP_ARN,TARGET,PORT"),
        };
        Ok(Attachment { target_group_arn: group.into(), target_id: target.into(), port, id: Computed::Null }.to_value())
    }
}
