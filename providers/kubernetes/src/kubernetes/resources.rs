//! The resources of the provider `kubernetes`.

use kprov_contract::prelude::*;
use kprov_ssh::SshHost;

use super::marks::Marks;
use crate::daemon::Step;
use crate::version::Pinned;

/// The way to a Kubernetes API. Requests go over SSH to any `kubernetes_api` of the cluster that is ready,
/// or to the endpoint if it has none.
#[derive(Schema, Clone)]
#[schema(resource = "kubernetes_cluster", role = Connection)]
pub struct Cluster {
    /// Its name in facts and messages.
    pub name: String,
    /// The API's URL. Every server's certificate must cover its host.
    pub endpoint: String,
    /// The CAs that servers' certificates may come from.
    pub ca_cert_pem: Str,
    /// The key of one of them, to sign kprov's own certificate.
    #[schema(sensitive)]
    pub ca_key_pem: Option<Str>,
    /// An administrator's certificate, in place of the CA's key.
    pub client_cert_pem: Option<Str>,
    /// That certificate's key.
    #[schema(sensitive)]
    pub client_key_pem: Option<Str>,
    /// Names of hosts to reach the endpoint from.
    #[schema(optional)]
    pub via: Vec<String>,
    /// The `id` of the `etcd_cluster` that holds its data.
    #[schema(lives_in)]
    pub etcd_id: Option<String>,
    /// A digest of the first key that encrypted its Secrets. A plan that changes it and keeps the data fails.
    pub encryption_key_digest: Option<String>,
    /// Names this cluster.
    pub id: Computed<String>,
}

/// Waits until the API server on one host is ready.
#[derive(Schema)]
#[schema(resource = "kubernetes_api", role = Gate { rank: 1 })]
pub struct ApiGate {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `id` of the node's `ssh_host`.
    #[schema(force_new)]
    pub host: Ref<SshHost>,
    /// The systemd unit that runs it.
    #[schema(default = "kube-apiserver.service")]
    pub service: String,
    /// Where it listens, seen from its host.
    #[schema(default = "127.0.0.1")]
    pub address: String,
    /// The port that it listens on.
    #[schema(default = 6443, range = 1..=65535)]
    pub port: u16,
    /// The systemd units on the host that must run too, the lowest first.
    #[schema(optional)]
    pub units: Vec<String>,
    #[schema(flatten)]
    pub pinned: Pinned,
    #[schema(flatten)]
    pub step: Step,
}

/// A registered, labelled and Ready node that takes pods. It is drained before its machine goes down, and it lifts a
/// cordon that kprov set. Deleting it cordons the node, evicts its pods within their disruption budgets, and removes it
/// from the cluster.
#[derive(Schema)]
#[schema(resource = "kubernetes_node", role = Gate { rank: 2 })]
pub struct NodeGate {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `id` of the node's `ssh_host`.
    #[schema(force_new)]
    pub host: Ref<SshHost>,
    /// The name that the kubelet registers.
    #[schema(force_new)]
    pub name: String,
    /// The systemd unit that runs it.
    #[schema(default = "kubelet.service")]
    pub service: String,
    #[schema(flatten)]
    pub marks: Marks,
    /// Turn it off if the pod network comes later.
    #[schema(default = true)]
    pub wait_for_ready: bool,
    /// Services on the host, each with the port on 127.0.0.1 where its HTTPS `/healthz` must pass after a restart.
    #[schema(optional)]
    pub components: BTreeMap<String, i64>,
    /// The systemd units on the host that must run too, the lowest first.
    #[schema(optional)]
    pub units: Vec<String>,
    /// The address and port where its kube-proxy must show that it has written its rules.
    pub proxy_metrics: Option<String>,
    /// Leases that must have a live holder, as `NAMESPACE/NAME`.
    #[schema(optional)]
    pub leases: Vec<String>,
    #[schema(flatten)]
    pub pinned: Pinned,
    /// Whether a drain that did not finish has left it cordoned.
    pub cordoned: Computed<bool>,
    #[schema(flatten)]
    pub step: Step,
}

/// A cluster's last gate, which follows its whole rollout. It waits until every node is healthy, the
/// control plane has leaders, and traffic from each node's pod network reaches Services by name.
#[derive(Schema)]
#[schema(resource = "kubernetes_health")]
pub struct HealthGate {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The names of the `kubernetes_node`s to look at.
    pub nodes: Vec<String>,
    /// The DNS server that pods are given. Without it, no traffic is sent.
    pub dns_address: Option<String>,
    /// The DNS domain of Services.
    #[schema(default = "cluster.local")]
    pub cluster_domain: String,
    /// The CNI configuration list on each node, by which the check joins the pod network.
    pub cni_config: Option<String>,
    /// Where its plugins are.
    #[schema(default = "/opt/cni/bin")]
    pub cni_directory: String,
    /// In place of `cni_config`, a label of pods in `kube-system`, one on each node, to send from.
    pub probe_pods: Option<String>,
    /// Whether each node's host must also reach the API's Service. A kube-proxy may take minutes to notice that the
    /// only API server is back.
    pub from_hosts: Option<bool>,
    /// The name by which nodes reach the API. State has it once every node does.
    pub api_name: Option<String>,
    /// Names that some may still use. While there are any, workers' kubelets restart after every API server.
    #[schema(optional)]
    pub former_api_names: Vec<String>,
    /// Facts that it follows, and runs again for.
    #[schema(optional)]
    pub watches: Vec<Fact>,
    #[schema(flatten)]
    pub step: Step,
}

/// Cordons and drains a node before its kubelet is upgraded, and provides `drain of NAME` for the kubelet's service to
/// need. The `kubernetes_node` lifts the cordon, after every step that needs it. Creating it drains nothing.
#[derive(Schema)]
#[schema(resource = "kubernetes_drain")]
pub struct Drain {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The `id` of the node's `ssh_host`.
    #[schema(force_new)]
    pub host: Ref<SshHost>,
    /// The node's name.
    #[schema(force_new)]
    pub name: String,
    /// The node is drained whenever these change.
    #[schema(ty = "map(string)")]
    pub triggers: Value,
    #[schema(flatten)]
    pub step: Step,
}

/// Kubernetes objects, by server-side apply. Namespaces and CRDs go first, objects that leave `yaml` are
/// deleted unless another set takes them over, and a change to a field that it sets is drift.
#[derive(Schema)]
#[schema(resource = "kubernetes_manifests")]
pub struct Manifests {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// Any number of YAML documents. It is sensitive if one is a Secret.
    pub yaml: Str,
    /// For objects that name none.
    #[schema(default = "default")]
    pub namespace: String,
    /// Whether to wait until its workloads are available.
    #[schema(default = true)]
    pub wait: bool,
    /// The objects, in the order that they are applied.
    #[schema(quotable)]
    pub objects: Computed<Vec<Str>>,
    /// The name that it applies them under.
    pub field_manager: Computed<String>,
    #[schema(flatten)]
    pub step: Step,
}

/// The fact that the API of the draft's cluster answers, if that cluster's name is known.
pub fn api_fact<R>(draft: &Draft<R>, cluster: Field<R, Ref<Cluster>>) -> Option<Fact> {
    draft.related(cluster)?.text(Cluster::NAME).map(facts::kubernetes_api)
}

/// The need is optional because a cluster's API servers may be someone else's.
pub fn needs_api<R>(draft: &mut Draft<R>, cluster: Field<R, Ref<Cluster>>) {
    api_fact(draft, cluster).into_iter().for_each(|fact| draft.needs(Need::any(fact).optional()));
}
