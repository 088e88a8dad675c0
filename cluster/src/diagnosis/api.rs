//! The API's links: each server by itself, and then the endpoint that stands for them all.

use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::finding::{Checked, Finding};
use super::hosts::{Hosts, log, unit_finding};
use super::subject::{Entry, Subject};
use super::{etcd, promptly, together};

const POD_LOG: &str = r#"newest=$(ls -t /var/log/pods/kube-system_kube-apiserver-*/*/*.log | head -n 1)
[ -n "$newest" ] && echo "last lines of $newest:" && tail -n 12 "$newest" | cut -d' ' -f4-"#;

pub fn clusters(subject: &Subject) -> impl Iterator<Item = &Entry> {
    subject.all_untyped("kubernetes_cluster").iter().filter(|cluster| cluster.created)
}

/// The version of the server behind a `kubernetes_api`, if it is ready.
pub async fn ask(subject: &Subject, cluster: &Value, gate: &Value) -> Result<String, String> {
    promptly(async {
        let server = subject.clients.server(&subject.ctx, cluster, gate)?;
        server.confirm_ready().await?;
        server.version().await
    })
    .await
}

pub async fn check_servers(subject: &Subject, hosts: &Hosts<'_>) -> Checked {
    let gates = clusters(subject).flat_map(|cluster| {
        subject.within_untyped("kubernetes_api", "cluster", cluster).into_iter().map(move |gate| (cluster, gate))
    });
    let looks = gates.map(|(cluster, gate)| async move {
        match ask(subject, cluster, gate).await {
            Ok(_) => Checked::of(1, []),
            Err(why) => Checked::of(1, [explain(subject, hosts, gate, &why).await]),
        }
    });
    together(looks).await.into_iter().collect()
}

async fn explain(subject: &Subject, hosts: &Hosts<'_>, gate: &Entry, why: &str) -> Finding {
    let (service, host) = (gate.text("service"), subject.host_name_untyped(gate));
    let unit = promptly(async { subject.host_untyped(gate)?.unit(service).await }).await.unwrap_or_default();
    // A unit that ends once the server is up has left it to the kubelet, as a static pod.
    let is_pod = unit.kind == "oneshot";
    if is_pod {
        let node = subject.all_untyped("kubernetes_node").iter().find(|node| node.attr("host") == gate.attr("host"));
        if let Some(finding) = hosts.stopped_beneath(gate, node.map_or("kubelet", |node| node.text("service"))).await {
            return finding.seen("the API server there is a static pod, which needs it");
        }
    }
    if unit.has_crashed() || unit.frozen || unit.active == "inactive" {
        return unit_finding(subject, gate, service).await;
    }
    let pod_log =
        if is_pod { promptly(async { subject.host_untyped(gate)?.check(POD_LOG).await }).await.ok() } else { None };
    let log = match pod_log {
        Some(log) => log,
        None => log(subject, gate, service).await,
    };
    let fix = if why.contains("etcd") {
        format!("etcd is healthy, so check that {host} can reach its client port, and the server's --etcd-* flags")
    } else {
        format!("mend what its log names, then run `kprov ssh {host} -- sudo systemctl restart {service}`")
    };
    Finding::new(gate, format!("the API server on {host} is not ready"), fix).seen(why).seen(log)
}

pub async fn check_endpoints(subject: &Subject) -> Checked {
    together(clusters(subject).map(|cluster| check_endpoint(subject, cluster))).await.into_iter().collect()
}

async fn check_endpoint(subject: &Subject, cluster: &Entry) -> Checked {
    let through = |cluster: Value| {
        promptly(async move { subject.clients.endpoint_server(&subject.ctx, &cluster)?.confirm_ready().await })
    };
    let Err(why) = through(Value::clone(cluster)).await else { return Checked::of(1, []) };
    let (url, servers) = (cluster.text("endpoint"), subject.within_untyped("kubernetes_api", "cluster", cluster));
    let name = etcd::place(url).map(|(name, _)| name).unwrap_or_default();

    if let Some(server) = servers.first().filter(|_| cluster.texts("via").next().is_none()) {
        let host = subject.host_name_untyped(server);
        if through(cluster.with("via", Value::strings([host.as_str()]))).await.is_ok() {
            let cause = format!("{url} answers from {host}, but not from this machine");
            let fix = format!("to use kubectl here, make {name} resolve and open the way to it");
            return Checked { count: 1, ..Checked::warning(Finding::new(cluster, cause, fix).seen(why)) };
        }
    }
    let finding =
        |fix: String| Finding::new(cluster, format!("the API's endpoint {url} does not answer"), fix).seen(&why);
    Checked::of(
        1,
        [if servers.is_empty() {
            finding("the state has no API server for it: run `kprov apply`, or ask whoever runs them".into())
        } else {
            finding(format!("mend the load balancer or the DNS records of {name}")).seen("every API server is ready")
        }],
    )
}
