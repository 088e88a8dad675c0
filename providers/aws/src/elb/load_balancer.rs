//! `aws_lb`.

use aws_sdk_elasticloadbalancingv2::types::{self, LoadBalancerAttribute, LoadBalancerStateEnum as State};

use super::owning::{check_name, list, made_here, name, ours_or_none, with_tags};
use crate::prelude::*;

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const PROTECTION: &str = "deletion_protection.enabled";

/// A load balancer.
#[derive(Schema)]
#[schema(resource = "aws_lb", refine = deriving_id)]
pub struct LoadBalancer {
    /// Its name.
    #[schema(optional, force_new)]
    pub name: Computed<String>,
    /// Its kind.
    #[schema(default = "application", one_of = &["application", "network"], force_new)]
    pub load_balancer_type: Option<String>,
    /// Whether it has only private addresses.
    #[schema(default = false, force_new)]
    pub internal: bool,
    /// Its subnets, one to a zone.
    pub subnets: BTreeSet<String>,
    /// Its security groups.
    #[schema(optional)]
    pub security_groups: Computed<BTreeSet<String>>,
    /// Whether a network load balancer uses targets in every zone.
    #[schema(default = false)]
    pub enable_cross_zone_load_balancing: bool,
    /// Whether AWS refuses to delete it.
    #[schema(default = false)]
    pub enable_deletion_protection: bool,
    /// Its ARN.
    pub arn: Computed<String>,
    /// Its DNS name.
    pub dns_name: Computed<String>,
    /// The zone of that name, for an alias record.
    pub zone_id: Computed<String>,
    /// Its VPC.
    pub vpc_id: Computed<String>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

fn deriving_id(schema: Schema) -> Schema {
    schema.deriving(&[Tagged::ID.name, LoadBalancer::ARN.name, LoadBalancer::DNS_NAME.name], &[LoadBalancer::NAME.name])
}

async fn all(api: Api<'_>) -> Result<Vec<types::LoadBalancer>> {
    Ok(pages!(api, api.elb.describe_load_balancers(), load_balancers, next_marker, set_marker))
}

/// Application load balancers always balance across zones, so only these have the switch.
fn is_network(kind: Option<impl AsRef<str>>) -> bool {
    kind.is_some_and(|kind| kind.as_ref() == "network")
}

#[async_trait]
impl Kind for LoadBalancer {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        let has_groups = |groups: &Value| !groups.items().is_empty() || groups.is_unknown();
        let had_groups = draft.prior().map(|prior| has_groups(prior.value(Self::SECURITY_GROUPS)));
        if is_network(draft.text(Self::LOAD_BALANCER_TYPE))
            && had_groups.is_some_and(|had| had != has_groups(draft.value(Self::SECURITY_GROUPS)))
        {
            draft.replace(Self::SECURITY_GROUPS);
        }
        let is_free = |name: &str| !name.starts_with("internal-");
        names::require(draft, Self::NAME, is_free, "one that doesn't start with `internal-`")?;
        check_name(draft, Self::NAME)
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |known: Partial<Self>, lb: types::LoadBalancer, tagged| {
            Ok(LoadBalancer {
                name: said(lb.load_balancer_name()),
                load_balancer_type: lb.r#type.given(),
                internal: lb.scheme().is_some_and(|scheme| scheme.as_str() == "internal"),
                subnets: lb.availability_zones().iter().filter_map(|zone| zone.subnet_id.clone()).collect(),
                security_groups: Computed::Known(lb.security_groups.into_iter().flatten().collect()),
                enable_cross_zone_load_balancing: known.is(Self::ENABLE_CROSS_ZONE_LOAD_BALANCING),
                enable_deletion_protection: false,
                arn: seen(lb.load_balancer_arn),
                dns_name: seen(lb.dns_name),
                zone_id: seen(lb.canonical_hosted_zone_id),
                vpc_id: seen(lb.vpc_id),
                tagged,
            })
        };
        let mut found = with_tags(api, objects, all(api).await?, types::LoadBalancer::load_balancer_arn, show).await?;
        for lb in found.iter_mut().flatten().flatten() {
            let reply = call!(api, api.elb.describe_load_balancer_attributes().load_balancer_arn(lb.tagged.id.get()?))?;
            let is_on = |key| reply.attributes().iter().any(|it| it.key() == Some(key) && it.value() == Some("true"));
            if is_network(lb.load_balancer_type.as_ref()) {
                lb.enable_cross_zone_load_balancing = is_on(CROSS_ZONE);
            }
            lb.enable_deletion_protection = is_on(PROTECTION);
        }
        Ok(found)
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        made_here(api, &self.rivals(api).await?).await
    }

    async fn rivals(&self, api: Api<'_>) -> Result<Vec<String>> {
        let (all, name) = (all(api).await?.into_iter(), Some(name(api, &self.name)));
        Ok(all.filter(|lb| lb.load_balancer_name == name).filter_map(|lb| lb.load_balancer_arn).collect())
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        if let Some(arn) = ours_or_none(api, &self.rivals(api).await?).await? {
            return Ok(arn);
        }
        let request = (api.elb.create_load_balancer().name(name(api, &self.name)))
            .set_type(self.load_balancer_type.chosen())
            .scheme(if self.internal { "internal" } else { "internet-facing" }.into())
            .set_subnets(strings(&self.subnets))
            .set_security_groups(self.security_groups.known().and_then(strings))
            .set_tags(list(self.tagged.initial(api)));
        reported(call_once!(api, request)?.load_balancers().iter().find_map(|lb| lb.load_balancer_arn()), "ARN")
    }

    async fn converge(&self, api: Api<'_>, arn: &str, current: &Self) -> Result<()> {
        let switch = |key: &str, on: bool| {
            let attribute = LoadBalancerAttribute::builder().key(key).value(on.to_string()).build();
            api.elb.modify_load_balancer_attributes().load_balancer_arn(arn).attributes(attribute)
        };
        let crosses = self.enable_cross_zone_load_balancing;
        if is_network(self.load_balancer_type.as_ref()) && current.enable_cross_zone_load_balancing != crosses {
            call!(api, switch(CROSS_ZONE, crosses))?;
        }
        if current.enable_deletion_protection != self.enable_deletion_protection {
            call!(api, switch(PROTECTION, self.enable_deletion_protection))?;
        }
        let look = || async {
            let reply = call!(api, api.elb.describe_load_balancers().load_balancer_arns(arn))?;
            let state = reply.load_balancers().first().and_then(|lb| lb.state());
            match state.and_then(|state| state.code()) {
                Some(State::Active | State::ActiveImpaired) => Ok(Poll::Ready(())),
                Some(State::Failed) => bail!("it failed: {}", state.and_then(|it| it.reason()).unwrap_or_default()),
                _ => Ok(Poll::Pending("provisioning".into())),
            }
        };
        api.ctx.wait_for("the load balancer to be active", SETTLE, look).await?;
        if current.subnets != self.subnets {
            call!(api, api.elb.set_subnets().load_balancer_arn(arn).set_subnets(strings(&self.subnets)))?;
        }
        if let Some(groups) = changed(&current.security_groups, &self.security_groups) {
            call!(api, api.elb.set_security_groups().load_balancer_arn(arn).set_security_groups(strings(groups)))?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, arn: &str) -> Result<()> {
        call!(api, api.elb.delete_load_balancer().load_balancer_arn(arn)).map(drop)
    }
}
