//! `kubernetes_api`

use kprov_contract::prelude::*;

use super::ghosts;
use super::provider::Kubernetes;
use super::resources::{ApiGate, api_fact};
use crate::daemon::{Daemon, Step};

impl Resource<ApiGate> for Kubernetes {
    fn plan(&self, draft: &mut Draft<ApiGate>) -> Result<(), Diagnostic> {
        if let Some(fact) = api_fact(draft, ApiGate::CLUSTER) {
            draft.provides(Provision::shared(fact));
        }
        Step::plan_gate(draft, ApiGate::HOST, ApiGate::SERVICE, Some(ApiGate::UNITS))
    }

    async fn read(&self, ctx: &Context, mut gate: ApiGate) -> Result<Observed<ApiGate>> {
        let Ok(host) = self.clients.pool.host(ctx, &gate.host) else {
            return Ok(Observed::Failing(gate, "its machine is gone".into()));
        };
        let server = self.clients.server(ctx, &ctx.object(&gate.cluster)?, &gate)?;
        let (ready, running) = tokio::join!(server.confirm_ready(), server.version());
        gate.pinned.observe(&running.unwrap_or_default());
        let Err(trouble) = ready else { return Ok(Observed::Present(gate)) };
        // If the host itself is out of reach, nothing is known of the server.
        host.check(":").await?;
        Ok(Observed::Failing(gate, format!("{trouble:#}")))
    }

    async fn create(&self, ctx: &Context, gate: ApiGate) -> Result<ApiGate> {
        let daemon = Daemon::new(self.clients.pool.host(ctx, &gate.host)?, &gate.service, &gate.units);
        let server = self.clients.server(ctx, &ctx.object(&gate.cluster)?, &gate)?;
        let ready = || async {
            server.confirm_ready().await?;
            gate.pinned.confirm(&server.version().await?)?;
            ghosts::remove(self, ctx, &gate.cluster).await
        };
        daemon.wait(ctx, "the API server to be ready", gate.step.timeout, ready).await?;
        Ok(gate)
    }

    async fn update(&self, ctx: &Context, _prior: ApiGate, gate: ApiGate) -> Result<ApiGate> {
        self.create(ctx, gate).await
    }
}
