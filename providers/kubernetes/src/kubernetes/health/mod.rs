//! The one definition of a working Kubernetes cluster, which gates, refreshes, `status` and `doctor` all use.

pub(super) mod admission;
mod gate;
pub(super) mod leaders;
pub(super) mod node;
mod traffic;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures::{StreamExt, stream};
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use serde_json::Value as Json;

pub use gate::Health;
pub use traffic::dns_endpoints;

use super::client::{Api, Clients};
use super::{NODE, string};
use crate::daemon::Daemon;
use leaders::Evidence;
use traffic::Targets;

const NODES_AT_ONCE: usize = 128;

/// The parts of a cluster, each standing on those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A node's host did not answer, so nothing is known of the rest.
    Host,
    Node,
    Leaders,
    Admission,
    Traffic,
}

pub struct Fault {
    pub part: Part,
    pub node: Option<String>,
    pub why: String,
    /// A unit has crashed too often for a wait to go on.
    hopeless: bool,
}

impl Fault {
    pub fn new(part: Part, node: Option<&str>, why: impl std::fmt::Display) -> Fault {
        Fault { part, node: node.map(str::to_owned), why: format!("{why:#}"), hopeless: false }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{node}: {}", self.why),
            None => f.write_str(&self.why),
        }
    }
}

/// Looks at the cluster of one `kubernetes_health`.
pub struct Examiner<'a> {
    api: Api<'a>,
    gate: &'a Value,
    /// Each `kubernetes_node`, and its units unless its machine is gone.
    nodes: Vec<(Value, Option<Daemon>)>,
    evidence: Evidence,
}

impl<'a> Examiner<'a> {
    /// For a cluster at rest.
    pub fn new(clients: &'a Clients, ctx: &'a Context, gate: &'a Value) -> Examiner<'a> {
        Examiner::demanding(clients, ctx, gate, Duration::ZERO, Evidence::Unexpired)
    }

    fn demanding(
        clients: &'a Clients,
        ctx: &'a Context,
        gate: &'a Value,
        proof: Duration,
        evidence: Evidence,
    ) -> Examiner<'a> {
        let names: HashSet<_> = gate.texts("nodes").collect();
        let nodes = ctx.objects_untyped(NODE).into_iter().map(|object| object.attributes.clone());
        let nodes =
            nodes.filter(|node| node.attr("cluster") == gate.attr("cluster") && names.contains(node.text("name")));
        let watched = |node: Value| {
            let daemon = Daemon::of(&clients.pool, ctx, &node).ok().map(|daemon| daemon.proven_after(proof));
            (node, daemon)
        };
        Examiner { api: clients.api(ctx, gate), gate, nodes: nodes.map(watched).collect(), evidence }
    }

    /// All that is wrong, the lowest part first. An error means that the API could not be asked.
    pub async fn faults(&self) -> Result<Vec<Fault>> {
        self.faults_of(|_| true).await
    }

    async fn faults_of(&self, chosen: impl Fn(&str) -> bool) -> Result<Vec<Fault>> {
        let registered = self.api.list("/api/v1/nodes").await?;
        let registered: HashMap<_, _> = registered.iter().map(|node| (string(node, "/metadata/name"), node)).collect();
        let targets = match self.gate.attr("dns_address").is_null() {
            true => Ok(None),
            false => Targets::find(&self.api, self.gate).await.map(Some),
        };
        let (targets, mut faults) = match targets {
            Ok(targets) => (targets, Vec::new()),
            Err(why) => (None, vec![Fault::new(Part::Traffic, None, why)]),
        };

        let nodes = self.nodes.iter().filter(|(node, _)| chosen(node.text("name")));
        let looks = nodes.map(|(node, daemon)| {
            examine(node, daemon.as_ref(), registered.get(node.text("name")).copied(), targets.as_ref())
        });
        let looks = stream::iter(looks.collect::<Vec<_>>()).buffered(NODES_AT_ONCE).collect::<Vec<_>>();
        let leases: BTreeSet<_> = self.nodes.iter().flat_map(|(node, _)| node.texts("leases")).collect();
        let (nodes, leaders, admission) =
            tokio::join!(looks, leaders::confirm(&self.api, leases, self.evidence), admission::confirm(&self.api));
        faults.extend(nodes.into_iter().filter_map(Result::err));
        faults.extend(leaders.err().map(|why| Fault::new(Part::Leaders, None, why)));
        faults.extend(admission.err().map(|why| Fault::new(Part::Admission, None, why)));
        faults.sort_by_key(|fault| fault.part);
        Ok(faults)
    }

    /// Adds the log of the unit that a fault points to.
    async fn explain(&self, error: anyhow::Error, fault: &Fault) -> anyhow::Error {
        let node = self.nodes.iter().find(|(node, _)| fault.node.as_deref() == Some(node.text("name")));
        match node {
            Some((_, Some(daemon))) if fault.part == Part::Node => daemon.with_log(error).await,
            _ => error,
        }
    }
}

/// The first thing that is wrong with one node.
async fn examine(
    gate: &Value,
    daemon: Option<&Daemon>,
    node: Option<&Json>,
    targets: Option<&Targets<'_>>,
) -> Result<(), Fault> {
    let name = gate.text("name");
    let fault = |part| move |why: anyhow::Error| Fault::new(part, Some(name), why);
    let daemon = daemon.ok_or_else(|| anyhow!("its machine is gone")).map_err(fault(Part::Host))?;
    if let Some(trouble) = daemon.trouble().await.map_err(fault(Part::Host))? {
        return Err(Fault { hopeless: trouble.is_hopeless(), ..Fault::new(Part::Node, Some(name), trouble) });
    }
    let node = node.context("it is not registered").map_err(fault(Part::Node))?;
    node::confirm_ready(gate, node).map_err(fault(Part::Node))?;
    node::confirm_serving(daemon, gate, node).await.map_err(fault(Part::Node))?;
    let Some(targets) = targets else { return Ok(()) };
    targets.reach_from(&daemon.host, name).await.map_err(fault(Part::Traffic))
}
