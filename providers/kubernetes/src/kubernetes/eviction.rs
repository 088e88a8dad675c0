//! Draining a node: cordon it, then evict its pods within their disruption budgets.

use kprov_contract::prelude::*;
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::{Api, Rejection, node_path};
use super::marks;
use super::replies::{Node, Object, Pod, Taint, Truth};
use crate::daemon::ready_unless_failed;

/// How long evicted workloads get to come back elsewhere. Whether they can is not the drain's affair.
const COMEBACK_PATIENCE: Duration = Duration::from_secs(60);
/// On a Ready node with no cordon these are leftovers. They last until a controller manager leads and lifts them.
const LEFTOVER_TAINTS: [&str; 3] =
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.kubernetes.io/unschedulable"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The node stays, and runs its pods again after an upgrade or a reboot. So a pod that would not
    /// come back elsewhere is left on it.
    Maintenance,
    Removal,
    /// SSH does not reach it. It may be serving all the same, or be about to fall silent.
    RemovalUnseen,
    /// Its machine is known to be gone.
    Burial,
}

#[derive(Debug, thiserror::Error)]
#[error("pod {0} cannot be evicted ({1}), and no other node could take it; add a node first, or loosen the budget")]
struct Stranded(String, String);

pub async fn drain(ctx: &Context, api: &Api<'_>, name: &str, purpose: Purpose, timeout: Duration) -> Result<()> {
    let moved = Mutex::default();
    let round = || async {
        match evict_all(api, name, purpose, &moved).await {
            Err(error) if error.is::<Stranded>() && purpose != Purpose::RemovalUnseen => Err(error),
            outcome => Ok::<Poll<()>, _>(ready_unless_failed(outcome)),
        }
    };
    ctx.wait_for(&format!("node {name} to drain"), timeout, round).await?;

    let moved = moved.into_inner();
    let comeback = || async { Ok(ready_unless_failed(confirm_serving(api, &moved).await)) };
    match ctx.wait_for("evicted pods to start elsewhere", COMEBACK_PATIENCE.min(timeout), comeback).await {
        Err(error) if error.is::<Interrupted>() => Err(error),
        _ => Ok(()),
    }
}

async fn confirm_serving(api: &Api<'_>, workloads: &BTreeSet<String>) -> Result<()> {
    for path in workloads {
        let Some(Object { metadata, spec, status }) = api.get(path).await? else { continue };
        ensure!(spec.replicas == Some(0) || status.available_replicas > 0, "{} has no pod available", metadata.name);
    }
    Ok(())
}

/// One round of evictions. It succeeds once there is nothing left to wait for, and adds the paths of
/// the workloads that it sends elsewhere to `moved`.
async fn evict_all(api: &Api<'_>, name: &str, purpose: Purpose, moved: &Mutex<BTreeSet<String>>) -> Result<()> {
    let Some(node) = api.node(name).await? else { return Ok(()) };
    // A cordon that someone else set is theirs to lift.
    if !node.spec.unschedulable {
        api.merge(&node_path(name), &marks::cordon(true)).await?;
    }
    // Only a kubelet confirms that a pod has stopped. Those of a dead node go with the Node object.
    if node.readiness() == Truth::Unknown || purpose == Purpose::Burial {
        return Ok(());
    }
    let mut pods = api.pods_on(name).await?;
    pods.retain(must_move);
    if pods.is_empty() {
        return Ok(());
    }
    let nodes = nodes(api).await?;

    let (mut blocked, mut leaving) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| purpose != Purpose::Maintenance || can_move(pod, name, &nodes)) {
        let has_refuge = has_refuge(pod, name, &nodes);
        if has_refuge {
            moved.lock().extend(workload_path(pod));
        }
        match evict(api, pod).await? {
            None => leaving.push(format!("pod {pod} is stopping")),
            Some(why) if has_refuge => blocked.push(format!("pod {pod} cannot be evicted: {why}")),
            Some(why) => bail!(Stranded(pod.to_string(), why)),
        }
    }
    blocked.append(&mut leaving);
    match blocked.len() {
        0 => Ok(()),
        1..=3 => bail!("{}", blocked.join("; ")),
        count => bail!("{}; and {} more", blocked[..3].join("; "), count - 3),
    }
}

pub async fn nodes(api: &Api<'_>) -> Result<Vec<Node>> {
    api.list("/api/v1/nodes?resourceVersion=0").await
}

