//! The changes within a cluster that its nodes, versions, add-ons and openings don't account for.

use kprov_contract::{Drift, IDENTIFYING, Role};
use kprov_host::host::maintenance::{Hooks, HostReboot, HostUpdate};
use kprov_host::host::{HostPreflight, HostSettings, HostTrial, HostUpgradeCheck};
use kprov_kubernetes::kubernetes::{Drain, UNLISTED_PODS};
use kprov_state::InstanceKey;

use super::fields::{Edit, edits};
use super::node::{Fate, Node, cell, erasure, machine};
use super::nodes::Nodes;

use super::wording::Wording;
use crate::prelude::*;

pub struct Item<'a> {
    pub node: Option<usize>,
    pub label: Label,
    pub what: What<'a>,
    pub edits: Vec<Edit>,
}

/// An object's type, and its path, name or key.
#[derive(Clone, derive_more::Display)]
#[display("{kind}{}{name}", if name.is_empty() { "" } else { " " })]
pub struct Label {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Copy)]
pub enum What<'a> {
    Change(&'a Change),
    Drift(&'a Drift),
}

fn label(address: &Address, object: Option<&Value>, node: Option<&Node>) -> Label {
    let object = object.filter(|object| !object.marks().sensitive);
    let mut names = IDENTIFYING.iter().rev().filter(|name| **name != "id").filter_map(|name| Some(object?.attr(name)));
    if let Some(name) = names.find(|name| name.as_str().is_some() && !name.marks().sensitive) {
        return Label { kind: address.kind.to_string(), name: cell(name) };
    }
    let key = if let InstanceKey::Name(key) = &address.key { key } else { "" };
    let within =
        node.and_then(|node| key.strip_prefix(&node.name)).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    Label {
        kind: format!("{}.{}", address.kind, address.name),
        name: within.unwrap_or(key).trim_start_matches('/').into(),
    }
}

const DNS_RECORD: &str = "DNS record";
/// Arguments that only order steps or set them off. The steps that follow from them are shown for themselves.
const STEERING: [&str; 6] = ["needs", "provides", "watches", "triggers", "timeout", "files"];

/// The edits of an object's arguments that say something new to the reader.
fn telling(plan: &Plan, at: usize) -> Vec<Edit> {
    let (change, schema) = (&plan.changes[at], plan.schema(at));
    let Some((before, after)) = change.before.as_ref().zip(change.after.as_ref()) else { return Vec::new() };
    let is_argument = |name: &str| schema.attributes.iter().any(|it| *it.name == *name && it.configurable);
    let is_told = |name: &str| match name {
        "version" | "nodes" => only_looks(plan, at),
        "sha256" => only_looks(plan, at) || change.of::<HostFile>().is_some(),
        "files" if change.of::<HostSettings>().is_some() => false,
        "trust_readers" | "managed_units" | "kept_sysctls" | "before_packages" | "package_manager" => true,
        _ => STEERING.contains(&name) || !is_argument(name),
    };
    let mut found = edits(before, after);
    found.retain(|edit| edit.path.first().is_none_or(|name| !is_told(name)));
    // Where a program lies on this machine is of no interest.
    let is_source =
        |edit: &Edit| change.of::<HostFile>().is_some() && edit.path.first().is_some_and(|it| it.starts_with("source"));
    if found.extract_if(.., |edit| is_source(edit)).count() > 0 {
        let hidden = Some(Value::unknown(kprov_lang::Type::String));
        found.push(Edit { path: vec![HostFile::CONTENT.name.into()], before: hidden.clone(), after: hidden });
    }
    found
}

/// Whether it is a check, or a record of kprov's own.
fn only_looks(plan: &Plan, at: usize) -> bool {
    let change = &plan.changes[at];
    let checks = [
        HostTrial::TYPE_NAME,
        HostPreflight::TYPE_NAME,
        HostUpgradeCheck::TYPE_NAME,
        HealthGate::TYPE_NAME,
        Drain::TYPE_NAME,
    ];
    matches!(plan.schema(at).role, Role::Gate { .. }) || checks.contains(&&*change.object.address.kind)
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
        let is_abandoned = change.action == Action::Forget && !change.goes_with_container;
        let is_implied = match node.map_or(whole, |node| nodes[node].fate) {
            Fate::Forgotten => true,
            _ if change.imported.is_some() || is_abandoned => false,
            Fate::Added | Fate::Removed => true,
            // Its machine says why, and all that was on it is made again.
            Fate::Replaced => {
                change.unit.is_some()
                    && change.action != Action::Update
                    && object.is_none_or(|object| machine(plan, at, object).is_none())
            }
            Fate::Changed | Fate::Unchanged => change.action == Action::Verify && node.is_some(),
        };
        if !change.matters() || address.data || (change.of::<Manifests>().is_some() && change.acts()) {
            continue;
        }
        if is_implied {
            let noun = matches!(whole, Fate::Added | Fate::Removed).then(|| notable(plan, at, node.is_some()));
            noun.flatten().into_iter().for_each(|noun| *shared.entry(noun).or_default() += 1);
            continue;
        }
        let (edits, effects) = (telling(plan, at), &change.effects);
        let is_told = only_looks(plan, at)
            || change.triggers.is_empty()
            || !effects.disruptions.is_empty()
            || !effects.notes.is_empty();
        let is_routine =
            change.action == Action::Update && change.health == Health::Fine && edits.is_empty() && is_told;
        // Every node has these from its first apply, and they do nothing until they are asked to.
        let is_standby = (change.of::<HostUpdate>().is_some() || change.of::<HostReboot>().is_some())
            && change.action == Action::Create
            && change.after.as_ref().is_some_and(|after| after.attr(Hooks::STEPS.name).items().is_empty());
        let is_means = ["stable_index", "host_round", "tls_cert_request"].contains(&&*address.kind) && change.puts();
        let mut sides = change.before.iter().chain(&change.after);
        let is_blank = change.of::<HostSettings>().is_some()
            && change.health == Health::Fine
            && sides.all(|side| HostSettings::is_blank(Partial::of(side)));
        if !is_routine && !is_means && !is_blank && !is_standby {
            let label = label(address, object, node.map(|node| &nodes[node]));
            items.push(Item { node, label, what: What::Change(change), edits });
        }
    }
    (items, shared)
}

