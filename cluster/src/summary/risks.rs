//! What a plan loses and what it disrupts. Nothing here may be left out of a summary.

use kprov_kubernetes::kubernetes::UNLISTED_PODS;

use super::manifests::Manifest;
use super::node::{Node, acts, erasure, harm};
use super::nodes::Nodes;
use super::wording::Wording;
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
        let mut acting: Vec<_> = plan.changes.iter().enumerate().filter(|(_, change)| acts(change)).collect();
        acting.sort_by_key(|(_, change)| &change.object);
        let mut said = BTreeMap::new();
        for (at, change) in acting {
            let address = &change.object.address;
            let module = plan.call_of(address).map(|call| &call.module);
            let nodes = module.and_then(|module| clusters.get(module).copied()).unwrap_or(&no_nodes);
            let node = nodes.owner(address);
            let subject = || node.map_or(change.object.to_string(), |node| nodes[node].name.clone());
            let erasures = match erasure(plan, at) {
                Some(Erased::OnCreation) => change.effects.notes.clone(),
                Some(Erased::OnDeletion) => vec![format!("loses all that is on the disk of {}", subject())],
                None => match node
                    .map(|node| &nodes[node])
                    .filter(|node| node.installing && change.of::<SshHost>().is_some())
                {
                    Some(Node { name, traits: [_, traits], .. }) => vec![format!(
                        "{name} has not finished installing, and will have {} erased if it network-boots",
                        traits.size
                    )],
                    None => Vec::new(),
                },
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
            let whose = module.filter(|_| plan.calls().len() > 1).map(ToString::to_string);
            let whose = whose.map(|module| format!("{}: ", module.trim_end_matches('.'))).unwrap_or_default();
            let lines = if harm == Harm::DataLoss { &mut risks.losses } else { &mut risks.disruptions };
            lines.extend(wording.lines().into_iter().map(|line| format!("{whose}{line}")));
        }
        risks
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
