//! A node's roles, and the labels and taints that a person gave it.

use serde_json::Value as Json;

use super::node::Node;
use super::program::{items, text};
use crate::prelude::*;

pub const CONTROLLER_TAINT: &str = "node-role.kubernetes.io/control-plane:NoSchedule";
/// Controllers put these on and take them off.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "weave.works/kured",
];

pub struct Marks {
    pub roles: Vec<&'static str>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
}

impl Marks {
    pub fn of(node: &Node) -> Marks {
        let object = node.object.as_ref().unwrap_or(&Json::Null);
        let spell = |taint: &Json| {
            let value = Some(text(&taint["value"])).filter(|value| !value.is_empty()).map(|value| format!("={value}"));
            format!("{}{}:{}", text(&taint["key"]), value.unwrap_or_default(), text(&taint["effect"]))
        };
        let mut taints = items(&object["spec"]["taints"]).iter().map(spell).collect_vec();
        let is_reserved = node.is_controller() && taints.iter().any(|taint| taint == CONTROLLER_TAINT);
        taints.retain(|taint| !PASSING_TAINTS.iter().any(|it| taint.starts_with(it)));
        taints.retain(|taint| !is_reserved || taint != CONTROLLER_TAINT);
        let roles = [
            ("etcd", node.member.is_some()),
            ("controller", node.is_controller()),
            ("worker", node.object.is_some() && !is_reserved),
        ];

        // A label that a controller keeps would be fought over.
        let managers =
            items(&object["metadata"]["managedFields"]).iter().filter(|it| text(&it["manager"]).starts_with("kubectl"));
        let by_hand = managers
            .flat_map(|it| it["fieldsV1"]["f:metadata"]["f:labels"].as_object())
            .flat_map(|labels| labels.keys());
        let of_kubelet = node
            .machine
            .kubelet
            .iter()
            .flat_map(|it| it.flags.get("node-labels"))
            .flatten()
            .flat_map(|it| it.split(','));
        let keys = by_hand
            .filter_map(|key| key.strip_prefix("f:"))
            .chain(of_kubelet.filter_map(|label| label.split('=').next()));
        let labels =
            keys.filter_map(|key| Some((key.to_owned(), object["metadata"]["labels"][key].as_str()?.to_owned())));
        Marks {
            roles: roles.into_iter().filter_map(|(role, has)| has.then_some(role)).collect(),
            labels: labels.collect(),
            taints,
        }
    }
}
