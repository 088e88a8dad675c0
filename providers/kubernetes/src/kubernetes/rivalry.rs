//! Two sets may apply the same object, such as a Namespace. If they disagree on a field, each apply would undo the other's.

use kprov_contract::code::DUPLICATE_OWNER;
use kprov_contract::prelude::*;
use serde_json::Value as Json;

use super::pruning::written;
use super::resources::{Cluster, Manifests};
use crate::version::at_change;

/// Lists whose items the API merges by name, so that each set can have its own.
const MERGED: [&str; 6] = ["containers", "env", "initContainers", "ports", "volumeMounts", "volumes"];

pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let sets: Vec<_> = plan.changes_of::<Manifests>().filter_map(|change| Some((change, change.after()?))).collect();
    // Sets run to megabytes, so only those that share a kind and a name with another are read again.
    let mut namesakes: HashMap<_, BTreeSet<usize>> = HashMap::new();
    for (at, (_, set)) in sets.iter().enumerate() {
        for (kind, place) in set.texts(Manifests::OBJECTS).filter_map(|object| object.split_once(' ')) {
            namesakes.entry((kind, place.rsplit('/').next())).or_default().insert(at);
        }
    }
    let suspects: BTreeSet<_> = namesakes.into_values().filter(|sets| sets.len() > 1).flatten().collect();

    let (mut first, mut findings) = (HashMap::new(), Vec::new());
    for (change, set) in suspects.into_iter().map(|at| sets[at]) {
        for (id, body) in written(set) {
            let cluster = change.related(Manifests::CLUSTER).map(|cluster| cluster.text(Cluster::NAME));
            let (rival, theirs) = first.entry((cluster, id.key().map(str::to_owned))).or_insert((change, body.clone()));
            if let Some(field) = disputed(theirs, &body) {
                let message =
                    format!("both {} and {} apply {id}, and they differ in {field}", rival.object, change.object);
                let help = "keep it in one of them; for an object of kprov's own, use another name, or `kprov eject` and edit it there";
                findings.push(at_change(DUPLICATE_OWNER.finding(message).help(help), &change));
            }
        }
    }
    findings
}

/// A field that both set, to different values.
fn disputed(ours: &Json, theirs: &Json) -> Option<String> {
    let (Json::Object(ours), Json::Object(theirs)) = (ours, theirs) else { return (ours != theirs).then(String::new) };
    ours.iter().filter(|(name, _)| *name != "apiVersion").find_map(|(name, own)| {
        let other = theirs.get(name)?;
        let inner = match (own.as_array().zip(other.as_array()), MERGED.contains(&&**name)) {
            (Some((own, other)), true) => {
                own.iter().find_map(|item| disputed(item, other.iter().find(|it| it["name"] == item["name"])?))
            }
            _ => disputed(own, other),
        };
        inner.map(|inner| format!("{name}.{inner}").trim_end_matches('.').to_owned())
    })
}
