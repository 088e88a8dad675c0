//! Draining a node: cordon it, then evict its pods within their disruption budgets.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kprov_contract::{Context, Interrupted, Poll};
use reqwest::StatusCode;
use serde_json::{Value as Json, json};

use super::client::{Api, Rejection, escape, node_path, pod_name, pod_path};
use super::{array, condition, holds, marks, string};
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

    let moved = moved.into_inner().expect("no holder panics");
    let comeback = || async { Ok(ready_unless_failed(confirm_serving(api, &moved).await)) };
    match ctx.wait_for("evicted pods to start elsewhere", COMEBACK_PATIENCE.min(timeout), comeback).await {
        Err(error) if error.is::<Interrupted>() => Err(error),
        _ => Ok(()),
    }
}

async fn confirm_serving(api: &Api<'_>, workloads: &BTreeSet<String>) -> Result<()> {
    for path in workloads {
        let Some(workload) = api.get(path).await? else { continue };
        let serves = workload["spec"]["replicas"] == 0 || workload["status"]["availableReplicas"].as_u64() > Some(0);
        ensure!(serves, "{} has no pod available", string(&workload, "/metadata/name"));
    }
    Ok(())
}

/// One round of evictions. It succeeds once there is nothing left to wait for, and adds the paths of
/// the workloads that it sends elsewhere to `moved`.
async fn evict_all(api: &Api<'_>, name: &str, purpose: Purpose, moved: &Mutex<BTreeSet<String>>) -> Result<()> {
    let Some(node) = api.get(&node_path(name)).await? else { return Ok(()) };
    // A cordon that someone else set is theirs to lift.
    if node["spec"]["unschedulable"] != true {
        api.merge(&node_path(name), &marks::cordon(true)).await?;
    }
    // Only a kubelet confirms that a pod has stopped. Those of a dead node go with the Node object.
    let silent = condition(&node, "Ready").is_none_or(|ready| ready["status"] == "Unknown");
    if silent || purpose == Purpose::Burial {
        return Ok(());
    }
    let mut pods = pods_on(api, name).await?;
    pods.retain(must_move);
    if pods.is_empty() {
        return Ok(());
    }
    let nodes = nodes(api).await?;

    let (mut blocked, mut leaving) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| purpose != Purpose::Maintenance || can_move(pod, name, &nodes)) {
        let has_refuge = has_refuge(pod, name, &nodes);
        if has_refuge {
            moved.lock().expect("no holder panics").extend(workload_path(pod));
        }
        match evict(api, pod).await? {
            None => leaving.push(format!("pod {} is stopping", pod_name(pod))),
            Some(why) if has_refuge => blocked.push(format!("pod {} cannot be evicted: {why}", pod_name(pod))),
            Some(why) => bail!(Stranded(pod_name(pod), why)),
        }
    }
    blocked.append(&mut leaving);
    match blocked.len() {
        0 => Ok(()),
        1..=3 => bail!("{}", blocked.join("; ")),
        count => bail!("{}; and {} more", blocked[..3].join("; "), count - 3),
    }
}

pub async fn pods_on(api: &Api<'_>, node: &str) -> Result<Vec<Json>> {
    api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", escape(node))).await
}

pub async fn nodes(api: &Api<'_>) -> Result<Vec<Json>> {
    api.list("/api/v1/nodes?resourceVersion=0").await
}

/// Whether the pod would come back on another node than `own`.
pub fn can_move(pod: &Json, own: &str, nodes: &[Json]) -> bool {
    owner(pod).is_some() && has_refuge(pod, own, nodes)
}

fn has_refuge(pod: &Json, own: &str, nodes: &[Json]) -> bool {
    let is_open =
        |node: &&Json| node["metadata"]["name"] != own && node["spec"]["unschedulable"] != true && holds(node, "Ready");
    nodes.iter().filter(is_open).any(|node| could_take(node, pod))
}

/// Asks for an eviction, and returns what stands against it.
async fn evict(api: &Api<'_>, pod: &Json) -> Result<Option<String>> {
    let metadata = &pod["metadata"];
    if !metadata["deletionTimestamp"].is_null() {
        return Ok(None);
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": metadata["name"], "namespace": metadata["namespace"] },
        "deleteOptions": { "preconditions": { "uid": metadata["uid"] } },
    });
    let Err(error) = api.post(&format!("{}/eviction", pod_path(pod)), &eviction).await else { return Ok(None) };
    let causes = Rejection::of(&error, StatusCode::TOO_MANY_REQUESTS).map_or(&[][..], Rejection::causes);
    match causes.iter().find(|cause| cause["reason"] == "DisruptionBudget") {
        Some(budget) => Ok(Some(string(budget, "/message").to_owned())),
        None => Err(error.context(format!("pod {} cannot be evicted", pod_name(pod)))),
    }
}

pub fn owner(pod: &Json) -> Option<&Json> {
    array(pod, "/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true)
}

fn workload_path(pod: &Json) -> Option<String> {
    let owner = owner(pod).filter(|owner| owner["apiVersion"] == "apps/v1")?;
    let (kind, name) = (string(owner, "/kind").to_lowercase(), string(owner, "/name"));
    Some(format!("/apis/apps/v1/namespaces/{}/{kind}s/{name}", string(pod, "/metadata/namespace")))
}

/// Pods of daemon sets and static pods belong to the node, and finished ones disturb nothing.
pub fn must_move(pod: &Json) -> bool {
    !matches!(owner(pod).map(|owner| string(owner, "/kind")), Some("DaemonSet" | "Node")) && !has_finished(pod)
}

pub fn has_finished(pod: &Json) -> bool {
    matches!(string(pod, "/status/phase"), "Succeeded" | "Failed")
}

/// Judges a Ready node with no cordon by taints and `nodeSelector` alone, so it may say yes where the scheduler won't.
fn could_take(node: &Json, pod: &Json) -> bool {
    let mut selector = pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
    let harmless =
        |taint: &Json| taint["effect"] == "PreferNoSchedule" || LEFTOVER_TAINTS.contains(&string(taint, "/key"));
    selector.all(|(key, value)| node["metadata"]["labels"][key] == *value)
        && array(node, "/spec/taints").iter().all(|taint| harmless(taint) || tolerates(pod, taint))
}

pub fn tolerates(pod: &Json, taint: &Json) -> bool {
    array(pod, "/spec/tolerations").iter().any(|toleration| {
        let covers = |field| ["", string(taint, field)].contains(&string(toleration, field));
        let value = toleration["operator"] == "Exists" || string(toleration, "/value") == string(taint, "/value");
        covers("/key") && covers("/effect") && value
    })
}

#[cfg(test)]
mod tests {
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
            assert_eq!(could_take(&node, &json!({ "spec": spec })), takes, "{spec}");
        }
    }

    #[test]
    fn only_a_taint_that_is_about_to_be_lifted_leaves_a_node_a_refuge() {
        for (key, takes) in
            [("not-ready", true), ("unreachable", true), ("unschedulable", true), ("disk-pressure", false)]
        {
            let taint = json!({ "key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule" });
            assert_eq!(could_take(&json!({ "spec": { "taints": [taint] } }), &json!({})), takes, "{key}");
        }
    }
}
