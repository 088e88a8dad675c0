//! What kprov puts on a Node: labels, taints and its own cordon. The Node lists them in an
//! annotation, written in the same patch, so that kprov takes off only what it put on.

use std::collections::BTreeMap;

use kprov_lang::Value;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::names::is_label;
use super::{array, string};

const OWNED: &str = "kprov.io/owned";
const CORDONED: &str = "kprov.io/cordoned";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Taint {
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    effect: String,
}

impl Taint {
    /// Reads `key=value:Effect` or `key:Effect`.
    pub fn parse(text: &str) -> Option<Taint> {
        let (pair, effect) = text.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        (is_label(key, value) && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)).then(|| Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
        })
    }

    fn of(taint: &Json) -> Taint {
        let field = |pointer| string(taint, pointer).to_owned();
        Taint { key: field("/key"), value: field("/value"), effect: field("/effect") }
    }

    /// A node has at most one taint for each of these.
    pub fn slot(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Owned {
    labels: Vec<String>,
    taints: Vec<String>,
}

pub struct Marks {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

impl Marks {
    /// From a `kubernetes_node`.
    pub fn of(object: &Value) -> Marks {
        let labels = object.attr("labels").entries().iter();
        Marks {
            labels: labels.filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.to_owned()))).collect(),
            taints: object.attr("taints").items().iter().filter_map(|taint| Taint::parse(taint.as_str()?)).collect(),
        }
    }

    /// The merge patch that gives the Node these marks, if it needs one. It fails if the Node has
    /// changed since, because the list of taints can only be written whole.
    pub fn patch(&self, node: &Json) -> Option<Json> {
        let listed = &node["metadata"]["annotations"][OWNED];
        let before: Owned = serde_json::from_str(listed.as_str().unwrap_or_default()).unwrap_or_default();
        let after = Owned {
            labels: self.labels.keys().cloned().collect(),
            taints: self.taints.iter().map(Taint::slot).collect(),
        };

        let mut labels: BTreeMap<_, _> = before.labels.iter().map(|key| (key, None)).collect();
        labels.extend(self.labels.iter().map(|(key, value)| (key, Some(value.as_str()))));
        labels.retain(|key, value| node["metadata"]["labels"][*key].as_str() != *value);

        let present = array(node, "/spec/taints");
        let stays = |taint: Taint| {
            self.taints.contains(&taint) || ![&before, &after].iter().any(|owned| owned.taints.contains(&taint.slot()))
        };
        let mut taints: Vec<_> = present.iter().filter(|taint| stays(Taint::of(taint))).cloned().collect();
        taints.extend(
            self.taints
                .iter()
                .filter(|taint| !present.iter().any(|has| Taint::of(has) == **taint))
                .map(|taint| json!(taint)),
        );

        let owned = json!(after).to_string();
        (!labels.is_empty() || taints != present || *listed != owned).then(|| {
            let version = &node["metadata"]["resourceVersion"];
            json!({
                "metadata": { "resourceVersion": version, "labels": labels, "annotations": { OWNED: owned } },
                "spec": { "taints": taints },
            })
        })
    }
}

/// A `kubernetes_node` with its labels and taints as the Node has them.
pub fn observe(object: &Value, node: &Json) -> Value {
    let mut found = object.clone();
    let labels = object.attr("labels").entries();
    let live =
        labels.iter().filter_map(|(key, _)| Some((key.clone(), node["metadata"]["labels"][&**key].as_str()?.into())));
    let live = Value::map(kprov_lang::Type::String, live);
    if live.entries() != labels {
        found = found.with("labels", live);
    }
    let present: Vec<_> = array(node, "/spec/taints").iter().map(Taint::of).collect();
    let taints = object.attr("taints").items();
    let kept: Vec<_> = taints
        .iter()
        .filter_map(Value::as_str)
        .filter(|text| Taint::parse(text).is_some_and(|taint| present.contains(&taint)))
        .collect();
    if kept.len() != taints.len() {
        found = found.with("taints", Value::strings(kept));
    }
    found
}

/// The taints that evict pods, and that a `kubernetes_node` gains.
pub fn new_evicting_taints(prior: &Value, planned: &Value) -> Vec<Json> {
    let (before, after) = (Marks::of(prior).taints, Marks::of(planned).taints);
    after
        .iter()
        .filter(|taint| taint.effect == "NoExecute" && !before.contains(taint))
        .map(|taint| json!(taint))
        .collect()
}

pub fn is_owned(node: &Json) -> bool {
    !node["metadata"]["annotations"][OWNED].is_null()
}

pub fn is_cordoned_by_kprov(node: &Json) -> bool {
    !node["metadata"]["annotations"][CORDONED].is_null()
}

pub fn cordon(cordoned: bool) -> Json {
    json!({
        "metadata": { "annotations": { CORDONED: cordoned.then_some("true") } },
        "spec": { "unschedulable": cordoned.then_some(true) },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_kprov_put_on_is_taken_off() {
        let node = json!({
            "metadata": {
                "labels": { "old": "1", "kept": "1", "theirs": "1" },
                "annotations": { OWNED: r#"{"labels":["old","kept"],"taints":["old:NoSchedule"]}"# },
            },
            "spec": { "taints": [{ "key": "old", "effect": "NoSchedule" }, { "key": "theirs", "effect": "NoExecute" }] },
        });
        let object = Value::from_json(&json!({ "labels": { "kept": "1", "new": "" }, "taints": ["a=b:NoSchedule"] }));
        let patch = Marks::of(&object).patch(&node).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({ "old": null, "new": "" }));
        let taints =
            json!([{ "key": "theirs", "effect": "NoExecute" }, { "key": "a", "value": "b", "effect": "NoSchedule" }]);
        assert_eq!(patch["spec"]["taints"], taints);
        assert_eq!(observe(&object, &node).to_json(), json!({ "labels": { "kept": "1" }, "taints": [] }));

        let mut patched = patch;
        patched["metadata"]["labels"] = json!({ "kept": "1", "new": "", "theirs": "1" });
        assert_eq!(Marks::of(&object).patch(&patched), None);
        assert_eq!(observe(&object, &patched), object);
    }

    #[test]
    fn malformed_taints_are_refused() {
        assert!(Taint::parse("example.com/gpu:NoExecute").is_some());
        for text in ["", "a=b", "a=b:Never", ":NoSchedule", "a b:NoSchedule", "a/b/c:NoSchedule"] {
            assert_eq!(Taint::parse(text), None, "{text}");
        }
    }
}
