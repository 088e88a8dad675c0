//! The API's links: each server by itself, and then the endpoint that stands for them all.

use super::etcd;
use super::hosts::{Hosts, log, unit_finding};
use super::prelude::*;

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

pub async fn check_servers(subject: &Subject, hosts: &Hosts<'_>) -> Checked {
    let gates = subject.created::<Cluster>().flat_map(|cluster| {
        subject.within(&cluster.id, |gate: &ApiGate| &gate.cluster).into_iter().map(move |gate| (cluster, gate))
    });
    let looks = gates.map(|(cluster, gate)| async move {
        let Err(why) = ask(subject, cluster, gate).await else { return Checked::of(1, []) };
        Checked::of(1, [explain(subject, hosts, gate, &why).await])
    });
    together(looks).await.into_iter().collect()
}

async fn explain(subject: &Subject, hosts: &Hosts<'_>, gate: &Item<ApiGate>, why: &str) -> Finding {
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
    if unit.has_crashed() || unit.frozen || unit.active == "inactive" {
        return unit_finding(subject, gate, &gate.host, service).await;
    }
    let pod_log = promptly(async { subject.host(&gate.host)?.check(POD_LOG).await });
    let log = if is_pod && let Ok(log) = pod_log.await { log } else { log(subject, &gate.host, service).await };
    let fix = if why.contains("etcd") {
        format!("etcd is healthy, so check that {host} can reach its client port, and the server's --etcd-* flags")
    } else {
        format!("mend what its log names, then run `kprov ssh {host} -- sudo systemctl restart {service}`")
    };
    Finding::new(gate, format!("the API server on {host} is not ready"), fix).seen(why).seen(log)
}

pub async fn check_endpoint(subject: &Subject, cluster: &Item<Cluster>) -> Checked {
    let through = |cluster: Cluster| {
        promptly(async move { subject.clients.endpoint_server(&subject.ctx, &cluster)?.confirm_ready().await })
    };
    let Err(why) = through(Cluster::clone(cluster)).await else { return Checked::of(1, []) };
    let (url, servers) = (&cluster.endpoint, subject.within(&cluster.id, |gate: &ApiGate| &gate.cluster));
    let name = etcd::place(url).map(|(name, _)| name).unwrap_or_default();

    if let Some(server) = servers.first().filter(|_| cluster.via.is_empty()) {
        let host = subject.host_name(&server.host);
        if through(Cluster { via: vec![host.clone()], ..Cluster::clone(cluster) }).await.is_ok() {
            let cause = format!("{url} answers from {host}, but not from this machine");
            let fix = format!("to use kubectl here, make {name} resolve and open the way to it");
            return Checked { count: 1, ..Checked::warning(Finding::new(cluster, cause, fix).seen(why)) };
        }
    }
    let (fix, evidence) = match servers.is_empty() {
        true => ("the state has no API server for it: run `kprov apply`, or ask whoever runs them".into(), ""),
        false => (format!("mend the load balancer or the DNS records of {name}"), "every API server is ready"),
    };
    let finding = Finding::new(cluster, format!("the API's endpoint {url} does not answer"), fix);
    Checked::of(1, [finding.seen(why).seen(evidence)])
}
