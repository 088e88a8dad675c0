//! `aws_lb_target_group`.

use aws_sdk_elasticloadbalancingv2::types::{self, Matcher, TargetGroupAttribute};

use super::owning::{PROTOCOLS, check_name, list, made_here, name, ours_or_none, with_tags};
use crate::prelude::*;

const DELAY: &str = "deregistration_delay.timeout_seconds";
const CLIENT_IP: &str = "preserve_client_ip.enabled";

/// The targets of a listener.
#[derive(Schema)]
#[schema(resource = "aws_lb_target_group", refine = deriving_id)]
pub struct TargetGroup {
    /// Its name.
    #[schema(optional, force_new)]
    pub name: Computed<String>,
    /// Its VPC.
    #[schema(required, force_new)]
    pub vpc_id: Option<String>,
    /// The targets' port.
    #[schema(required, force_new)]
    pub port: Option<i32>,
    /// The targets' protocol.
    #[schema(required, one_of = PROTOCOLS, force_new)]
    pub protocol: Option<String>,
    /// What the targets are.
    #[schema(default = "instance", one_of = &["instance", "ip"], force_new)]
    pub target_type: Option<String>,
    /// Seconds that a removed target keeps its connections.
    #[schema(optional)]
    pub deregistration_delay: Computed<String>,
    /// Whether targets see the client's address. A target can't then call itself.
    #[schema(optional)]
    pub preserve_client_ip: Computed<String>,
    /// How targets are checked.
    #[schema(optional)]
    pub health_check: Computed<Block<HealthCheck>>,
    /// Its ARN.
    pub arn: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema)]
pub struct HealthCheck {
    /// How to ask.
    #[schema(optional, one_of = &["TCP", "HTTP", "HTTPS"])]
    pub protocol: Computed<String>,
    /// A port, or `traffic-port`.
    #[schema(optional)]
    pub port: Computed<String>,
    /// The path to ask for.
    #[schema(optional)]
    pub path: Computed<String>,
    /// The statuses that count as healthy.
    #[schema(optional)]
    pub matcher: Computed<String>,
    /// Seconds between checks.
    #[schema(optional)]
    pub interval: Computed<i32>,
    /// Seconds to wait for an answer.
    #[schema(optional)]
    pub timeout: Computed<i32>,
    /// Successes that make a target healthy.
    #[schema(optional)]
    pub healthy_threshold: Computed<i32>,
    /// Failures that make it unhealthy.
    #[schema(optional)]
    pub unhealthy_threshold: Computed<i32>,
}

fn deriving_id(schema: Schema) -> Schema {
    schema.deriving(&[Tagged::ID.name, TargetGroup::ARN.name], &[TargetGroup::NAME.name])
}

async fn all(api: Api<'_>) -> Result<Vec<types::TargetGroup>> {
    Ok(pages!(api, api.elb.describe_target_groups(), target_groups, next_marker, set_marker))
}

macro_rules! checked {
    ($request:expr, $check:ident) => {{
        let is_http = $check.protocol.given().as_deref() != Some("TCP");
        let codes = $check.matcher.given().filter(|_| is_http);
        ($request.set_health_check_protocol($check.protocol.chosen()).set_health_check_port($check.port.given()))
            .set_health_check_path($check.path.given().filter(|_| is_http))
            .set_matcher(codes.map(|codes| Matcher::builder().http_code(codes).build()))
            .set_health_check_interval_seconds($check.interval.known().copied())
            .set_health_check_timeout_seconds($check.timeout.known().copied())
            .set_healthy_threshold_count($check.healthy_threshold.known().copied())
            .set_unhealthy_threshold_count($check.unhealthy_threshold.known().copied())
    }};
}

