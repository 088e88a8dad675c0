//! `kubernetes_api`

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Provision, Role, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::{facts, version};
use kprov_lang::{Diagnostic, Type, Value};

use super::client::Clients;
use super::{API, cluster_attribute, ghosts};
use crate::daemon::{self, Daemon};

pub struct ApiServer(pub Arc<Clients>);

#[async_trait]
impl Resource for ApiServer {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            daemon::host_attribute(),
            daemon::service_attribute("kube-apiserver.service"),
            Attr::optional("address", Type::String, "Where it listens, seen from its host.").default("127.0.0.1"),
            Attr::optional("port", Type::Number, "The port that it listens on.").default(6443),
            daemon::units_attribute(),
            version::attribute(),
        ];
        let doc = "Waits until the API server on one host is ready.";
        Schema::new(API, doc, own.into_iter().chain(daemon::step_attributes())).role(Role::Gate { rank: 1 })
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        whole_number(draft, "port", 1..=65535)?;
        if let Some(cluster) = daemon::related_name(draft, "cluster") {
            draft.provides(Provision::shared(facts::kubernetes_api(&cluster)));
        }
        daemon::plan_gate(draft)
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let Ok(host) = self.0.pool.host_untyped(ctx, prior.text("host")) else {
            return Ok(Observed::Failing(prior.clone(), "its machine is gone".into()));
        };
        let server = self.0.server(ctx, &ctx.object_untyped(prior.text("cluster"))?, prior)?;
        let (ready, running) = tokio::join!(server.confirm_ready(), server.version());
        let found = version::observe(prior, &running.unwrap_or_default());
        let Err(trouble) = ready else { return Ok(Observed::Present(found)) };
        // If the host itself is out of reach, nothing is known of the server.
        host.check(":").await?;
        Ok(Observed::Failing(found, format!("{trouble:#}")))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let daemon = Daemon::of(&self.0.pool, ctx, planned)?;
        let server = self.0.server(ctx, &ctx.object_untyped(planned.text("cluster"))?, planned)?;
        let ready = || async {
            server.confirm_ready().await?;
            version::confirm(planned, &server.version().await?)?;
            ghosts::remove(&self.0, ctx, planned).await
        };
        daemon.wait_for(ctx, "the API server to be ready", planned, ready).await?;
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }
}