/// Whether the pod would come back on another node than `own`.
pub fn can_move(pod: &Pod, own: &str, nodes: &[Node]) -> bool {
    pod.owner().is_some() && has_refuge(pod, own, nodes)
}

fn has_refuge(pod: &Pod, own: &str, nodes: &[Node]) -> bool {
    let is_open = |it: &&Node| it.metadata.name != own && !it.spec.unschedulable && it.readiness() == Truth::True;
    nodes.iter().filter(is_open).any(|node| could_take(node, pod))
}

/// Asks for an eviction, and returns what stands against it.
async fn evict(api: &Api<'_>, pod: &Pod) -> Result<Option<String>> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.metadata.name, "namespace": pod.metadata.namespace },
        "deleteOptions": { "preconditions": { "uid": pod.metadata.uid } },
    });
    let Err(error) = api.post::<IgnoredAny>(&(pod.path() + "/eviction"), &eviction).await else { return Ok(None) };
    let causes = Rejection::of(&error, StatusCode::TOO_MANY_REQUESTS).map_or(&[][..], |it| &it.causes);
    match causes.iter().find(|cause| cause.reason == "DisruptionBudget") {
        Some(budget) => Ok(Some(budget.message.clone())),
        None => Err(error.context(format!("pod {pod} cannot be evicted"))),
    }
}

fn workload_path(pod: &Pod) -> Option<String> {
    let owner = pod.owner().filter(|owner| owner.api_version == "apps/v1")?;
    Some(format!("/apis/apps/v1/namespaces/{}/{}s/{}", pod.metadata.namespace, owner.kind.to_lowercase(), owner.name))
}

/// Pods of daemon sets and static pods belong to the node, and finished ones disturb nothing.
pub fn must_move(pod: &Pod) -> bool {
    !matches!(pod.owner().map(|owner| &*owner.kind), Some("DaemonSet" | "Node")) && !pod.has_finished()
}

/// Judges a Ready node with no cordon by taints and `nodeSelector` alone, so it may say yes where the scheduler won't.
fn could_take(node: &Node, pod: &Pod) -> bool {
    let harmless = |taint: &Taint| taint.effect == "PreferNoSchedule" || LEFTOVER_TAINTS.contains(&&*taint.key);
    pod.spec.node_selector.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        && node.spec.taints.iter().all(|taint| harmless(taint) || tolerates(pod, taint))
}

pub fn tolerates(pod: &Pod, taint: &Taint) -> bool {
    let covers = |own: &str, theirs: &str| own.is_empty() || own == theirs;
    let mut covering = pod.spec.tolerations.iter().filter(|it| covers(&it.key, &taint.key));
    covering.any(|it| covers(&it.effect, &taint.effect) && (it.operator == "Exists" || it.value == taint.value))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_refuge_matches_the_selector_and_has_only_tolerated_taints() {
        let node = json!({
            "metadata": { "labels": { "disk": "ssd" } },
            "spec": { "taints": [{ "key": "role", "value": "db", "effect": "NoSchedule" }] },
        });
        for (spec, takes) in [
            (json!({}), false),
            (json!({ "tolerations": [{ "operator": "Exists" }] }), true),
            (json!({ "tolerations": [{ "key": "role", "value": "db" }], "nodeSelector": { "disk": "ssd" } }), true),
            (json!({ "tolerations": [{ "key": "role", "value": "web" }] }), false),
            (json!({ "tolerations": [{ "key": "role", "operator": "Exists", "effect": "NoExecute" }] }), false),
            (json!({ "tolerations": [{ "operator": "Exists" }], "nodeSelector": { "disk": "hdd" } }), false),
        ] {
            let pod = from_value(json!({ "spec": spec })).unwrap();
            assert_eq!(could_take(&from_value(node.clone()).unwrap(), &pod), takes, "{spec}");
        }
    }

    #[test]
    fn only_a_taint_that_is_about_to_be_lifted_leaves_a_node_a_refuge() {
        for (key, takes) in
            [("not-ready", true), ("unreachable", true), ("unschedulable", true), ("disk-pressure", false)]
        {
            let taint = json!({ "key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule" });
            let node = from_value(json!({ "spec": { "taints": [taint] } })).unwrap();
            assert_eq!(could_take(&node, &Pod::default()), takes, "{key}");
        }
    }
}
