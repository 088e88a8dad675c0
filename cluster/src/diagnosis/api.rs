//! The API's links: each server by itself, and then the endpoint that stands for them all.

use super::etcd;
use super::hosts::Hosts;
use super::inputs;
use super::prelude::*;
use super::units::{footing, log, unit_finding};

const POD_LOG: &str = r#"newest=$(ls -t /var/log/pods/kube-system_kube-apiserver-*/*/*.log | head -n 1)
[ -n "$newest" ] && echo "last lines of $newest:" && tail -n 12 "$newest" | cut -d' ' -f4-"#;

/// The version of the server behind a `kubernetes_api`, if it is ready.
pub async fn ask(subject: &Subject, cluster: &Cluster, gate: &ApiGate) -> Result<String, String> {
    promptly(async {
        let server = subject.clients.server(&subject.ctx, cluster, gate)?;
        server.confirm_ready().await?;
        server.version().await
    })
    .await
}

pub async fn check_servers(subject: &Subject, hosts: &Hosts<'_>, damage: &Damage) -> Checked {
    let clusters = subject.created::<Cluster>().map(async |cluster| {
        let (id, gates) = (id_of(&cluster.id), subject.within(&cluster.id, |gate: &ApiGate| &gate.cluster));
        let stores = subject.all::<EtcdCluster>().iter().map(|etcd| id_of(&etcd.id));
        let stores = stores.filter(|id| cluster.etcd_id.as_ref().is_none_or(|own| own == id));
        let stores = stores.flat_map(|id| [Piece::Quorum(id.clone()), Piece::Alarm(id)]).collect_vec();
        let looks = gates.iter().map(async |&gate| {
            let host = subject.host_name(&gate.host);
            let finding = if damage.has(&Piece::Host(host.clone())) {
                Finding::new(gate, format!("the API server on {host} cannot be reached"), "start its machine")
            } else {
                let why = ask(subject, cluster, gate).await.err()?;
                explain(subject, hosts, gate, &why, &stores).await
            };
            let broken = [Piece::Server(host.clone()), Piece::SomeServer(id.clone())];
            Some(finding.unless([Piece::Host(host.clone())]).breaks(broken).on_host(&host))
        });
        let mut checked = Checked::of(gates.len(), together(looks).await.into_iter().flatten());
        if checked.faults.len() == gates.len() {
            checked.faults.iter_mut().for_each(|fault| fault.breaks.push(Piece::Api(id.clone())));
        }
        checked
    });
    together(clusters).await.into_iter().collect()
}

async fn explain(subject: &Subject, hosts: &Hosts<'_>, gate: &Item<ApiGate>, why: &str, stores: &[Piece]) -> Finding {
    let (service, host) = (&gate.service, subject.host_name(&gate.host));
    let unit = promptly(async { subject.host(&gate.host)?.unit(service).await }).await.unwrap_or_default();
    // A unit that ends once the server is up has left it to the kubelet, as a static pod.
    let is_pod = unit.kind == "oneshot";
    if is_pod {
        let node = subject.all::<NodeGate>().iter().find(|node| node.host == gate.host);
        if let Some(finding) = hosts.stopped_beneath(&gate.host, node.map_or("kubelet", |node| &node.service)).await {
            return finding.seen("the API server there is a static pod, which needs it");
        }
    }
    let mut needs = [stores, &[Piece::Member(host.clone())]].concat();
    if unit.is_crashing() || unit.frozen || unit.active == "inactive" {
        return unit_finding(subject, gate, &gate.host, service, &needs).await;
    }
    let pod_log = promptly(async { subject.host(&gate.host)?.check(POD_LOG).await });
    let log = if is_pod && let Ok(log) = pod_log.await { log } else { log(subject, &gate.host, service).await };
    let fix = if why.contains("etcd") {
        format!("etcd is healthy, so check that {host} can reach its client port, and the server's --etcd-* flags")
    } else {
        format!("mend what its log names, then run `kprov ssh {host} -- sudo systemctl restart {service}`")
    };
    let finding = Finding::new(gate, format!("the API server on {host} is not ready"), fix).seen(why).seen(&log);
    let finding = finding.unless(footing(subject, &gate.host, service));
    if let Some(refusal) = inputs::refusal(&log).filter(|_| is_pod) {
        return finding.refused(&gate.entry.address, "kube-apiserver", refusal);
    }
    needs.extend(why.contains("certificate").then_some(Piece::Credentials));
    finding.unless(needs).breaks([Piece::Unit(host, unit_name(service))])
}

pub async fn check_endpoint(subject: &Subject, damage: &Damage, cluster: &Item<Cluster>) -> Checked {
    let through = |cluster: Cluster| {
        promptly(async move { subject.clients.endpoint_server(&subject.ctx, &cluster)?.confirm_ready().await })
    };
    let Err(why) = through(Cluster::clone(cluster)).await else { return Checked::of(1, []) };
    let (url, servers) = (&cluster.endpoint, subject.within(&cluster.id, |gate: &ApiGate| &gate.cluster));
    let name = etcd::place(url).map(|(name, _)| name).unwrap_or_default();

    let serves = |gate: &&&Item<ApiGate>| !damage.has(&Piece::Server(subject.host_name(&gate.host)));
    if let Some(server) = servers.iter().find(serves).filter(|_| cluster.via.is_empty()) {
        let host = subject.host_name(&server.host);
        if through(Cluster { via: vec![host.clone()], ..Cluster::clone(cluster) }).await.is_ok() {
            let cause = format!("{url} answers from {host}, but not from this machine");
            let fix = format!("to use kubectl here, make {name} resolve and open the way to it");
            return Checked { count: 1, ..Checked::warning(Finding::new(cluster, cause, fix).seen(why)) };
        }
    }
    let (fix, evidence) = match servers.is_empty() {
        true => ("the state has no API server for it: run `kprov apply`, or ask whoever runs them".into(), ""),
        false => (format!("mend the load balancer or the DNS records of {name}"), "an API server behind it is ready"),
    };
    // A server that is down may make the endpoint slow or unready. While another serves, it can't make it refuse.
    let is_own_fault = why.contains("refused") && servers.iter().any(|server| serves(&server));
    let finding = Finding::new(cluster, format!("the API's endpoint {url} does not answer"), fix);
    let (finding, id) = (finding.seen(why).seen(evidence), id_of(&cluster.id));
    let finding = match servers.is_empty() {
        true => finding.unless([Piece::Anything]).breaks([Piece::Api(id)]),
        false => {
            let server = (!is_own_fault).then(|| Piece::SomeServer(id.clone()));
            finding.unless([Piece::name(&name)]).unless(server).breaks([Piece::Endpoint(id)])
        }
    };
    Checked::of(1, [finding])
}
