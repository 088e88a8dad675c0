//! Names, in the plan, the pods that a drain costs more than a restart.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures::{StreamExt, stream};
use kprov_contract::Change;
use kprov_contract::{Disruption, Harm, Outlook};
use kprov_kit::attrs::Attrs;
use serde_json::Value as Json;

use super::client::{Api, Clients, pod_name};
use super::eviction::{self, owner};
use super::{DRAIN, NODE, array, marks, string};

const NODES_AT_ONCE: usize = 16;

/// What a step does to the pods of one node.
struct Drain<'a> {
    node: &'a str,
    removes: bool,
    reboots: bool,
    /// New taints that evict whatever the drain leaves, unless it tolerates them.
    taints: Vec<Json>,
}

pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) {
    let steps = outlook
        .changes_of_untyped(NODE)
        .chain(outlook.changes_of_untyped(DRAIN))
        .filter(|(_, change)| change.causes(Harm::Drain));
    let drains: Vec<_> = steps.filter_map(|(at, change)| Some((at, change, change.before.as_ref()?))).collect();
    let Some((first, ..)) = drains.first() else { return };
    let (live, ctx) = (outlook.is_live().await, outlook.context(*first));
    let mut nodes = HashMap::new();
    for (_, _, node) in drains.iter().filter(|_| live) {
        if !nodes.contains_key(node.text("cluster")) {
            nodes.insert(node.text("cluster"), eviction::nodes(&clients.api(&ctx, node)).await.ok());
        }
    }
    let unit = |change: &Change| change.unit.as_ref().map(|unit| (unit.cluster.clone(), unit.name.clone()));
    let going_down: HashSet<_> =
        outlook.plan.changes.iter().filter(|it| it.causes(Harm::MachineDown)).filter_map(unit).collect();
    let looks = drains.iter().map(|(at, change, node)| {
        let (api, nodes) = (clients.api(&ctx, node), nodes.get(node.text("cluster")).and_then(Option::as_deref));
        let drain = Drain {
            node: node.text("name"),
            removes: change.removes(),
            reboots: unit(change).is_some_and(|unit| going_down.contains(&unit)),
            taints: change.after.iter().flat_map(|after| marks::new_evicting_taints(node, after)).collect(),
        };
        async move { (*at, async { drain.losses(&api, nodes?).await.ok() }.await) }
    });
    let found: Vec<_> = stream::iter(looks.collect::<Vec<_>>()).buffered(NODES_AT_ONCE).collect().await;
    for (at, losses) in found {
        match losses {
            Some(losses) => {
                losses.into_iter().for_each(|loss| outlook.disrupts(at, Disruption::new(Harm::DataLoss, loss)))
            }
            None => outlook.note(at, "its pods could not be listed, so the plan cannot say which lose data"),
        }
    }
}

impl Drain<'_> {
    async fn losses(&self, api: &Api<'_>, nodes: &[Json]) -> Result<Vec<String>> {
        let (mut emptied, mut ended) = (Vec::new(), Vec::new());
        for pod in eviction::pods_on(api, self.node).await?.iter().filter(|pod| !eviction::has_finished(pod)) {
            let goes = self.removes
                || (eviction::must_move(pod) && eviction::can_move(pod, self.node, nodes))
                || self.taints.iter().any(|taint| !eviction::tolerates(pod, taint));
            let mut scratch = array(pod, "/spec/volumes").iter().filter_map(|volume| volume.get("emptyDir"));
            if scratch.any(|volume| goes || (self.reboots && volume["medium"] == "Memory")) {
                emptied.push(pod_name(pod));
            }
            if owner(pod).is_none() && (goes || (self.reboots && string(pod, "/spec/restartPolicy") == "Never")) {
                ended.push(pod_name(pod));
            }
        }
        let lines = [(emptied, "loses the emptyDir data of"), (ended, "ends pods that nothing will recreate:")];
        let lines = lines.into_iter().filter(|(pods, _)| !pods.is_empty());
        Ok(lines.map(|(pods, what)| format!("on node {}, {what} {}", self.node, pods.join(", "))).collect())
    }
}
