//! The nodes link: static pods of the control plane, and each node as the API has it.

use kprov_kubernetes::kubernetes::confirm_ready;
use kprov_kubernetes::kubernetes::documents::Identity;
use kprov_kubernetes::kubernetes::replies::{Node, Object, Truth};
use kprov_kubernetes::kubernetes::workloads::Workload;

use super::inputs::{self, Input, Setting};
use super::prelude::*;
use super::units::log;
use super::{addons, etcd};

const CONTROL_PLANE_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane";

pub async fn check(subject: &Subject, damage: &Damage, cluster: &Item<Cluster>) -> Checked {
    let gates = subject.within(&cluster.id, |gate: &NodeGate| &gate.cluster);
    if gates.is_empty() {
        return Checked::default();
    }
    let nodes = match promptly(subject.api(cluster).nodes_by_name()).await {
        Ok(nodes) => nodes,
        Err(why) => {
            let fix = "check that the cluster's credentials are an administrator's";
            let finding = Finding::new(cluster, "the API does not list the nodes", fix).seen(why);
            let id = id_of(&cluster.id);
            return Checked::of(
                1,
                [finding.unless([Piece::Credentials, Piece::SomeServer(id.clone())]).breaks([Piece::Api(id)])],
            );
        }
    };
    let looks = gates.iter().map(|gate| check_node(subject, damage, cluster, gate, nodes.get(&gate.name)));
    let mut checked: Checked = together(looks).await.into_iter().collect();

    // Nodes wait for the add-on that is their network.
    let unready = gates.iter().find(|gate| nodes.get(&gate.name).is_some_and(is_unready_by_its_own_word));
    if let Some(&gate) = unready.filter(|_| !checked.faults.is_empty()) {
        let earlier = subject.upstream(gate);
        let networks = subject.all::<Manifests>().iter().filter(|set| earlier.contains(&set.entry.address));
        let networks = Checked::from_iter(together(networks.map(|set| addons::check_one(subject, set))).await);
        let faults = networks.faults.into_iter().map(|fault| fault.breaks([Piece::PodNetwork(id_of(&cluster.id))]));
        checked.faults.splice(..0, faults);
    }
    checked.absorb(static_pods(subject, cluster).await);
    checked
}

fn is_unready_by_its_own_word(node: &Node) -> bool {
    node.readiness() == Truth::False
}

async fn check_node(
    subject: &Subject,
    damage: &Damage,
    cluster: &Cluster,
    gate: &Item<NodeGate>,
    node: Option<&Node>,
) -> Checked {
    let (name, host, id) = (&gate.name, subject.host_name(&gate.host), id_of(&cluster.id));
    let fault = async |finding: Finding| {
        let own = Piece::OnHost(host.clone());
        let log = if damage.has(&own) { String::new() } else { log(subject, &gate.host, &gate.service).await };
        let finding = match inputs::refusal(&log) {
            Some(refusal @ (_, Setting::Address)) => finding.refused(&gate.entry.address, &gate.service, refusal),
            _ => finding,
        };
        Checked::of(1, [finding.seen(log).unless([own]).on_host(&host)])
    };
    let api_name = etcd::place(&cluster.endpoint).map(|(name, _)| Piece::name(&name));
    let way = api_name.into_iter().chain([Piece::Endpoint(id.clone())]);
    let Some(node) = node else {
        let fix = "run `kprov apply`, which restarts its kubelet so that it registers again";
        return fault(Finding::new(gate, format!("node {name} is not registered"), fix).unless(way)).await;
    };
    if let Err(why) = confirm_ready(gate, node) {
        let found = |fix: &str| Finding::new(gate, format!("node {name} is not Ready"), fix).seen(why.to_string());
        let finding = if is_unready_by_its_own_word(node) {
            found("mend what its kubelet reports").unless([Piece::PodNetwork(id)])
        } else {
            found(&format!("its kubelet runs but does not report, so check that {host} can reach the API")).unless(way)
        };
        return fault(finding).await;
    }
    let shortages = [("DiskPressure", "disk space"), ("MemoryPressure", "memory"), ("PIDPressure", "process IDs")];
    let shortages = shortages.into_iter().filter(|(kind, _)| node.status.conditions.holds(kind)).map(|(kind, what)| {
        let limit = Input::of(&gate.entry.address, Some("kubelet_config.evictionHard".into()), "service");
        let fix = format!("free {what} on {host}; if it has enough, lower the threshold in {limit}, then apply");
        let finding = Finding::new(gate, format!("node {name} is short of {what}"), fix).on_host(&host);
        finding.seen(format!("it has the condition {kind}, so its kubelet evicts pods"))
    });
    let mut checked = Checked::of(1, shortages);
    if node.spec.unschedulable {
        let fix = format!("run `kprov apply` if a rollout was interrupted, or else `kubectl uncordon {name}`");
        checked.warnings.push(Finding::new(gate, format!("node {name} is cordoned"), fix));
    }
    checked
}

/// With kubeadm, a component's unit stays active while its pod crashes.
async fn static_pods(subject: &Subject, cluster: &Item<Cluster>) -> Checked {
    let api = &subject.api(cluster);
    let pods = match promptly(api.list(CONTROL_PLANE_PODS)).await {
        Ok(pods) => pods,
        Err(why) => {
            let cause = "the control plane's pods cannot be listed";
            return Checked::warning(Finding::new(cluster, cause, "run `kprov doctor` again").seen(why));
        }
    };
    let unready = pods.iter().map(|pod| (pod, Object::of(pod))).filter(|(_, it)| !it.status.conditions.holds("Ready"));
    let looks = unready.map(|(pod, Object { metadata, .. })| async move {
        let (namespace, name) = (metadata.namespace, metadata.name);
        let id = Identity { api_version: "v1".into(), kind: "Pod".into(), namespace, name: name.clone() };
        let evidence = promptly(Workload::new(&id, pod).diagnose(api)).await.unwrap_or_else(|why| why);
        let (cluster_id, node) = (id_of(&cluster.id), pod["spec"]["nodeName"].as_str().unwrap_or_default());
        let fix = "mend what its log names, and restart the component's unit on that node";
        let mut finding = Finding::new(cluster, format!("the control plane's pod {name} is not ready"), fix);
        if let Some((line, setting)) = inputs::refusal(&evidence) {
            let program = name.strip_suffix(&format!("-{node}")).unwrap_or(&name);
            finding = finding.caused_by(&Input::of_program(&cluster.entry.address, program, setting, line));
        }
        let host = subject.host_of_node(&cluster_id, node).unwrap_or_default();
        let beneath = if finding.input.is_some() { Piece::Server } else { Piece::OnHost };
        finding.seen(evidence).unless([beneath(host.clone())]).on_host(&host)
    });
    Checked::of(pods.len(), together(looks).await)
}
