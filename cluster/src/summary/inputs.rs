//! Which of a cluster's inputs have changed since the last apply that finished.

use kprov_planner::BuiltInCall;

use super::fields::{Edit, edits};
use super::nodes::Nodes;
use crate::prelude::*;

const NODES: &str = "nodes";
/// More nodes than this that come or go are only named, since their table says the rest.
const SPELT_OUT: usize = 5;

pub fn changed(call: &BuiltInCall, is_new: bool, nodes: &Nodes) -> Option<Vec<Edit>> {
    let Some(inputs) = &call.inputs else { return Some(Vec::new()) };
    if is_new {
        return Some(edits(&Value::object::<&str>([]), &inputs.with(NODES, Value::null())));
    }
    let is_of_a_node = |edit: &Edit| edit.path.len() > 1 && edit.path[0] == NODES;
    let (of_nodes, mut others): (Vec<_>, Vec<_>) =
        edits(call.former.as_ref()?, inputs).into_iter().partition(is_of_a_node);
    let is_crowd = of_nodes.iter().filter(|edit| edit.path.len() == 2).count() > SPELT_OUT;
    let mut alike: BTreeMap<_, (Edit, Vec<String>)> = BTreeMap::new();
    for mut edit in of_nodes {
        if is_crowd && edit.path.len() == 2 {
            let elided = |_| Value::from(kprov_planner::DOCUMENT);
            (edit.before, edit.after) = (edit.before.map(elided), edit.after.map(elided));
        }
        let name = std::mem::take(&mut edit.path[1]);
        alike.entry(format!("{edit:?}")).or_insert((edit, Vec::new())).1.push(name);
    }
    for (mut edit, names) in alike.into_values() {
        let list = nodes.list(names.iter().filter_map(|name| nodes.named(name)));
        edit.path[1] = match &names[..] {
            [name] => name.clone(),
            _ if list.is_empty() => format!("[{}]", names.join(", ")),
            _ => format!("[{list}]"),
        };
        others.push(edit);
    }
    others.sort_by(|one, other| one.path.cmp(&other.path));
    Some(others)
}
