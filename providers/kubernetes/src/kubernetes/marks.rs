//! What kprov puts on a Node: labels, taints and its own cordon. The Node lists them in an
//! annotation, written in the same patch, so that kprov takes off only what it put on.

use kprov_contract::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::names::is_label;
use super::replies::{Node, Taint};

const OWNED: &str = "kprov.io/owned";
const CORDONED: &str = "kprov.io/cordoned";

impl Taint {
    /// Reads `key=value:Effect` or `key:Effect`.
    pub fn parse(text: &str) -> Option<Taint> {
        let (pair, effect) = text.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let is_valid = is_label(key, value) && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
        is_valid.then(|| Taint { key: key.into(), value: value.into(), effect: effect.into(), ..Taint::default() })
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

#[derive(Schema)]
pub struct Marks {
    /// Labels to keep on it. Others are left alone.
    #[schema(optional)]
    pub labels: BTreeMap<String, String>,
    /// Taints to keep on it, as `key=value:Effect`.
    #[schema(optional)]
    pub taints: Vec<String>,
}

impl Marks {
    /// The merge patch that gives the Node these marks, if it needs one. It fails if the Node has
    /// changed since, because the list of taints can only be written whole.
    pub fn patch(&self, Node { metadata, spec, .. }: &Node) -> Option<Json> {
        let (listed, wanted) = (metadata.annotation(OWNED), parsed(&self.taints));
        let before: Owned = listed.and_then(|listed| serde_json::from_str(listed).ok()).unwrap_or_default();
        let after =
            Owned { labels: self.labels.keys().cloned().collect(), taints: wanted.iter().map(Taint::slot).collect() };

        let mut labels: BTreeMap<_, _> = before.labels.iter().map(|key| (key, None)).collect();
        labels.extend(self.labels.iter().map(|(key, value)| (key, Some(value))));
        labels.retain(|key, value| metadata.labels.get(*key) != *value);

        let is_ours = |taint: &Taint| [&before, &after].iter().any(|owned| owned.taints.contains(&taint.slot()));
        let staying = spec.taints.iter().filter(|taint| wanted.contains(taint) || !is_ours(taint));
        let taints: Vec<_> = staying.chain(wanted.iter().filter(|it| !spec.taints.contains(it))).cloned().collect();

        let owned = json!(after).to_string();
        (!labels.is_empty() || taints != spec.taints || listed != Some(&owned)).then(|| {
            let version = &metadata.resource_version;
            json!({
                "metadata": { "resourceVersion": version, "labels": labels, "annotations": { OWNED: owned } },
                "spec": { "taints": taints },
            })
        })
    }

    /// Makes them as the Node has them.
    pub fn observe(&mut self, node: &Node) {
        self.labels.retain(|key, value| node.metadata.labels.get(key).map(|live| value.clone_from(live)).is_some());
        self.taints.retain(|text| Taint::parse(text).is_some_and(|taint| node.spec.taints.contains(&taint)));
    }
}

fn parsed(taints: impl IntoIterator<Item: AsRef<str>>) -> Vec<Taint> {
    taints.into_iter().filter_map(|text| Taint::parse(text.as_ref())).collect()
}

/// The taints that evict pods, and that a node gains.
pub fn new_evicting_taints<T: IntoIterator<Item: AsRef<str>>>(before: T, after: T) -> Vec<Taint> {
    let before = parsed(before);
    parsed(after).into_iter().filter(|taint| taint.effect == "NoExecute" && !before.contains(taint)).collect()
}

pub fn is_owned(node: &Node) -> bool {
    node.metadata.annotation(OWNED).is_some()
}

pub fn is_cordoned_by_kprov(node: &Node) -> bool {
    node.metadata.annotation(CORDONED).is_some()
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
        let theirs = json!({ "key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z" });
        let node = json!({
            "metadata": {
                "labels": { "old": "1", "kept": "1", "theirs": "1" },
                "annotations": { OWNED: r#"{"labels":["old","kept"],"taints":["old:NoSchedule"]}"# },
            },
            "spec": { "taints": [{ "key": "old", "effect": "NoSchedule" }, theirs] },
        });
        let object = Value::from_json(&json!({ "labels": { "kept": "1", "new": "" }, "taints": ["a=b:NoSchedule"] }));
        let patch_of = |node: &Json| Marks::read(&object).unwrap().patch(&Node::deserialize(node).unwrap());
        let observe = |object: &Value, node: &Json| {
            let mut marks = Marks::read(object).unwrap();
            marks.observe(&Node::deserialize(node).unwrap());
            marks.write(object)
        };
        let patch = patch_of(&node).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({ "old": null, "new": "" }));
        let taints = json!([theirs, { "key": "a", "value": "b", "effect": "NoSchedule" }]);
        assert_eq!(patch["spec"]["taints"], taints);
        assert_eq!(observe(&object, &node).to_json(), json!({ "labels": { "kept": "1" }, "taints": [] }));

        let mut patched = patch;
        patched["metadata"]["labels"] = json!({ "kept": "1", "new": "", "theirs": "1" });
        assert_eq!(patch_of(&patched), None);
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
