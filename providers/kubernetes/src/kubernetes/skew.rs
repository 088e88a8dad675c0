//! A kubelet that may reach any API server waits until all of them are ready for it: no older, and under its name for them.

use std::collections::{BTreeMap, HashMap, HashSet};

use kprov_contract::{Action, Change};
use kprov_contract::{Outlook, Precedence};
use kprov_kit::attrs::Attrs;
use kprov_kit::version::{self, Version};
use kprov_lang::Value;

use super::client::Clients;
use super::{API, HEALTH, NODE};
use crate::daemon::service_fact;

pub fn arrange(changes: &[Change]) -> Vec<Precedence> {
    let of = |kind| changes.iter().enumerate().filter(move |(_, change)| &*change.object.address.kind == kind);
    let version = |gate: &Value| Version::parse(gate.text("version"));
    let host = |change: &'_ Change| change.related.named("host").map(|host| host.text("name").to_owned());
    let controllers: HashSet<_> =
        of(API).filter(|(_, change)| change.after.is_some()).filter_map(|(_, it)| host(it)).collect();
    let renaming = of(HEALTH).filter_map(|(_, change)| change.after.as_ref());
    let renaming: HashSet<_> =
        renaming.filter(|it| it.texts("former_api_names").next().is_some()).map(|it| it.text("cluster")).collect();
    let servers = of(API).filter(|(_, change)| change.puts() || change.removes());
    let servers: Vec<_> = servers.filter_map(|(at, change)| Some((at, change.before.as_ref()?))).collect();
    if servers.is_empty() {
        return Vec::new();
    }

    let services = of("host_service").filter(|(_, change)| change.puts());
    let services: HashMap<_, _> =
        services.flat_map(|(at, change)| change.effects.provides.iter().map(move |it| (&it.fact, at))).collect();
    let mut kubelets: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (_, change) in of(NODE).filter(|(_, change)| host(change).is_some_and(|host| !controllers.contains(&host))) {
        let Some((node, host)) = change.after.as_ref().zip(change.related.named("host")) else { continue };
        let service = service_fact(host, node).and_then(|fact| services.get(&fact));
        kubelets.entry((node.text("cluster"), version(node))).or_default().extend(service);
    }
    let precedences = kubelets.into_iter().map(|((cluster, wanted), then)| {
        let is_behind = |server: &Value| version(server).zip(wanted).is_some_and(|(runs, wanted)| runs < wanted);
        let ours = servers.iter().filter(|(_, server)| server.text("cluster") == cluster);
        let first =
            ours.filter(|(_, server)| renaming.contains(cluster) || is_behind(server)).map(|(at, _)| *at).collect();
        Precedence { first, then, reason: "waits until every API server that it can reach is ready for it".into() }
    });
    precedences.filter(|it| !it.first.is_empty() && !it.then.is_empty()).collect()
}

/// An interrupted apply may have started an API server whose gate, and so whose version, state doesn't have.
pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) {
    for (at, change) in outlook.changes_of_untyped(API).filter(|(_, change)| change.action == Action::Create) {
        let (Some(gate), ctx) = (&change.after, outlook.context(at)) else { continue };
        let server = ctx.object_untyped(gate.text("cluster")).and_then(|cluster| clients.server(&ctx, &cluster, gate));
        let Some((server, wanted)) = server.ok().zip(Version::parse(gate.text("version"))) else { continue };
        if outlook.is_live().await
            && let Some(runs) = server.version().await.ok().as_deref().and_then(Version::parse)
            && let Some(refusal) = version::judge("Kubernetes", &[runs].into(), wanted)
        {
            outlook.report(at, refusal);
        }
    }
}