#[async_trait]
impl Kind for TargetGroup {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        if let Some(check) = draft.config().items(Self::HEALTH_CHECK).pop()
            && check.text(HealthCheck::PROTOCOL) == Some("TCP")
            && let Some(name) =
                [HealthCheck::PATH, HealthCheck::MATCHER].iter().find(|it| check.text(**it).given().is_some())
        {
            let error = draft.invalid(Self::HEALTH_CHECK, format!("a TCP health check has no `{name}`"));
            return Err(error.help("remove it, or set `protocol` to HTTP or HTTPS"));
        }
        check_name(draft, Self::NAME)
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |_, group: types::TargetGroup, tagged| {
            Ok(TargetGroup {
                name: seen(group.target_group_name),
                vpc_id: group.vpc_id,
                port: group.port,
                protocol: group.protocol.given(),
                target_type: group.target_type.given(),
                deregistration_delay: Computed::Null,
                preserve_client_ip: Computed::Null,
                health_check: Computed::Known(Block(Some(HealthCheck {
                    protocol: said(group.health_check_protocol),
                    port: seen(group.health_check_port),
                    path: seen(group.health_check_path),
                    matcher: seen(group.matcher.and_then(|matcher| matcher.http_code)),
                    interval: seen(group.health_check_interval_seconds),
                    timeout: seen(group.health_check_timeout_seconds),
                    healthy_threshold: seen(group.healthy_threshold_count),
                    unhealthy_threshold: seen(group.unhealthy_threshold_count),
                }))),
                arn: seen(group.target_group_arn),
                tagged,
            })
        };
        let mut found = with_tags(api, objects, all(api).await?, types::TargetGroup::target_group_arn, show).await?;
        for it in found.iter_mut().flatten().flatten() {
            let reply = call!(api, api.elb.describe_target_group_attributes().target_group_arn(it.tagged.id.get()?))?;
            let setting = |key| reply.attributes().iter().find(|one| one.key() == Some(key))?.value();
            (it.deregistration_delay, it.preserve_client_ip) = (said(setting(DELAY)), said(setting(CLIENT_IP)));
        }
        Ok(found)
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        made_here(api, &self.rivals(api).await?).await
    }

    async fn rivals(&self, api: Api<'_>) -> Result<Vec<String>> {
        let (all, name) = (all(api).await?.into_iter(), Some(name(api, &self.name)));
        Ok(all.filter(|group| group.target_group_name == name).filter_map(|group| group.target_group_arn).collect())
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        if let Some(arn) = ours_or_none(api, &self.rivals(api).await?).await? {
            return Ok(arn);
        }
        let mut request = (api.elb.create_target_group().name(name(api, &self.name)).set_vpc_id(self.vpc_id.clone()))
            .set_port(self.port)
            .set_protocol(self.protocol.chosen())
            .set_target_type(self.target_type.chosen())
            .set_tags(list(self.tagged.initial(api)));
        if let Some(check) = block(&self.health_check) {
            request = checked!(request, check);
        }
        reported(call_once!(api, request)?.target_groups().iter().find_map(|group| group.target_group_arn()), "ARN")
    }

    async fn converge(&self, api: Api<'_>, arn: &str, current: &Self) -> Result<()> {
        let delay = changed(&current.deregistration_delay, &self.deregistration_delay);
        let client_ip = changed(&current.preserve_client_ip, &self.preserve_client_ip);
        for (value, key) in [delay.zip(Some(DELAY)), client_ip.zip(Some(CLIENT_IP))].into_iter().flatten() {
            let attribute = TargetGroupAttribute::builder().key(key).value(value).build();
            call!(api, api.elb.modify_target_group_attributes().target_group_arn(arn).attributes(attribute))?;
        }
        if let Some(check) = changed_block(&current.health_check, &self.health_check) {
            call!(api, checked!(api.elb.modify_target_group().target_group_arn(arn), check))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, arn: &str) -> Result<()> {
        call!(api, api.elb.delete_target_group().target_group_arn(arn)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, arn: &str) -> Result<Vec<String>> {
        let group = all(api).await?.into_iter().find(|group| group.target_group_arn() == Some(arn));
        Ok(group.and_then(|group| group.load_balancer_arns).unwrap_or_default())
    }
}
