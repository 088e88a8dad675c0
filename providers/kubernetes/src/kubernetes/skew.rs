//! A kubelet that may reach any API server waits until all of them are ready for it: no older, and under its name for them.

use kprov_contract::Precedence;
use kprov_contract::prelude::*;
use kprov_ssh::{SshHost, unit_name};

use super::client::Clients;
use super::resources::{ApiGate, HealthGate, NodeGate};
use crate::version::{self, Pinned, Version};

pub fn arrange(changes: &[Change]) -> Vec<Precedence> {
    let servers = changes.iter().enumerate().filter(|(_, change)| change.puts() || change.removes());
    let servers: Vec<_> = servers.filter_map(|(at, change)| Some((at, change.of::<ApiGate>()?.before()?))).collect();
    if servers.is_empty() {
        return Vec::new();
    }
    let staying = changes.iter().filter_map(Change::of::<ApiGate>).filter(|change| change.after.is_some());
    let controllers: HashSet<_> = staying.filter_map(|it| it.related(ApiGate::HOST)?.text(SshHost::NAME)).collect();
    let gates = changes.iter().filter_map(|change| change.of::<HealthGate>()?.after());
    let renaming = gates.filter(|gate| gate.texts(HealthGate::FORMER_API_NAMES).next().is_some());
    let renaming: HashSet<_> = renaming.map(|gate| gate.text(HealthGate::CLUSTER)).collect();

    let mut providers: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, change) in changes.iter().enumerate().filter(|(_, change)| change.puts()) {
        let services = change.effects.provides.iter().filter(|it| it.fact.kind() == FactKind::Service);
        services.for_each(|it| providers.entry(&it.fact).or_default().push(at));
    }
    let workers = changes.iter().filter_map(Change::of::<NodeGate>).filter_map(|change| {
        let host = change.related(NodeGate::HOST)?.text(SshHost::NAME).filter(|host| !controllers.contains(host))?;
        let service = facts::service(host, &unit_name(change.after()?.text(NodeGate::SERVICE)?));
        change.after().zip(providers.get(&service))
    });
    let mut kubelets: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (node, steps) in workers {
        kubelets.entry((node.text(NodeGate::CLUSTER), node.known(Pinned::VERSION))).or_default().extend(steps);
    }
    let precedences = kubelets.into_iter().map(|((cluster, wanted), then)| {
        let lags = |runs: Option<Version>| renaming.contains(&cluster) || (runs.is_some() && runs < wanted);
        let ours = servers.iter().filter(|(_, server)| server.text(ApiGate::CLUSTER) == cluster);
        let first = ours.filter(|(_, server)| lags(server.known(Pinned::VERSION))).map(|(at, _)| *at).collect();
        Precedence { first, then, reason: "waits until every API server that it can reach is ready for it".into() }
    });
    precedences.filter(|it| !it.first.is_empty()).collect()
}

/// An interrupted apply may have started an API server whose gate, and so whose version, state doesn't have.
pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) {
    for (at, change) in outlook.changes_of::<ApiGate>().filter(|(_, change)| change.action == Action::Create) {
        let (Some(Ok(gate)), ctx) = (change.after().map(Partial::decode), outlook.context(at)) else { continue };
        let server = ctx.object(&gate.cluster).and_then(|cluster| clients.server(&ctx, &cluster, &gate));
        if let Some((server, wanted)) = server.ok().zip(gate.pinned.version)
            && outlook.is_live().await
            && let Some(runs) = server.version().await.ok().as_deref().and_then(Version::parse)
            && let Some(refusal) = version::judge("Kubernetes", &[runs].into(), wanted)
        {
            outlook.report(at, refusal);
        }
    }
}
