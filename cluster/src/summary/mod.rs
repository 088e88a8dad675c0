//! What a plan does to each cluster, in its owner's terms. All of it is read from the plan's changes, but for the inputs.

mod fields;
mod inputs;
mod items;
mod manifests;
mod node;
mod nodes;
mod openings;
mod risks;
mod versions;
mod wording;

use kprov_planner::BuiltInCall;

use crate::prelude::*;
pub use fields::Edit;
pub use items::{Item, What};
pub use manifests::{Manifest, ObjectChange};
pub use node::{Fate, Node, Traits};
pub use nodes::Nodes;
pub use openings::Opening;
pub use risks::Risks;
pub use versions::Program;

pub struct Summary<'a> {
    pub call: &'a BuiltInCall,
    pub name: String,
    pub fate: Fate,
    /// `None` where the state doesn't say what they were.
    pub inputs: Option<Vec<Edit>>,
    pub nodes: Nodes,
    pub versions: Vec<Program>,
    /// By name, each with its changes unless it stays as it is.
    pub addons: Vec<(String, Option<Manifest<'a>>)>,
    pub openings: Vec<Opening>,
    /// What has changed outside kprov.
    pub drift: Vec<Item<'a>>,
    /// The changes that the rest doesn't account for.
    pub items: Vec<Item<'a>>,
    /// How many objects of each kind come or go with the whole cluster, beside its nodes.
    pub shared: BTreeMap<&'a str, usize>,
    pub notes: Vec<String>,
}

/// One for each call of a built-in cluster module that has a change or has drifted.
pub fn clusters(plan: &Plan) -> Vec<Summary<'_>> {
    let mut members: BTreeMap<_, (_, Vec<usize>, Vec<_>)> = BTreeMap::new();
    for (at, change) in plan.changes.iter().enumerate() {
        if let Some(call) = plan.call_of(&change.object.address) {
            members.entry(&call.module).or_insert((call, Vec::new(), Vec::new())).1.push(at);
        }
    }
    for drift in plan.drift.iter().filter(|drift| drift.is_confirmed()) {
        if let Some(member) = plan.call_of(&drift.object.address).and_then(|call| members.get_mut(&call.module)) {
            member.2.push(drift);
        }
    }
    let matters = |at: &usize| plan.changes[*at].matters();
    let members = members.into_values().filter(|(_, own, drift)| !drift.is_empty() || own.iter().any(matters));
    let guests = plan.changes.iter().filter(|change| !change.effects.disruptions.is_empty());
    let guests = guests.filter(|change| plan.call_of(&change.object.address).is_none()).collect_vec();
    members.map(|(call, own, drift)| summary(plan, call, own, &drift, &guests)).collect()
}

fn summary<'a>(
    plan: &'a Plan,
    call: &'a BuiltInCall,
    mut own: Vec<usize>,
    drift: &[&'a kprov_contract::Drift],
    guests: &[&Change],
) -> Summary<'a> {
    own.sort_by_key(|at| &plan.changes[*at].object);
    let changes: Vec<_> = own.iter().map(|at| &plan.changes[*at]).collect();
    let (nodes, fate) = (Nodes::of(plan, &own, guests), Fate::of_all(changes.iter().copied()));
    let name = changes.iter().find_map(|change| plan.shown_unit(change)).map(|unit| unit.cluster.to_string());
    let (items, shared) = items::of_changes(plan, &own, &nodes, fate);
    Summary {
        call,
        name: name.unwrap_or_default(),
        inputs: inputs::changed(call, changes.iter().all(|change| change.before.is_none()), &nodes),
        versions: versions::of(&changes, &nodes),
        addons: manifests::addons(&changes),
        openings: openings::of(plan, &own, &nodes),
        drift: items::of_drift(drift, &nodes),
        notes: items::notes(plan, &own, &nodes),
        items,
        shared,
        fate,
        nodes,
    }
}
