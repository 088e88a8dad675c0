//! `host_upgrade_check`: the preflight of many hosts in service, ahead of a rollout.
//!
//! A host's own preflight waits for its turn, by when earlier nodes have moved. This belongs to no
//! rollout unit and finds the hosts by name, so it can come before every turn.

use futures::{StreamExt, TryStreamExt, stream};
use kprov_contract::prelude::*;

use super::arguments::paths;
use super::fitness::{self, Finding, Fitness};
use super::preflight::HostPreflight;
use super::provider::HostProvider;
use super::script::script;

const HOSTS_AT_ONCE: usize = 128;

/// Checks hosts that are in service, all at once, when it is created and when what it asks of them changes.
#[derive(Schema, Clone)]
#[schema(resource = "host_upgrade_check")]
pub struct HostUpgradeCheck {
    /// Names of hosts. One that has yet to pass its `host_preflight`, or cannot be reached, is left to that.
    pub hosts: Vec<String>,
    #[schema(flatten)]
    pub fitness: Fitness,
}

impl Resource<HostUpgradeCheck> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostUpgradeCheck>) -> Result<(), Diagnostic> {
        let is_kept = |prior: &Value, name: &str| prior.attr(name) == draft.planned().whole().attr(name);
        if draft.prior().is_some_and(|prior| Fitness::attributes().iter().all(|it| is_kept(prior.whole(), &it.name))) {
            draft.keep_prior(HostUpgradeCheck::HOSTS);
        }
        paths(draft, Fitness::CNI_CONFIG).map(drop)
    }

    async fn create(&self, ctx: &Context, planned: HostUpgradeCheck) -> Result<HostUpgradeCheck> {
        let (wanted, survey) = (&planned.fitness, script(&fitness::survey(&planned.fitness)));
        let looks: Vec<_> = planned.hosts.iter().map(|name| self.look(ctx, wanted, name, &survey)).collect();
        let findings: Vec<_> = stream::iter(looks).buffered(HOSTS_AT_ONCE).try_collect().await?;
        fitness::refuse(ctx, planned.hosts.iter().map(String::as_str).zip(findings)).map(|()| planned)
    }

    async fn update(&self, ctx: &Context, _: HostUpgradeCheck, planned: HostUpgradeCheck) -> Result<HostUpgradeCheck> {
        self.create(ctx, planned).await
    }
}

impl HostProvider {
    async fn look(&self, ctx: &Context, wanted: &Fitness, name: &str, survey: &str) -> Result<Vec<Finding>> {
        let Some(preflight) = ctx.providing::<HostPreflight>(&facts::preflight(name))?.pop() else { return Ok(vec![]) };
        // A dead node must not block the plan that replaces it.
        match async { self.host(ctx, &preflight.on)?.hurried().run(survey).await }.await {
            Ok(output) => Ok(fitness::judge(wanted, &output.success().with_context(|| format!("on {name}"))?)),
            Err(error) => {
                ctx.progress(format!("leaving {name} to its own preflight: {error:#}"));
                Ok(Vec::new())
            }
        }
    }
}
