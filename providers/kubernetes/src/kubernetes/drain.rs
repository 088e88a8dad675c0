//! `kubernetes_drain`

use kprov_contract::prelude::*;

use super::eviction::{self, Purpose};
use super::provider::Kubernetes;
use super::resources::{Drain, needs_api};
use crate::daemon::Step;

impl Resource<Drain> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Drain>) -> Result<(), Diagnostic> {
        if let Some(name) = draft.known(Drain::NAME) {
            let drains = draft.prior.is_some() && draft.changes(Drain::TRIGGERS);
            draft.provides(Provision::shared(facts::drain(&name)).triggering(drains));
            if drains {
                draft.disrupts(Disruption::new(Harm::Drain, format!("drains node {name}")));
                // Only now: a new kubelet waits for this resource, and may be what runs the API server.
                needs_api(draft, Drain::CLUSTER);
            }
        }
        Step::plan(draft)
    }

    async fn create(&self, _ctx: &Context, drain: Drain) -> Result<Drain> {
        Ok(drain)
    }

    async fn update(&self, ctx: &Context, prior: Drain, drain: Drain) -> Result<Drain> {
        if prior.triggers != drain.triggers {
            let api = self.clients.api(ctx, &drain.cluster);
            eviction::drain(ctx, &api, &drain.name, Purpose::Maintenance, drain.step.timeout).await?;
        }
        Ok(drain)
    }
}
