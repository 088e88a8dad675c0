//! What a plan loses and what it disrupts. Nothing here may be left out of a summary.

use std::cell::LazyCell;

use kprov_kubernetes::kubernetes::UNLISTED_PODS;

use super::manifests::Manifest;
use super::node::{Installer, erasure, harm, installer, machine};
use super::nodes::Nodes;
use super::wording::Wording;
use crate::names;
use crate::operations::surge::Spares;
use crate::prelude::*;

pub struct Risks {
    pub losses: Vec<String>,
    /// The gravest kind first.
    pub disruptions: Vec<String>,
}

impl Risks {
    /// Those of the whole plan. `clusters` has the nodes of each built-in module.
    pub fn of<'a>(plan: &Plan, clusters: impl IntoIterator<Item = (&'a kprov_state::ModulePath, &'a Nodes)>) -> Risks {
        let (clusters, no_nodes): (HashMap<_, _>, _) = (clusters.into_iter().collect(), Nodes::default());
        let mut acting: Vec<_> = plan.changes.iter().enumerate().filter(|(_, change)| change.acts()).collect();
        acting.sort_by_key(|(_, change)| &change.object);
        let (mut said, disks) = (BTreeMap::new(), LazyCell::new(|| disks(plan)));
        for (at, change) in acting {
            let address = &change.object.address;
            let module = plan.call_of(address).map(|call| &call.module);
            let nodes = module.and_then(|module| clusters.get(module).copied()).unwrap_or(&no_nodes);
            let node = nodes.owner(address);
            let subject = || node.map_or(change.object.to_string(), |node| nodes[node].name.clone());
            let erasures = match erasure(plan, at) {
                Some(Erased::OnCreation) => change.effects.notes.clone(),
                Some(Erased::OnDeletion) => vec![format!("loses all that is on the disk of {}", subject())],
                None => Vec::from_iter(installer(plan, at).map(|it| offered(change, &it, disks.get(&*it.machine)))),
            };
            let doubts = change.effects.notes.iter().filter(|note| *note == UNLISTED_PODS).cloned();
            let stated = change.effects.disruptions.iter().map(|it| (harm(change, it), it.text.clone()));
            for (harm, text) in erasures
                .into_iter()
                .chain(doubts)
                .map(|text| (Harm::DataLoss, text))
                .chain(stated)
                .chain(rolled(change))
            {
                let doubt = if change.tentative { ", if it has to be replaced" } else { "" };
                said.entry((harm, module)).or_insert_with(|| Wording::new(nodes)).add(node, text + doubt);
            }
        }
        let mut risks = Risks { losses: Vec::new(), disruptions: Vec::new() };
        for ((harm, module), wording) in said {
            // Two clusters may have nodes of the same name.
            let whose = module.filter(|_| plan.calls().len() > 1).map(|module| format!("{}: ", module.address()));
            let whose = whose.unwrap_or_default();
            let lines = if harm == Harm::DataLoss { &mut risks.losses } else { &mut risks.disruptions };
            lines.extend(wording.lines().into_iter().map(|line| format!("{whose}{line}")));
        }
        for Spares { cluster, nodes, .. } in Spares::of(plan) {
            let names = names::runs(nodes.iter().map(String::as_str).collect()).join(", ");
            let whose = if plan.calls().len() > 1 { format!(" of {cluster}") } else { String::new() };
            risks.disruptions.push(format!("drains and removes the spare {names}{whose}, when the rollout ends"));
        }
        risks
    }
}

/// The name and the disk of each machine that is installed onto one, by its `id`.
fn disks(plan: &Plan) -> HashMap<&str, (String, String)> {
    let disks = plan.changes.iter().enumerate().filter_map(|(at, change)| {
        let after = change.after.as_ref()?;
        let id = after.attr("id").as_str()?;
        let (disk, _) = machine(plan, at, after).filter(|(_, erased)| *erased == Erased::OnCreation)?;
        let name = plan.shown_unit(change).map_or(change.object.to_string(), |unit| unit.name.to_string());
        Some((id, (name, disk)))
    });
    disks.collect()
}

fn offered(change: &Change, installer: &Installer, machine: Option<&(String, String)>) -> String {
    let (name, disk) = machine.cloned().unwrap_or((format!("the machine of {}", change.object), "its disk".into()));
    match installer.is_repeated {
        true => format!(
            "{name} will have {disk} erased if it network-boots, unless kprov can log in and finds it installed"
        ),
        false => format!("{name} has not finished installing, and will have {disk} erased if it network-boots"),
    }
}

/// What Kubernetes does once a workload's pod template has changed.
fn rolled(change: &Change) -> Vec<(Harm, String)> {
    let manifest = (change.action == Action::Update).then(|| Manifest::of(change)).flatten();
    let objects = manifest.and_then(|manifest| manifest.objects.ok()).unwrap_or_default();
    let rolled = objects.into_iter().filter_map(|object| match object.restarts? {
        true => Some((Harm::DataLoss, format!("replaces the pods of {}, and loses their emptyDir data", object.id))),
        false => Some((Harm::ServiceRestart, format!("replaces the pods of {}", object.id))),
    });
    rolled.collect()
}
