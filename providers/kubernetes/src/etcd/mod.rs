//! etcd: founding, joining and leaving, one member at a time and never at the cost of quorum.

mod client;
mod cluster;
mod disk;
pub mod edition;
mod join;
mod member;
mod membership;
mod objects;
mod outlook;
mod quorum;
mod rollout;
mod session;
mod snapshot;
pub mod survey;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use kprov_contract::dynamic::Resource;
use kprov_contract::{Attr, Context, Observed, Outlook, Provider, ReadRequest};
use kprov_contract::{Plan, Turn};
use kprov_kit::attrs::Attrs;
use kprov_kit::version;
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::Pool;
use kprov_state::Unit;

pub use client::{Id, verify_snapshot};
pub use membership::{describe as describe_alarm, is_alarmed, remedy as alarm_remedy};
pub use objects::{Cluster, Join, Member, Membership, Snapshot};
use session::Session;
pub use snapshot::take as take_snapshot;
use survey::Survey;

const CLUSTER: &str = "etcd_cluster";
const JOIN: &str = "etcd_join";
const MEMBER: &str = "etcd_member";
const MEMBERSHIP: &str = "etcd_membership";

pub struct Etcd(Arc<Session>);

impl Etcd {
    pub fn new(pool: Arc<Pool>) -> Etcd {
        Etcd(Arc::new(Session::new(pool)))
    }
}

#[async_trait]
impl Provider for Etcd {
    fn patience(&self, object: &Value) -> Option<std::time::Duration> {
        kprov_kit::duration::of(object, "timeout").ok()
    }

    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(cluster::Cluster(self.0.clone())),
            Arc::new(join::Join(self.0.clone())),
            Arc::new(member::Member(self.0.clone())),
            Arc::new(membership::Membership(self.0.clone())),
            Arc::new(snapshot::Snapshot(self.0.clone())),
        ]
    }

    /// One survey of a cluster answers for all of its objects, and is kept for [`Etcd::check`].
    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let mut surveys: HashMap<&str, Result<Arc<Survey>>> = HashMap::new();
        let mut found = Vec::new();
        for ReadRequest { resource, ctx, prior } in requests {
            let observe = match &*ctx.address().kind {
                JOIN => join::observe,
                MEMBER => member::observe,
                MEMBERSHIP => membership::observe,
                _ => {
                    found.push(resource.read(ctx, prior).await);
                    continue;
                }
            };
            let cluster = prior.text("cluster");
            if !surveys.contains_key(cluster) {
                surveys.insert(cluster, self.0.survey_for_plan(ctx, cluster).await);
            }
            found.push(match &surveys[cluster] {
                Ok(survey) => observe(survey, prior),
                Err(error) => Err(anyhow!("{error:#}")),
            });
        }
        found
    }

    async fn foresee(&self, outlook: &Outlook) {
        outlook::foresee(&self.0, outlook);
    }

    async fn mark_edition(&self, ctx: &Context, edition: u64) -> Result<()> {
        edition::mark(&self.0, ctx, edition).await
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        let mut findings = rollout::check(&self.0, plan);
        findings.extend(version::check(plan, MEMBER, "etcd"));
        findings
    }

    fn describe_turn(&self, _plan: &Plan, _wave: usize, turn: &Turn) -> Option<String> {
        let memory = self.0.memory();
        let turns = memory.turns.get(&rollout::turn_key(&turn.unit))?;
        let summaries: Vec<_> = turns.iter().filter_map(|turn| turn.summary.as_deref()).collect();
        (!summaries.is_empty()).then(|| summaries.join("; "))
    }

    async fn guard(&self, ctx: &Context, unit: &Unit) -> Result<()> {
        rollout::guard(&self.0, ctx, unit).await
    }

    async fn guard_step(&self, ctx: &Context) -> Result<()> {
        rollout::guard_step(&self.0, ctx).await
    }

    fn memory(&self) -> Option<String> {
        serde_json::to_string(&*self.0.memory()).ok()
    }

    fn recall(&self, memory: &str) {
        *self.0.memory() = serde_json::from_str(memory).unwrap_or_default();
    }
}

fn cluster_attribute() -> Attr {
    Attr::required("cluster", Type::String, "The `id` of the `etcd_cluster`.").lives_in(CLUSTER)
}

/// The live objects of one type that belong to a cluster.
fn objects_of(ctx: &Context, kind: &str, cluster: &str) -> Vec<Value> {
    let all = ctx.objects_untyped(kind).into_iter().map(|object| object.attributes.clone());
    all.filter(|object| object.text("cluster") == cluster).collect()
}
