//! What each cluster's last gate would find now.

use kprov_kubernetes::kubernetes::health::{Examiner, Fault, Part};

use super::prelude::*;

/// The faults that each gate finds. A cluster that cannot be examined is not known to work, which is one too.
pub async fn faults(subject: &Subject) -> Vec<(&Item<HealthGate>, Fault)> {
    let looks = subject.all::<HealthGate>().iter().map(|gate| async move {
        let found = promptly(async { Examiner::new(&subject.clients, &subject.ctx, gate)?.faults().await }).await;
        let found =
            found.unwrap_or_else(|why| vec![Fault::new(Part::Leaders, None, format!("it cannot be examined: {why}"))]);
        found.into_iter().map(move |fault| (gate, fault))
    });
    together(looks).await.into_iter().flatten().collect()
}

/// The link that is made of some of the parts.
pub fn check(subject: &Subject, all: &[(&Item<HealthGate>, Fault)], chosen: fn(Part) -> bool) -> Checked {
    let findings = all.iter().filter(|(_, fault)| chosen(fault.part)).map(|(gate, fault)| {
        let (state, fix) = match fault.part {
            Part::Host | Part::Node => ("does not work", "mend what the unit's log names, then run `kprov apply`"),
            Part::Leaders => ("does not work", "look at the logs of the controller managers and schedulers"),
            Part::Admission => ("does not work", "mend the webhook's server, or remove its configuration"),
            Part::Traffic => ("carries no traffic", "mend what the check names, then run `kprov apply`"),
        };
        let place = fault.node.as_ref().map_or_else(|| "the cluster".to_owned(), |node| format!("node {node}"));
        Finding::new(gate, format!("{place} {state}"), fix).seen(&fault.why)
    });
    let sending = subject.all::<HealthGate>().iter().filter(|gate| gate.dns_address.is_some());
    Checked::of(sending.map(|gate| gate.nodes.len()).sum(), findings)
}
