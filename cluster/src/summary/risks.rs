//! What a plan loses and what it disrupts. Nothing here may be left out of a summary.

use super::nodes::{Nodes, acts};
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
                None => Vec::new(),
            };
            let stated = change.effects.disruptions.iter().map(|it| (it.harm, it.text.clone()));
            for (harm, text) in erasures.into_iter().map(|text| (Harm::DataLoss, text)).chain(stated) {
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

/// How a change loses what is on a machine's disk, if it does.
pub fn erasure(plan: &Plan, at: usize) -> Option<Erased> {
    let change = &plan.changes[at];
    let creates = matches!(change.action, Action::Create | Action::Replace { .. });
    let deletes = change.removes() && (change.action != Action::Forget || change.goes_with_container);
    let machine = change.after.as_ref().or(change.before.as_ref()).filter(|_| creates || deletes)?;
    plan.claims(at, machine).into_iter().find_map(|claim| match claim {
        Claim::Machine { erased: Erased::OnCreation, .. } => creates.then_some(Erased::OnCreation),
        Claim::Machine { erased: Erased::OnDeletion, .. } => deletes.then_some(Erased::OnDeletion),
        _ => None,
    })
}
