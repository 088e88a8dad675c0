//! Kubernetes: API servers, nodes and manifests.

mod api;
mod casualties;
mod chart;
pub mod client;
mod cluster;
pub mod documents;
mod drain;
mod eviction;
mod ghosts;
pub mod health;
mod helm;
mod kubelet;
mod manifests;
mod marks;
mod names;
mod node;
pub mod objects;
mod pruning;
mod rehearsal;
mod rivalry;
mod sandbox;
mod skew;
pub mod workloads;
mod yaml;

use std::sync::Arc;

use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Need, Outlook, Precedence, Provider};
use kprov_contract::{Change, Plan};
use kprov_kit::{facts, version};
use kprov_lang::{Diagnostic, Type};
use kprov_ssh::Pool;
use serde_json::Value as Json;

use crate::daemon::related_name;
use client::Clients;
pub use health::node::confirm_ready;
pub use helm::Helm;

const CLUSTER: &str = "kubernetes_cluster";
const API: &str = "kubernetes_api";
const NODE: &str = "kubernetes_node";
const DRAIN: &str = "kubernetes_drain";
const HEALTH: &str = "kubernetes_health";
const MANIFESTS: &str = "kubernetes_manifests";

/// What apply relies on from the plan.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Memory {
    claims: pruning::Claims,
    rolls: ghosts::Rolls,
}

pub struct Kubernetes(Arc<Clients>);

impl Kubernetes {
    pub fn new(pool: Arc<Pool>) -> Kubernetes {
        Kubernetes(Arc::new(Clients::new(pool)))
    }
}

#[async_trait]
impl Provider for Kubernetes {
    fn patience(&self, object: &kprov_lang::Value) -> Option<std::time::Duration> {
        kprov_kit::duration::of(object, "timeout").ok()
    }

    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(cluster::Cluster),
            Arc::new(api::ApiServer(self.0.clone())),
            Arc::new(node::Node(self.0.clone())),
            Arc::new(health::Health(self.0.clone())),
            Arc::new(drain::Drain(self.0.clone())),
            Arc::new(manifests::Manifests(self.0.clone())),
        ]
    }

    fn arrange(&self, changes: &[Change]) -> Vec<Precedence> {
        skew::arrange(changes)
    }

    async fn foresee(&self, outlook: &Outlook) {
        let (claims, (), (), ()) = tokio::join!(
            pruning::foresee(&self.0, outlook),
            rehearsal::foresee(&self.0, outlook),
            casualties::foresee(&self.0, outlook),
            skew::foresee(&self.0, outlook)
        );
        *self.0.memory() = Memory { claims, rolls: ghosts::foresee(outlook) };
    }

    fn memory(&self) -> Option<String> {
        serde_json::to_string(&*self.0.memory()).ok()
    }

    fn recall(&self, memory: &str) {
        *self.0.memory() = serde_json::from_str(memory).unwrap_or_default();
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        let findings = version::check(plan, API, "Kubernetes");
        let findings = if findings.is_empty() { version::check(plan, NODE, "the kubelet") } else { findings };
        [findings, rivalry::check(plan)].concat()
    }
}

fn cluster_attribute() -> Attr {
    Attr::required("cluster", Type::String, "The `id` of the `kubernetes_cluster`.").lives_in(CLUSTER)
}

/// The need is optional because a cluster's API servers may be someone else's.
fn needs_api(draft: &mut Draft) {
    if let Some(cluster) = related_name(draft, "cluster") {
        draft.needs(Need::any(facts::kubernetes_api(&cluster)).optional());
    }
}

/// The string at a JSON pointer, or nothing.
pub fn string<'a>(object: &'a Json, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Json::as_str).unwrap_or_default()
}

/// The array at a JSON pointer, or nothing.
pub fn array<'a>(object: &'a Json, pointer: &str) -> &'a [Json] {
    object.pointer(pointer).and_then(Json::as_array).map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(object: &'a Json, kind: &str) -> Option<&'a Json> {
    array(object, "/status/conditions").iter().find(|condition| condition["type"] == kind)
}

pub fn holds(object: &Json, kind: &str) -> bool {
    condition(object, kind).is_some_and(|condition| condition["status"] == "True")
}
