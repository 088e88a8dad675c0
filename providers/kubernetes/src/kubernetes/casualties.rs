//! Names, in the plan, the pods that a drain costs more than a restart.

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;

use super::client::{Api, Clients};
use super::eviction;
use super::marks::{self, Marks};
use super::replies::{Node, Taint};
use super::resources::{Cluster, Drain, NodeGate};

const NODES_AT_ONCE: usize = 16;
/// The note on a drain whose losses are not known.
pub const UNLISTED_PODS: &str = "its pods could not be listed, so the plan cannot say which lose data";

/// What a step does to the pods of one node.
struct Clearing<'a> {
    at: usize,
    change: &'a Change,
    cluster: &'a str,
    node: &'a str,
}

fn clearings<'a, R: Typed>(
    outlook: &Outlook<'a>,
    cluster: Field<R, Ref<Cluster>>,
    node: Field<R, String>,
) -> impl Iterator<Item = Clearing<'a>> {
    outlook.changes_of::<R>().filter(|(_, change)| change.causes(Harm::Drain)).filter_map(move |(at, change)| {
        let before = change.before()?;
        Some(Clearing { at, change: change.0, cluster: before.text(cluster)?, node: before.text(node)? })
    })
}

pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) {
    let of_nodes = clearings(outlook, NodeGate::CLUSTER, NodeGate::NAME);
    let steps: Vec<_> = of_nodes.chain(clearings(outlook, Drain::CLUSTER, Drain::NAME)).collect();
    let Some(first) = steps.first() else { return };
    let (live, ctx) = (outlook.is_live().await, outlook.context(first.at));
    let mut nodes = HashMap::new();
    for step in &steps {
        if live && !nodes.contains_key(step.cluster) {
            nodes.insert(step.cluster, eviction::nodes(&clients.api(&ctx, &Ref::new(step.cluster))).await.ok());
        }
    }
    let unit = |change: &Change| change.unit.as_ref().map(|unit| (unit.cluster.clone(), unit.name.clone()));
    let going_down: HashSet<_> =
        outlook.plan.changes.iter().filter(|it| it.causes(Harm::MachineDown)).filter_map(unit).collect();
    let looks = steps.iter().map(|step| {
        let (api, nodes) = (clients.api(&ctx, &Ref::new(step.cluster)), nodes.get(step.cluster));
        let reboots = unit(step.change).is_some_and(|unit| going_down.contains(&unit));
        async move { (step.at, async { step.losses(&api, nodes?.as_ref()?, reboots).await.ok() }.await) }
    });
    let found: Vec<_> = stream::iter(looks.collect::<Vec<_>>()).buffered(NODES_AT_ONCE).collect().await;
    for (at, losses) in found {
        if losses.is_none() {
            outlook.note(at, UNLISTED_PODS);
        }
        losses.into_iter().flatten().for_each(|loss| outlook.disrupts(at, Disruption::new(Harm::DataLoss, loss)));
    }
}

impl Clearing<'_> {
    /// They evict whatever the drain leaves, unless it tolerates them.
    fn new_taints(&self) -> Option<Vec<Taint>> {
        let change = self.change.of::<NodeGate>()?;
        Some(marks::new_evicting_taints(change.before()?.texts(Marks::TAINTS), change.after()?.texts(Marks::TAINTS)))
    }

    async fn losses(&self, api: &Api<'_>, nodes: &[Node], reboots: bool) -> Result<Vec<String>> {
        let (mut emptied, mut ended, taints) = (Vec::new(), Vec::new(), self.new_taints());
        for pod in api.pods_on(self.node).await?.iter().filter(|pod| !pod.has_finished()) {
            let goes = self.change.removes()
                || (eviction::must_move(pod) && eviction::can_move(pod, self.node, nodes))
                || taints.iter().flatten().any(|taint| !eviction::tolerates(pod, taint));
            let mut scratch = pod.spec.volumes.iter().flat_map(|volume| &volume.empty_dir);
            if scratch.any(|volume| goes || (reboots && volume.medium == "Memory")) {
                emptied.push(pod.to_string());
            }
            if pod.owner().is_none() && (goes || (reboots && pod.spec.restart_policy == "Never")) {
                ended.push(pod.to_string());
            }
        }
        let lines = [(emptied, "loses the emptyDir data of"), (ended, "ends pods that nothing will recreate:")];
        let lines = lines.into_iter().filter(|(pods, _)| !pods.is_empty());
        Ok(lines.map(|(pods, what)| format!("on node {}, {what} {}", self.node, pods.join(", "))).collect())
    }
}
