//! `host_upgrade_check`: the preflight of many hosts in service, ahead of a rollout.
//!
//! A host's own preflight waits for its turn, by when earlier nodes have moved. This belongs to no
//! rollout unit and finds the hosts by name, so it can come before every turn.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::Pool;

use super::{fitness, script};

const HOSTS_AT_ONCE: usize = 128;

pub struct HostUpgradeCheck(pub Arc<Pool>);

#[async_trait]
impl Resource for HostUpgradeCheck {
    fn schema(&self) -> Schema {
        let hosts =
            "Names of hosts. One that has yet to pass its `host_preflight`, or cannot be reached, is left to that.";
        let hosts = Attr::required("hosts", Type::list(Type::String), hosts);
        let doc =
            "Checks hosts that are in service, all at once, when it is created and when what it asks of them changes.";
        Schema::new("host_upgrade_check", doc, [hosts].into_iter().chain(fitness::attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if draft.prior.is_some_and(|prior| !fitness::differs(prior, draft.planned())) {
            draft.keep_prior("hosts");
        }
        fitness::validate(draft)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let survey = script(&fitness::survey(planned));
        let looks: Vec<_> = planned.texts("hosts").map(|name| self.look(ctx, planned, name, &survey)).collect();
        let findings = stream::iter(looks).buffered(HOSTS_AT_ONCE).try_collect().await?;
        fitness::refuse(ctx, findings).map(|()| planned.clone())
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }
}

impl HostUpgradeCheck {
    async fn look<'a>(
        &self,
        ctx: &Context,
        wanted: &Value,
        name: &'a str,
        survey: &str,
    ) -> Result<(&'a str, Vec<fitness::Finding>)> {
        let Some(preflight) = ctx.providing_untyped(&facts::preflight(name)).pop() else {
            return Ok((name, Vec::new()));
        };
        // A dead node must not block the plan that replaces it.
        match async { self.0.host_untyped(ctx, preflight.text("host"))?.hurried().run(survey).await }.await {
            Ok(output) => Ok((name, fitness::judge(wanted, &output.success().with_context(|| format!("on {name}"))?))),
            Err(error) => {
                ctx.progress(format!("leaving {name} to its own preflight: {error:#}"));
                Ok((name, Vec::new()))
            }
        }
    }
}
