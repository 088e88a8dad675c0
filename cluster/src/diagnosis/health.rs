//! What each cluster's last gate would find now.

use kprov_kubernetes::kubernetes::health::{Examiner, Fault, Part};

use super::cluster_dns;
use super::prelude::*;

const UNEXAMINED: &str = "it cannot be examined";

pub type Faults<'a> = Vec<(&'a Item<HealthGate>, Fault)>;

/// The faults that each gate finds. A cluster that cannot be examined is not known to work, which is one too.
pub async fn faults<'a>(subject: &'a Subject, damage: &Damage) -> Faults<'a> {
    let looks = subject.all::<HealthGate>().iter().filter(|gate| has_api(damage, gate)).map(|gate| async move {
        let found = promptly(async { Examiner::new(&subject.clients, &subject.ctx, gate)?.faults().await }).await;
        let found = found.unwrap_or_else(|why| vec![Fault::new(Part::Leaders, None, format!("{UNEXAMINED}: {why}"))]);
        found.into_iter().map(move |fault| (gate, fault))
    });
    together(looks).await.into_iter().flatten().collect()
}

fn has_api(damage: &Damage, gate: &HealthGate) -> bool {
    !damage.has(&Piece::Api(gate.cluster.to_string()))
}

/// The link that is made of some of the parts.
pub async fn check(subject: &Subject, damage: &Damage, all: &Faults<'_>, chosen: fn(Part) -> bool) -> Checked {
    let (mut dns, mut hosts) = (HashMap::new(), HashMap::new());
    for (gate, _) in all.iter().filter(|(_, fault)| chosen(fault.part)) {
        if dns.contains_key(&*gate.cluster) {
            continue;
        }
        dns.insert(&*gate.cluster, cluster_dns::footing(subject, &gate.cluster).await);
        let nodes = subject.all::<NodeGate>().iter().filter(|node| node.cluster == gate.cluster);
        hosts.extend(nodes.map(|node| ((&*gate.cluster, &*node.name), subject.host_name(&node.host))));
    }
    let findings = all.iter().filter(|(_, fault)| chosen(fault.part)).map(|(gate, fault)| {
        let (state, fix) = match fault.part {
            Part::Host | Part::Node => ("does not work", "mend what the unit's log names, then run `kprov apply`"),
            Part::Leaders => ("does not work", "look at the logs of the controller managers and schedulers"),
            Part::Admission => ("does not work", "mend the webhook's server, or remove its configuration"),
            Part::Traffic => ("carries no traffic", "mend what the check names, then run `kprov apply`"),
        };
        let place = fault.node.as_ref().map_or_else(|| "the cluster".to_owned(), |node| format!("node {node}"));
        let (finding, id) = (Finding::new(gate, format!("{place} {state}"), fix).seen(&fault.why), &*gate.cluster);
        let host = fault.node.as_ref().and_then(|node| hosts.get(&(id, &**node)));
        let finding = host.into_iter().fold(finding, |it, host| it.unless([Piece::OnHost(host.clone())]).on_host(host));
        match fault.part {
            Part::Host => finding,
            Part::Node => finding.unless([Piece::Endpoint, Piece::Controllers].map(|piece| piece(id.into()))),
            Part::Leaders | Part::Admission => {
                // A webhook's server may run on any node.
                let controllers = subject.all::<ApiGate>().iter().filter(|it| it.cluster == gate.cluster);
                let hosts = controllers.map(|it| Piece::OnHost(subject.host_name(&it.host)));
                let hosts = hosts.chain((fault.part == Part::Admission).then_some(Piece::OnSomeHost));
                finding.unless(hosts).unless([Piece::Endpoint(id.into())]).breaks([Piece::Controllers(id.into())])
            }
            Part::Traffic => finding.unless(dns[id].iter().cloned()),
        }
    });
    let sending = subject.all::<HealthGate>().iter().filter(|gate| gate.dns_address.is_some());
    let (asked, unasked): (Vec<_>, Vec<_>) = sending.partition(|gate| has_api(damage, gate));
    // A node with a lower fault sends nothing.
    let silent = all.iter().filter(|(_, fault)| fault.part < Part::Traffic && fault.node.is_some()).count();
    let count = asked.iter().map(|gate| gate.nodes.len()).sum::<usize>().saturating_sub(silent);
    let unexamined = all.iter().any(|(_, fault)| fault.why.starts_with(UNEXAMINED));
    let skipped = !unasked.is_empty() || (!asked.is_empty() && (silent > 0 || unexamined));
    Checked { skipped, ..Checked::of(if unexamined { 0 } else { count }, findings) }
}
