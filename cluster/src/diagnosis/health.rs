//! What each cluster's last gate would find now.

use kprov_kubernetes::kubernetes::HealthGate;
use kprov_kubernetes::kubernetes::health::{Examiner, Fault, Part};
use tokio::sync::OnceCell;

use super::finding::{Checked, Finding};
use super::subject::{Item, Subject};
use super::{promptly, together};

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

/// One look serves all of the doctor's links.
pub struct Health<'a> {
    subject: &'a Subject,
    faults: OnceCell<Vec<(&'a Item<HealthGate>, Fault)>>,
}

impl<'a> Health<'a> {
    pub fn new(subject: &'a Subject) -> Health<'a> {
        Health { subject, faults: OnceCell::new() }
    }

    pub async fn check(&self, chosen: impl Fn(Part) -> bool) -> Checked {
        let all = self.faults.get_or_init(|| faults(self.subject)).await;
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
        let sending = self.subject.all::<HealthGate>().iter().filter(|gate| gate.dns_address.is_some());
        Checked::of(sending.map(|gate| gate.nodes.len()).sum(), findings)
    }
}
