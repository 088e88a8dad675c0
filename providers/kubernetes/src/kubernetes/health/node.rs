//! What must hold on one node, beyond what its kubelet says of it.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, Pool};

use crate::daemon::{Daemon, metrics, no_answer};
use crate::kubernetes::replies::{Node, Truth};
use crate::kubernetes::resources::NodeGate;

/// A daemon that fails while it sets itself up does so within this, often after it has first reported.
pub const PROOF: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The controller manager lifts these some time after a node has become Ready.
const UNREADY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// How long kube-proxy may take to turn a change into rules.
const PROXY_LAG: Duration = Duration::from_secs(12);

pub fn daemon_of(pool: &Pool, ctx: &Context, gate: &NodeGate) -> Result<Daemon> {
    Ok(Daemon::new(pool.host(ctx, &gate.host)?, &gate.service, &gate.units))
}

pub fn confirm_ready(gate: &NodeGate, node: &Node) -> Result<()> {
    let is_ready = node.readiness() == Truth::True || (node.readiness() == Truth::False && !gate.wait_for_ready);
    ensure!(is_ready, "node {} is not Ready: {}", gate.name, node.status.conditions.message("Ready"));
    Ok(())
}

/// Fails unless a Ready node, whose units run, also takes pods and has its components and Service rules.
pub async fn confirm_serving(daemon: &Daemon, gate: &NodeGate, node: &Node) -> Result<()> {
    for (unit, port) in &gate.components {
        let answer = fetch(&daemon.host, &format!("https://127.0.0.1:{port}/healthz")).await;
        answer.with_context(|| format!("{unit} is not healthy")).inspect_err(|_| daemon.blame(unit))?;
    }
    if let Some(address) = &gate.proxy_metrics {
        confirm_synced(&daemon.host, address).await.inspect_err(|_| daemon.blame("kube-proxy"))?;
    }
    let unready = node.spec.taints.iter().find(|it| gate.wait_for_ready && UNREADY_TAINTS.contains(&&*it.key));
    unready.map_or(Ok(()), |taint| bail!("no controller manager has lifted its taint {}", taint.key))
}

/// kube-proxy's `/healthz` passes before it has written any rule, so this reads its metrics.
async fn confirm_synced(host: &Host, address: &str) -> Result<()> {
    let times = || async {
        let page = fetch(host, &format!("http://{address}/metrics")).await.context("kube-proxy does not answer")?;
        anyhow::Ok(["last_timestamp_seconds", "last_queued_timestamp_seconds"].map(|name| {
            let metric = format!("kubeproxy_sync_proxy_rules_{name}");
            let mut series = metrics::samples(&page, &metric);
            series.find(|(labels, _)| !labels.contains("IPv6")).map_or(0.0, |(_, seconds)| seconds)
        }))
    };
    let ([mut synced, changed], start) = (times().await?, Instant::now());
    ensure!(synced > 0.0, "kube-proxy has not written its rules");
    while synced < changed {
        ensure!(start.elapsed() < PROXY_LAG, "kube-proxy has not written its rules since the Services last changed");
        tokio::time::sleep(Duration::from_millis(500)).await;
        [synced, _] = times().await?;
    }
    Ok(())
}

/// A component's certificate is one that it made for itself, and the connection is made on its own host.
async fn fetch(host: &Host, url: &str) -> Result<String> {
    let client = host.dialer().http(url)?.tls_danger_accept_invalid_certs(true).timeout(ANSWER_TIMEOUT).build()?;
    let answer = client.get(url).send().await.map_err(|error| anyhow!(no_answer(&error)))?;
    let (status, body) = (answer.status(), answer.text().await?);
    let failing: Vec<_> = body.lines().filter(|line| line.starts_with("[-]")).collect();
    ensure!(status.is_success(), "{status} {}", failing.join("; "));
    Ok(body)
}
