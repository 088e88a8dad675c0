//! Kubernetes: API servers, nodes and manifests.

mod access;
mod api;
mod casualties;
pub mod client;
mod cluster;
pub mod documents;
mod drain;
mod encryption;
mod eviction;
mod ghosts;
pub mod health;
mod helm;
mod kubelet;
mod kubelet_versions;
mod leaving;
mod manifests;
mod marks;
mod names;
mod node;
pub mod objects;
mod provider;
mod pruning;
mod rehearsal;
pub mod replies;
mod resources;
mod restart;
mod rivalry;
mod sandbox;
mod skew;
mod staging;
pub mod workloads;
pub mod yaml;

use kprov_contract::Precedence;
use kprov_contract::prelude::*;

use crate::daemon::Step;
use crate::version;
pub use access::{Admins, Revocation};
pub use casualties::UNLISTED_PODS;
pub use encryption::{EncryptionKeys, SecretsRewrite};
pub use health::node::confirm_ready;
pub use helm::Helm;
pub use kubelet_versions::{POOL_LABEL, pool_of};
pub use marks::Marks;
pub use provider::Kubernetes;
pub use resources::{ApiGate, Cluster, Drain, HealthGate, Manifests, NodeGate};

#[async_trait::async_trait]
impl Provider for Kubernetes {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; Cluster, ApiGate, NodeGate, HealthGate, Drain, Manifests, Admins, Revocation, EncryptionKeys, SecretsRewrite, restart::Restart)
    }

    fn patience(&self, object: &Value) -> Option<Duration> {
        Text::parse(Partial::<Step>::of(object).text(Step::TIMEOUT)?).ok()
    }

    fn arrange(&self, changes: &[Change]) -> Vec<Precedence> {
        skew::arrange(changes).into_iter().chain(leaving::arrange(changes)).collect()
    }

    async fn foresee(&self, outlook: &Outlook) {
        let (claims, (), (), ()) = tokio::join!(
            pruning::foresee(&self.clients, outlook),
            rehearsal::foresee(&self.clients, outlook),
            casualties::foresee(&self.clients, outlook),
            skew::foresee(&self.clients, outlook)
        );
        tokio::join!(access::foresee(self, outlook), encryption::foresee(self, outlook));
        *self.memory.lock() = provider::Memory { claims, rolls: ghosts::foresee(outlook) };
    }

    fn memory(&self) -> Option<String> {
        serde_json::to_string(&*self.memory.lock()).ok()
    }

    fn recall(&self, memory: &str) {
        *self.memory.lock() = serde_json::from_str(memory).unwrap_or_default();
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        let servers = version::check(plan, ApiGate::CLUSTER, "Kubernetes");
        let versions = if servers.is_empty() { kubelet_versions::check(plan) } else { servers };
        [versions, rivalry::check(plan), access::check(plan), encryption::check(plan)].concat()
    }
}
