//! Whether a node's container runtime can still start a pod. Running pods and a Ready node say nothing of that.

use kprov_contract::prelude::*;
use reqwest::Method;
use serde_json::json;

use super::client::{Api, Rejection, escape};
use super::replies::{Phase, Pod};
use crate::daemon::ready_unless_failed;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const LABEL: &str = "kprov.io/sandbox-check";

/// The pod's container names no real image, so only its sandbox ever runs.
pub async fn confirm(ctx: &Context, api: &Api<'_>, node: &str, timeout: Duration) -> Result<()> {
    let container = json!({ "name": "none", "image": "kprov.invalid/none", "imagePullPolicy": "Never" });
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "generateName": "kprov-sandbox-", "labels": { LABEL: "true" } },
        "spec": {
            "nodeName": node, "hostNetwork": true, "containers": [container], "tolerations": [{ "operator": "Exists" }],
            "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
        },
    });
    let create = || async {
        Ok(match api.post::<Pod>(PODS, &pod).await {
            // The cluster's own policies may forbid such a pod.
            Err(error) if error.downcast_ref::<Rejection>().is_some_and(|it| it.status.is_client_error()) => {
                ctx.progress(format!("cannot check that {node} starts pods: {error:#}"));
                ready_unless_failed(Ok(None))
            }
            outcome => ready_unless_failed(outcome),
        })
    };
    let Some(pod) = ctx.wait_for("the Kubernetes API", timeout, create).await? else { return Ok(()) };
    let look = || async { Ok(ready_unless_failed(confirm_started(api, &pod.path()).await)) };
    let outcome = ctx.wait_for(&format!("node {node} to start a pod"), timeout, look).await;
    // This takes along any that a killed run left.
    let all = format!("{PODS}?labelSelector={}&fieldSelector=spec.nodeName%3D{}", escape(LABEL), escape(node));
    api.text(Method::DELETE, &all, None).await.ok();
    outcome
}

async fn confirm_started(api: &Api<'_>, path: &str) -> Result<()> {
    const READY: &str = "PodReadyToStartContainers";
    // A kubelet turns the pod away when its node is full, and may have this condition switched off.
    let Some(pod) = api.get::<Pod>(path).await?.filter(|pod| pod.status.phase != Phase::Failed) else { return Ok(()) };
    let conditions = &pod.status.conditions;
    if conditions.holds(READY) || (conditions.get(READY).is_none() && conditions.get("Initialized").is_some()) {
        return Ok(());
    }
    bail!("{}", api.events(&pod.metadata).await?.last().map_or("its sandbox is not running yet", |it| &it.message))
}
