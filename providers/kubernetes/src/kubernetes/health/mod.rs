//! The one definition of a working Kubernetes cluster, which gates, refreshes, `status` and `doctor` all use.

pub(super) mod admission;
mod gate;
pub(super) mod leaders;
pub(super) mod node;
mod traffic;

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;

pub use traffic::ClusterDns;

use super::client::{Api, Clients};
use super::replies::Node;
use super::resources::{HealthGate, NodeGate};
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

/// A `kubernetes_node`, and its units unless its machine is gone.
type Watched = (NodeGate, Option<Daemon>);

/// Looks at the cluster of one `kubernetes_health`.
pub struct Examiner<'a> {
    api: Api<'a>,
    gate: &'a HealthGate,
    nodes: Vec<Watched>,
    evidence: Evidence,
}

impl<'a> Examiner<'a> {
    /// For a cluster at rest.
    pub fn new(clients: &'a Clients, ctx: &'a Context, gate: &'a HealthGate) -> Result<Self> {
        Examiner::demanding(clients, ctx, gate, Evidence::Unexpired)
    }

    /// One that wants leases renewed also wants each unit to have stayed up.
    fn demanding(clients: &'a Clients, ctx: &'a Context, gate: &'a HealthGate, evidence: Evidence) -> Result<Self> {
        let proof = if evidence == Evidence::Renewed { node::PROOF } else { Duration::ZERO };
        let names: HashSet<_> = gate.nodes.iter().collect();
        let mut nodes = ctx.objects::<NodeGate>().iter().map(Stored::decode).collect::<Result<Vec<_>, _>>()?;
        nodes.retain(|node| node.cluster == gate.cluster && names.contains(&node.name));
        let watched = nodes.into_iter().map(|node| {
            let daemon = node::daemon_of(&clients.pool, ctx, &node).ok().map(|daemon| daemon.proven_after(proof));
            (node, daemon)
        });
        Ok(Examiner { api: clients.api(ctx, &gate.cluster), gate, nodes: watched.collect(), evidence })
    }

    /// All that is wrong, the lowest part first. An error means that the API could not be asked.
    pub async fn faults(&self) -> Result<Vec<Fault>> {
        self.faults_of(|_| true).await
    }

    async fn faults_of(&self, chosen: impl Fn(&str) -> bool) -> Result<Vec<Fault>> {
        let registered = self.api.nodes_by_name().await?;
        let (targets, mut faults) = match Targets::find(&self.api, self.gate).await {
            Ok(targets) => (targets, Vec::new()),
            Err(why) => (None, vec![Fault::new(Part::Traffic, None, why)]),
        };

        let nodes = self.nodes.iter().filter(|(node, _)| chosen(&node.name));
        let looks = nodes.map(|it @ (gate, _)| examine(it, registered.get(&gate.name), targets.as_ref()));
        let looks = stream::iter(looks.collect::<Vec<_>>()).buffered(NODES_AT_ONCE).collect::<Vec<_>>();
        let leases: BTreeSet<_> = self.nodes.iter().flat_map(|(node, _)| &node.leases).collect();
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
        match self.nodes.iter().find(|(node, _)| fault.node.as_ref() == Some(&node.name)) {
            Some((_, Some(daemon))) if fault.part == Part::Node => daemon.with_log(error).await,
            _ => error,
        }
    }
}

/// The first thing that is wrong with one node.
async fn examine((gate, daemon): &Watched, node: Option<&Node>, targets: Option<&Targets<'_>>) -> Result<(), Fault> {
    let name = &*gate.name;
    let fault = |part| move |why: anyhow::Error| Fault::new(part, Some(name), why);
    let daemon = daemon.as_ref().context("its machine is gone").map_err(fault(Part::Host))?;
    if let Some(trouble) = daemon.trouble().await.map_err(fault(Part::Host))? {
        return Err(Fault { hopeless: trouble.is_hopeless(), ..Fault::new(Part::Node, Some(name), trouble) });
    }
    let node = node.context("it is not registered").map_err(fault(Part::Node))?;
    node::confirm_ready(gate, node).map_err(fault(Part::Node))?;
    node::confirm_serving(daemon, gate, node).await.map_err(fault(Part::Node))?;
    let Some(targets) = targets else { return Ok(()) };
    targets.reach_from(&daemon.host, name).await.map_err(fault(Part::Traffic))
}
