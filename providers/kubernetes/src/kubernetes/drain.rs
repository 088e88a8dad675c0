//! `kubernetes_drain`

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Provision, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};

use super::client::Clients;
use super::eviction::{self, Purpose};
use super::{DRAIN, cluster_attribute, needs_api};
use crate::daemon::{self};

pub struct Drain(pub Arc<Clients>);

#[async_trait]
impl Resource for Drain {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            daemon::host_attribute(),
            Attr::required("name", Type::String, "The node's name.").force_new(),
            Attr::required("triggers", Type::map(Type::String), "The node is drained whenever these change."),
        ];
        let doc = "Cordons and drains a node before its kubelet is upgraded, and provides `drain of NAME` for the kubelet's \
                   service to need. The `kubernetes_node` lifts the cordon, after every step that needs it. Creating it drains nothing.";
        Schema::new(DRAIN, doc, own.into_iter().chain(daemon::step_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if let Some(name) = draft.get("name").as_str().map(str::to_owned) {
            let drains = draft.prior.is_some() && draft.changes("triggers");
            draft.provides(Provision::shared(facts::drain(&name)).triggering(drains));
            if drains {
                draft.disrupts(Disruption::new(Harm::Drain, format!("drains node {name}")));
                // Only now: a new kubelet waits for this resource, and may be what runs the API server.
                needs_api(draft);
            }
        }
        daemon::plan_step(draft)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        if prior.attr("triggers") != planned.attr("triggers") {
            let (api, timeout) = (self.0.api(ctx, planned), duration::of(planned, "timeout")?);
            eviction::drain(ctx, &api, planned.text("name"), Purpose::Maintenance, timeout).await?;
        }
        Ok(planned.clone())
    }
}
