//! `aws_lb_listener`.

use aws_sdk_elasticloadbalancingv2::types::{self, ActionTypeEnum, Certificate};

use super::owning::{PROTOCOLS, list, made_here, ours_or_none, with_tags};
use crate::prelude::*;

/// A port of a load balancer.
#[derive(Schema)]
#[schema(resource = "aws_lb_listener", refine = deriving_id)]
pub struct Listener {
    /// Its load balancer.
    #[schema(force_new)]
    pub load_balancer_arn: String,
    /// Its port.
    #[schema(required)]
    pub port: Option<i32>,
    /// Its protocol.
    #[schema(required, one_of = PROTOCOLS)]
    pub protocol: Option<String>,
    /// Its certificate, for TLS and HTTPS.
    pub certificate_arn: Option<String>,
    /// What it does with traffic.
    #[schema(blocks = 1..=1)]
    pub default_action: Vec<DefaultAction>,
    /// Its ARN.
    pub arn: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema)]
pub struct DefaultAction {
    /// What to do.
    #[schema(rename = "type", required, one_of = &["forward"])]
    pub kind: Option<String>,
    /// Where to.
    #[schema(required)]
    pub target_group_arn: Option<String>,
}

fn deriving_id(schema: Schema) -> Schema {
    schema.deriving(&[Tagged::ID.name, Listener::ARN.name], &[Listener::LOAD_BALANCER_ARN.name])
}

fn group(listener: &Listener) -> Option<String> {
    listener.default_action.first()?.target_group_arn.given()
}

macro_rules! listening {
    ($request:expr, $planned:expr) => {{
        let action = types::Action::builder().r#type(ActionTypeEnum::Forward).set_target_group_arn(group($planned));
        let certificate = $planned.certificate_arn.given().map(|arn| Certificate::builder().certificate_arn(arn));
        ($request.set_port($planned.port).set_protocol($planned.protocol.chosen()).default_actions(action.build()))
            .set_certificates(certificate.map(|certificate| vec![certificate.build()]))
    }};
}

#[async_trait]
impl Kind for Listener {
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let mut all = Vec::new();
        for arn in texts(objects, Tagged::ID) {
            let reply = unless(call!(api, api.elb.describe_listeners().listener_arns(arn)), Fault::is_not_found)?;
            all.extend(reply.and_then(|reply| reply.listeners).unwrap_or_default());
        }
        let action =
            |it: types::Action| DefaultAction { kind: it.r#type.given(), target_group_arn: it.target_group_arn };
        let show = |_, listener: types::Listener, tagged| {
            Ok(Listener {
                load_balancer_arn: reported(listener.load_balancer_arn(), "load balancer")?,
                port: listener.port,
                protocol: listener.protocol.given(),
                certificate_arn: listener.certificates().first().and_then(|first| first.certificate_arn.clone()),
                default_action: listener.default_actions.into_iter().flatten().map(action).collect(),
                arn: seen(listener.listener_arn),
                tagged,
            })
        };
        with_tags(api, objects, all, types::Listener::listener_arn, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        made_here(api, &self.rivals(api).await?).await
    }

    async fn rivals(&self, api: Api<'_>) -> Result<Vec<String>> {
        let request = api.elb.describe_listeners().load_balancer_arn(&self.load_balancer_arn);
        let all = pages!(api, request, listeners, next_marker, set_marker).into_iter();
        Ok(all.filter(|listener| listener.port == self.port).filter_map(|listener| listener.listener_arn).collect())
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        if let Some(arn) = ours_or_none(api, &self.rivals(api).await?).await? {
            return Ok(arn);
        }
        let request = api.elb.create_listener().load_balancer_arn(&self.load_balancer_arn);
        let reply = call_once!(api, listening!(request.set_tags(list(self.tagged.initial(api))), self))?;
        reported(reply.listeners().iter().find_map(|listener| listener.listener_arn()), "ARN")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        let settings = |it: &Self| (group(it), it.port, it.protocol.clone(), it.certificate_arn.clone());
        if settings(current) != settings(self) {
            call!(api, listening!(api.elb.modify_listener().listener_arn(id), self))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.elb.delete_listener().listener_arn(id)).map(drop)
    }
}
