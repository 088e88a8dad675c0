//! The nodes link: static pods of the control plane, and each node as the API has it.

use std::collections::HashMap;

use kprov_kit::attrs::Attrs;
use kprov_kubernetes::kubernetes::documents::Identity;
use kprov_kubernetes::kubernetes::{condition, confirm_ready, holds, string, workloads};
use kprov_lang::Value;
use serde_json::Value as Json;

use super::finding::{Checked, Finding};
use super::hosts::log;
use super::subject::{Entry, Subject};
use super::{addons, api, promptly, together};

const CONTROL_PLANE_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane";

/// The cluster's Node objects, by name.
pub async fn registered(subject: &Subject, cluster: &Value) -> Result<HashMap<String, Json>, String> {
    let nodes = promptly(subject.api(cluster).list("/api/v1/nodes")).await?;
    Ok(nodes.into_iter().map(|node| (string(&node, "/metadata/name").to_owned(), node)).collect())
}

pub async fn check(subject: &Subject) -> Checked {
    together(api::clusters(subject).map(|cluster| check_cluster(subject, cluster))).await.into_iter().collect()
}

async fn check_cluster(subject: &Subject, cluster: &Entry) -> Checked {
    let gates = subject.within_untyped("kubernetes_node", "cluster", cluster);
    if gates.is_empty() {
        return Checked::default();
    }
    let nodes = match registered(subject, cluster).await {
        Ok(nodes) => nodes,
        Err(why) => {
            let fix = "check that the cluster's credentials are an administrator's";
            return Checked::of(1, [Finding::new(cluster, "the API does not list the nodes", fix).seen(why)]);
        }
    };
    let looks = gates.iter().map(|gate| check_node(subject, gate, nodes.get(gate.text("name"))));
    let mut checked: Checked = together(looks).await.into_iter().collect();

    // Nodes wait for the add-on that is their network.
    let unready = |gate: &&&Entry| nodes.get(gate.text("name")).is_some_and(is_unready_by_its_own_word);
    if let Some(gate) = gates.iter().find(unready).filter(|_| !checked.faults.is_empty()) {
        let earlier = subject.upstream(gate);
        let networks = subject.all_untyped("kubernetes_manifests").iter().filter(|set| earlier.contains(&set.address));
        let networks: Checked =
            together(networks.map(|set| addons::check_one(subject, set))).await.into_iter().collect();
        if !networks.faults.is_empty() {
            checked.faults = networks.faults;
        }
    }
    if checked.faults.is_empty() {
        checked.absorb(static_pods(subject, cluster).await);
    }
    checked
}

fn is_unready_by_its_own_word(node: &Json) -> bool {
    condition(node, "Ready").is_some_and(|ready| ready["status"] == "False")
}

async fn check_node(subject: &Subject, gate: &Entry, node: Option<&Json>) -> Checked {
    let (name, host, service) = (gate.text("name"), subject.host_name_untyped(gate), gate.text("service"));
    let Some(node) = node else {
        let fix = "run `kprov apply`, which restarts its kubelet so that it registers again";
        let finding = Finding::new(gate, format!("node {name} is not registered"), fix);
        return Checked::of(1, [finding.seen(log(subject, gate, service).await)]);
    };
    if let Err(why) = confirm_ready(gate, node) {
        let fix = if is_unready_by_its_own_word(node) {
            "mend what its kubelet reports".to_owned()
        } else {
            format!("its kubelet runs but does not report, so check that {host} can reach the API")
        };
        let finding = Finding::new(gate, format!("node {name} is not Ready"), fix).seen(why.to_string());
        return Checked::of(1, [finding.seen(log(subject, gate, service).await)]);
    }
    let shortages = [("DiskPressure", "disk space"), ("MemoryPressure", "memory"), ("PIDPressure", "process IDs")];
    let shortages = shortages.into_iter().filter(|(kind, _)| holds(node, kind)).map(|(kind, what)| {
        let finding = Finding::new(gate, format!("node {name} is short of {what}"), format!("free {what} on {host}"));
        finding.seen(format!("it has the condition {kind}, so its kubelet evicts pods"))
    });
    let mut checked = Checked::of(1, shortages);
    if node["spec"]["unschedulable"] == true {
        let fix = format!("run `kprov apply` if a rollout was interrupted, or else `kubectl uncordon {name}`");
        checked.warnings.push(Finding::new(gate, format!("node {name} is cordoned"), fix));
    }
    checked
}

/// With kubeadm, a component's unit stays active while its pod crashes.
async fn static_pods(subject: &Subject, cluster: &Entry) -> Checked {
    let api = &subject.api(cluster);
    let pods = match promptly(api.list(CONTROL_PLANE_PODS)).await {
        Ok(pods) => pods,
        Err(why) => {
            let finding =
                Finding::new(cluster, "the control plane's pods cannot be listed", "run `kprov doctor` again");
            return Checked::warning(finding.seen(why));
        }
    };
    let looks = pods.iter().filter(|pod| !holds(pod, "Ready")).map(|pod| async move {
        let name = string(pod, "/metadata/name");
        let id = Identity {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: "kube-system".into(),
            name: name.into(),
        };
        let evidence = promptly(workloads::diagnose(api, &id, pod)).await.unwrap_or_else(|why| why);
        let fix = "mend what its log names, and restart the component's unit on that node";
        Finding::new(cluster, format!("the control plane's pod {name} is not ready"), fix).seen(evidence)
    });
    Checked::of(pods.len(), together(looks).await)
}
