//! What the API answers, as far as kprov reads it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::daemon::lenient::{if_it_fits, replies, unless_null};

replies! { "if_it_fits";
    /// An object of any kind, with the fields that workloads have.
    struct Object { metadata: Metadata, spec: Spec, status: Progress }
    struct Metadata {
        name: String,
        namespace: String,
        uid: String,
        resource_version: Option<String>,
        generation: u64,
        labels: BTreeMap<String, String>,
        annotations: Map<String, Json>,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        owner_references: Vec<Reference>,
        managed_fields: Vec<Manager>,
    }
    struct Spec {
        replicas: Option<u64>,
        selector: Selector,
        update_strategy: Strategy,
        suspend: bool,
        persistent_volume_claim_retention_policy: Retention,
    }
    struct Progress {
        phase: Phase,
        conditions: Conditions,
        observed_generation: u64,
        replicas: u64,
        updated_replicas: u64,
        available_replicas: u64,
        desired_number_scheduled: u64,
        updated_number_scheduled: u64,
        current_number_scheduled: u64,
        number_available: u64,
    }
}

replies! { "unless_null";
    struct Reference { api_version: String, kind: String, name: String, controller: bool }
    struct Manager { manager: String, time: Option<Timestamp> }
    struct Selector { match_labels: BTreeMap<String, String> }
    struct Strategy { r#type: String, rolling_update: RollingUpdate }
    struct RollingUpdate { partition: u64 }
    struct Retention { when_deleted: String }
    struct Condition { r#type: String, status: Truth, message: String, last_heartbeat_time: Option<Timestamp> }

    struct Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    struct NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    struct NodeStatus { conditions: Conditions, node_info: NodeInfo }
    struct NodeInfo { #[serde(rename = "machineID")] machine_id: String, kubelet_version: String }
    /// A kubelet's `/configz`.
    struct Configz { kubeletconfig: KubeletConfig }
    struct KubeletConfig { #[serde(rename = "clusterDNS")] cluster_dns: Vec<String>, cluster_domain: String }

    #[derive(derive_more::Display)]
    #[display("{}/{}", metadata.namespace, metadata.name)]
    struct Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    struct PodSpec {
        node_name: String,
        node_selector: BTreeMap<String, String>,
        restart_policy: String,
        tolerations: Vec<Toleration>,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    struct Toleration { key: String, operator: String, value: String, effect: String }
    struct Container { name: String, readiness_probe: Option<IgnoredAny> }
    struct Volume { empty_dir: Option<EmptyDir> }
    struct EmptyDir { medium: String }
    struct PodStatus {
        phase: Phase,
        reason: String,
        #[serde(rename = "podIP")]
        pod_ip: String,
        conditions: Conditions,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    struct ContainerStatus {
        name: String,
        #[serde(rename = "containerID")]
        container_id: String,
        ready: bool,
        restart_count: u64,
        state: ContainerState,
        last_state: ContainerState,
    }
    /// All but one are empty.
    struct ContainerState { waiting: Spell, running: Spell, terminated: Spell }
    struct Spell { reason: String, started_at: Option<Timestamp>, exit_code: Option<i64> }

    struct Event {
        metadata: Metadata,
        involved_object: Reference,
        last_timestamp: String,
        r#type: String,
        reason: String,
        message: String,
    }
    struct Lease { spec: LeaseSpec }
    struct LeaseSpec { holder_identity: String, lease_duration_seconds: i64, renew_time: Option<Timestamp> }
    struct ConfigMap { data: BTreeMap<String, String> }

    struct Service { spec: ServiceSpec }
    struct ServiceSpec { #[serde(rename = "clusterIP")] cluster_ip: String }
    struct EndpointSlice { endpoints: Vec<Endpoint> }
    struct Endpoint { addresses: Vec<String>, node_name: String, conditions: EndpointConditions }
    struct EndpointConditions { ready: Option<bool> }

    /// Why a request was not carried out, if its `kind` is `Status`.
    struct Status { kind: String, message: String, details: Details }
    struct Details { causes: Vec<Cause> }
    struct Cause { reason: String, message: String, field: String }

    struct ServerVersion { git_version: String }
    struct ApiGroup { preferred_version: GroupVersion }
    struct GroupVersion { group_version: String }
    struct ApiResources { resources: Vec<ApiResource> }
    struct ApiResource { name: String, kind: String, namespaced: bool }
}

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Option<Vec<T>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn truth(&self, kind: &str) -> Truth {
        self.get(kind).map_or(Truth::Unknown, |condition| condition.status)
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.truth(kind) == Truth::True
    }

    pub fn message(&self, kind: &str) -> &str {
        self.get(kind).map_or("", |condition| &condition.message)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    #[serde(deserialize_with = "unless_null", skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    /// Taints are written as a whole list, so those of others must go back as they came.
    #[serde(flatten)]
    pub rest: Map<String, Json>,
}

impl PartialEq for Taint {
    fn eq(&self, other: &Taint) -> bool {
        (&self.key, &self.value, &self.effect) == (&other.key, &other.value, &other.effect)
    }
}

impl Object {
    pub fn of(object: &Json) -> Object {
        Object::deserialize(object).unwrap_or_default()
    }
}

impl Metadata {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)?.as_str()
    }
}

impl Node {
    pub fn readiness(&self) -> Truth {
        self.status.conditions.truth("Ready")
    }
}

impl Pod {
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn owner(&self) -> Option<&Reference> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.holds("Ready")
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }
}

#[cfg(test)]
mod tests;