/// What to count an object as, if it lives outside the nodes and is more than kprov's own bookkeeping.
fn notable(plan: &Plan, at: usize, is_of_a_node: bool) -> Option<&str> {
    let change = &plan.changes[at];
    let claims = plan.claims(at, change.after.as_ref().or(change.before.as_ref())?);
    let is_within = change.source.is_none() && ["host", "etcd", "kubernetes"].contains(&&*change.provider);
    match plan.schema(at).role {
        _ if claims.iter().any(|claim| matches!(claim, Claim::Records { .. })) => Some(DNS_RECORD),
        _ if change.of::<SelfSignedCert>().is_some() => Some("CA"),
        Role::Logical | Role::Connection => None,
        _ => (!is_of_a_node && !is_within).then_some(&change.object.address.kind),
    }
}

/// What went with its machine is left to that.
pub fn of_drift<'a>(drift: &[&'a Drift], nodes: &Nodes) -> Vec<Item<'a>> {
    let mut drift: Vec<_> = drift.iter().copied().filter(|drift| drift.gone_with.is_none()).collect();
    drift.sort_by_key(|drift| &drift.object);
    let item = |drift: &'a Drift| Item {
        node: nodes.owner(&drift.object.address),
        label: label(
            &drift.object.address,
            Some(&drift.stored),
            nodes.owner(&drift.object.address).map(|at| &nodes[at]),
        ),
        what: What::Drift(drift),
        edits: drift.found.iter().flat_map(|found| edits(&drift.stored, found)).collect(),
    };
    drift.into_iter().map(item).collect()
}

/// A note about a node's DNS record would be taken for one about the node.
fn whose_on_node(plan: &Plan, at: usize) -> &'static str {
    if notable(plan, at, true) == Some(DNS_RECORD) { "its DNS record " } else { "" }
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
            let whose = node
                .map_or(format!("{}: ", label(&change.object.address, None, None)), |_| whose_on_node(plan, at).into());
            let notes = change.effects.notes.iter().filter(|note| *note != UNLISTED_PODS);
            notes.for_each(|note| wording.add(node, format!("{whose}{note}")));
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
