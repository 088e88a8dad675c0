//! The changes within a cluster that its nodes, versions, add-ons and openings don't account for.

use kprov_contract::{Drift, IDENTIFYING, Role};

use super::fields::{Edit, edits};
use super::nodes::{Fate, Nodes, acts, cell};
use super::risks::erasure;
use super::wording::Wording;
use crate::prelude::*;

pub struct Item<'a> {
    pub node: Option<usize>,
    /// Its type, and its path or name.
    pub label: String,
    pub what: What<'a>,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy)]
pub enum What<'a> {
    Change(&'a Change),
    Drift(&'a Drift),
}

fn label(address: &Address, object: Option<&Value>) -> String {
    let object = object.filter(|object| !object.marks().sensitive);
    let names = IDENTIFYING.iter().rev().filter(|name| **name != "id").filter_map(|name| Some(object?.attr(name)));
    match names.into_iter().find(|name| name.as_str().is_some() && !name.marks().sensitive) {
        Some(name) => format!("{} {}", address.kind, cell(name)),
        None => format!("{}.{}{}", address.kind, address.name, address.key),
    }
}

/// The items, and how many objects of each kind come or go with the whole cluster.
pub fn of_changes<'a>(
    plan: &'a Plan,
    own: &[usize],
    nodes: &Nodes,
    whole: Fate,
) -> (Vec<Item<'a>>, BTreeMap<&'a str, usize>) {
    let (mut items, mut shared) = (Vec::new(), BTreeMap::new());
    for &at in own {
        let (change, address) = (&plan.changes[at], &plan.changes[at].object.address);
        let (node, object) = (nodes.owner(address), change.after.as_ref().or(change.before.as_ref()));
        let is_adopted = change.imported.is_some();
        let is_abandoned = change.action == Action::Forget && !change.goes_with_container;
        let is_implied = match node.map_or(whole, |node| nodes[node].fate) {
            _ if is_adopted || is_abandoned => false,
            Fate::Added | Fate::Removed => true,
            // Its machine says why, and all that was on it is made again.
            Fate::Replaced => change.unit.is_some() && change.replace_paths.is_empty() && !is_machine(plan, at),
            Fate::Changed | Fate::Unchanged => false,
        };
        if !change.matters() || address.data || (change.of::<Manifests>().is_some() && acts(change)) {
            continue;
        }
        if is_implied {
            if let Some(noun) =
                notable(plan, at, node.is_some()).filter(|_| matches!(whole, Fate::Added | Fate::Removed))
            {
                *shared.entry(noun).or_default() += 1;
            }
            continue;
        }
        let (schema, mut found) = (plan.schema(at), Vec::new());
        if let Some((before, after)) = change.before.as_ref().zip(change.after.as_ref()) {
            let is_argument = |name: &String| schema.attributes.iter().any(|it| *it.name == **name && it.configurable);
            found = edits(before, after);
            found.retain(|edit| edit.path.first().is_none_or(is_argument));
        }
        items.push(Item { node, label: label(address, object), what: What::Change(change), edits: found });
    }
    (items, shared)
}

/// What to count an object as, if it lives outside the nodes and is more than kprov's own bookkeeping.
fn notable(plan: &Plan, at: usize, is_of_a_node: bool) -> Option<&str> {
    let change = &plan.changes[at];
    let claims = plan.claims(at, change.after.as_ref().or(change.before.as_ref())?);
    let is_within = ["host", "etcd", "kubernetes"].contains(&&*change.provider);
    match plan.schema(at).role {
        _ if claims.iter().any(|claim| matches!(claim, Claim::Records { .. })) => Some("DNS record"),
        _ if change.of::<SelfSignedCert>().is_some() => Some("CA"),
        Role::Logical | Role::Connection => None,
        _ => (!is_of_a_node && !is_within).then_some(&change.object.address.kind),
    }
}

fn is_machine(plan: &Plan, at: usize) -> bool {
    let claims = plan.changes[at].after.iter().flat_map(|after| plan.claims(at, after));
    claims.into_iter().any(|claim| matches!(claim, Claim::Machine { .. }))
}

/// What went with its machine is left to that.
pub fn of_drift<'a>(drift: &[&'a Drift], nodes: &Nodes) -> Vec<Item<'a>> {
    let mut drift: Vec<_> = drift.iter().copied().filter(|drift| drift.gone_with.is_none()).collect();
    drift.sort_by_key(|drift| &drift.object);
    let item = |drift: &'a Drift| Item {
        node: nodes.owner(&drift.object.address),
        label: label(&drift.object.address, Some(&drift.stored)),
        what: What::Drift(drift),
        edits: drift.found.iter().flat_map(|found| edits(&drift.stored, found)).collect(),
    };
    drift.into_iter().map(item).collect()
}

/// What providers say of the steps, but for what is listed as a loss or under an add-on.
pub fn notes(plan: &Plan, own: &[usize], nodes: &Nodes) -> Vec<String> {
    let mut wording = Wording::new(nodes);
    for &at in own {
        let change = &plan.changes[at];
        let is_told = change.of::<Manifests>().is_some()
            || change.effects.notes.is_empty()
            || erasure(plan, at) == Some(Erased::OnCreation);
        // A step that is spared by its container's deletion says so, which is of no interest.
        if change.action != Action::NoOp && !is_told && !change.goes_with_container {
            let node = nodes.owner(&change.object.address);
            let whose = node.map_or(format!("{}: ", label(&change.object.address, None)), |_| String::new());
            change.effects.notes.iter().for_each(|note| wording.add(node, format!("{whose}{note}")));
        }
        if let Some((Health::Unreachable(_), node)) = Some(&change.health).zip(nodes.owner(&change.object.address))
            && change.action == Action::Verify
        {
            wording.add(
                Some(node),
                format!(
                    "{} could not be read in full; apply looks again, and fails unless all is as configured",
                    nodes[node].name
                ),
            );
        }
    }
    wording.lines()
}
