use serde_json::{from_value, json};

use super::*;
use crate::kubernetes::documents::Identity;
use crate::kubernetes::workloads::{Workload, pod_state};

fn time(text: &str) -> Option<Timestamp> {
    Some(text.parse().unwrap())
}

#[test]
fn a_node_and_its_lease_say_when_the_kubelet_reported() {
    let node = json!({
        "metadata": { "name": "w1", "resourceVersion": "712", "annotations": { "kprov.io/cordoned": "true" } },
        "spec": { "podCIDR": "10.2.1.0/24", "unschedulable": true, "taints": null },
        "status": {
            "conditions": [
                { "type": "MemoryPressure", "status": "False", "lastHeartbeatTime": null },
                { "type": "Ready", "status": "Unknown", "lastHeartbeatTime": "2026-03-01T10:00:00Z", "message": "silent" },
            ],
            "nodeInfo": { "machineID": "ab12", "bootID": "cd34", "kubeletVersion": "v1.34.3" },
        },
    });
    let Node { metadata, spec, status } = from_value(node).unwrap();
    assert_eq!(metadata.annotation("kprov.io/cordoned"), Some("true"));
    assert_eq!(metadata.resource_version.as_deref(), Some("712"));
    assert!(spec.unschedulable && spec.taints.is_empty());
    assert_eq!((&*status.node_info.machine_id, &*status.node_info.kubelet_version), ("ab12", "v1.34.3"));
    assert_eq!(["MemoryPressure", "Ready"].map(|kind| status.conditions.truth(kind)), [Truth::False, Truth::Unknown]);
    assert_eq!(status.conditions.get("Ready").unwrap().last_heartbeat_time, time("2026-03-01T10:00:00Z"));

    let spec =
        json!({ "holderIdentity": "w1", "leaseDurationSeconds": 40, "renewTime": "2026-03-01T10:00:07.250000Z" });
    let spec: LeaseSpec = from_value(spec).unwrap();
    assert_eq!((&*spec.holder_identity, spec.lease_duration_seconds), ("w1", 40));
    assert_eq!(spec.renew_time, time("2026-03-01T10:00:07.25Z"));
}

#[test]
fn a_crashing_pod_says_why() {
    let pod = json!({
        "metadata": {
            "name": "dns-x", "namespace": "kube-system", "creationTimestamp": "2026-03-01T10:00:00Z",
            "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "dns", "controller": true }],
            "managedFields": [{ "manager": "kubelet", "time": "2026-03-01T10:01:00Z", "fieldsV1": { "f:status": {} } }],
        },
        "spec": {
            "nodeName": "w1",
            "containers": [{ "name": "dns", "readinessProbe": { "httpGet": { "port": 8181 } } }, { "name": "side" }],
            "volumes": [{ "name": "a", "emptyDir": {} }, { "name": "b", "configMap": { "name": "coredns" } }],
        },
        "status": {
            "phase": "Running", "podIP": "10.2.1.4",
            "containerStatuses": [{
                "name": "dns", "containerID": "containerd://9f", "ready": false, "restartCount": 3,
                "state": { "waiting": { "reason": "CrashLoopBackOff" } },
                "lastState": { "terminated": { "exitCode": 1, "reason": "Error", "startedAt": null } },
            }],
        },
    });
    let pod: Pod = serde_json::from_str(&pod.to_string()).unwrap();
    let crashing = "pod kube-system/dns-x: container dns is CrashLoopBackOff, last exit code 1, 3 restarts";
    assert_eq!(pod_state(&pod), crashing);
    assert_eq!((&*pod.owner().unwrap().api_version, &*pod.spec.node_name), ("apps/v1", "w1"));
    assert_eq!((&*pod.status.pod_ip, &*pod.status.container_statuses[0].container_id), ("10.2.1.4", "containerd://9f"));
    assert_eq!(pod.metadata.managed_fields[0].time, time("2026-03-01T10:01:00Z"));
    assert!(pod.spec.containers.iter().map(|it| it.readiness_probe.is_some()).eq([true, false]));
    assert!(pod.spec.volumes.iter().map(|it| it.empty_dir.is_some()).eq([true, false]));

    let status =
        json!({ "phase": "Pending", "conditions": [{ "type": "PodScheduled", "status": "False", "message": "full" }] });
    assert_eq!(pod_state(&Pod { status: from_value(status).unwrap(), ..pod }), "pod kube-system/dns-x: Pending full");
}

#[test]
fn an_object_of_any_kind_is_read_as_far_as_it_fits() {
    let custom = Object::of(&json!({
        "metadata": { "annotations": { "kprov.io/keep": "true", "none": null }, "creationTimestamp": null },
        "spec": { "replicas": 0, "selector": "app=db", "updateStrategy": ["a"], "suspend": "never" },
        "status": "fine",
    }));
    assert_eq!((custom.metadata.annotation("kprov.io/keep"), custom.spec.replicas), (Some("true"), Some(0)));

    let live = json!({
        "spec": {
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": "10%", "partition": 2 } },
            "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete", "whenScaled": "Retain" },
        },
        "status": { "desiredNumberScheduled": 4, "updatedNumberScheduled": 3, "numberAvailable": 2, "currentNumberScheduled": 1 },
    });
    let id =
        Identity { api_version: "apps/v1".into(), kind: "DaemonSet".into(), namespace: "n".into(), name: "d".into() };
    let workload = Workload::new(&id, &live);
    assert_eq!(workload.pod_counts(), Some([4, 3, 2, 1]));
    assert_eq!(workload.object.spec.update_strategy.rolling_update.partition, 2);
    assert_eq!(workload.object.spec.persistent_volume_claim_retention_policy.when_deleted, "Delete");
}

#[test]
fn what_is_null_is_empty() {
    let endpoint = json!({ "addresses": ["10.2.1.4"], "nodeName": "w1", "conditions": {} });
    let slices = json!({ "items": [{ "endpoints": null, "ports": null }, { "endpoints": [endpoint] }] });
    let slices = from_value::<List<EndpointSlice>>(slices).unwrap().items.unwrap();
    assert!(slices[0].endpoints.is_empty());
    assert_eq!((&*slices[1].endpoints[0].node_name, slices[1].endpoints[0].conditions.ready), ("w1", None));

    let event = json!({ "involvedObject": { "kind": "Pod" }, "lastTimestamp": null, "type": "Normal" });
    let event: Event = from_value(event).unwrap();
    assert_eq!([event.involved_object.kind, event.last_timestamp, event.r#type], ["Pod", "", "Normal"]);
}

#[test]
fn names_are_spelt_as_the_api_spells_them() {
    assert_eq!(from_value::<ServiceSpec>(json!({ "clusterIP": "10.3.0.10" })).unwrap().cluster_ip, "10.3.0.10");
    let settings = json!({ "kubeletconfig": { "clusterDNS": ["10.3.0.10"], "clusterDomain": "cluster.local" } });
    let settings = from_value::<Configz>(settings).unwrap().kubeletconfig;
    assert_eq!([&settings.cluster_dns[0], &settings.cluster_domain], ["10.3.0.10", "cluster.local"]);
    let group = json!({ "preferredVersion": { "groupVersion": "batch/v1", "version": "v1" } });
    assert_eq!(from_value::<ApiGroup>(group).unwrap().preferred_version.group_version, "batch/v1");
    let status = json!({ "kind": "Status", "code": 429, "details": { "causes": [{ "reason": "DisruptionBudget" }] } });
    assert_eq!(from_value::<Status>(status).unwrap().details.causes[0].reason, "DisruptionBudget");
}
