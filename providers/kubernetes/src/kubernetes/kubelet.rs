//! What a node's present kubelet has done, as against what an earlier one left in the API.

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value as Json;

use super::client::{Api, escape, pod_name};
use super::{array, condition, eviction, string};
use crate::daemon::Daemon;

/// A kubelet syncs its status this often, but may post nothing if nothing changed.
const STATUS_PERIOD: SignedDuration = SignedDuration::from_secs(10);

/// The kubelet that runs now. Its times and the Node's all come from the node's own clock.
pub struct Kubelet {
    machine_id: String,
    started: Timestamp,
}

impl Kubelet {
    pub async fn on(daemon: &Daemon) -> Result<Kubelet> {
        let (machine_id, unit) =
            tokio::try_join!(daemon.host.check("cat /etc/machine-id"), daemon.host.unit(&daemon.unit))?;
        let started = unit.started.context("cannot tell when the kubelet started")?;
        Ok(Kubelet { machine_id: machine_id.trim().to_owned(), started })
    }

    /// Fails if the Node's status may be left from before a restart, or from an earlier machine.
    pub async fn confirm_reported(&self, api: &Api<'_>, node: &Json) -> Result<()> {
        let machine_id = string(node, "/status/nodeInfo/machineID");
        ensure!(machine_id == self.machine_id, "its status is still that of an earlier machine");
        let after = |time: &str, moment: Timestamp| time.parse::<Timestamp>().is_ok_and(|time| time > moment);
        if condition(node, "Ready").is_some_and(|ready| after(string(ready, "/lastHeartbeatTime"), self.started)) {
            return Ok(());
        }
        let name = escape(string(node, "/metadata/name"));
        let lease = api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")).await?;
        let renewed = lease.is_some_and(|lease| after(string(&lease, "/spec/renewTime"), self.started + STATUS_PERIOD));
        ensure!(renewed, "the kubelet has not reported since it started");
        Ok(())
    }

    /// Fails if it has ended pods that were there before it, because its settings leave them no room.
    pub async fn confirm_pods_kept(&self, api: &Api<'_>, node: &str) -> Result<()> {
        let is_later =
            |object: &Json, pointer| string(object, pointer).parse().is_ok_and(|time: Timestamp| time >= self.started);
        let was_ended = |pod: &&Json| {
            string(pod, "/status/reason").starts_with("OutOf")
                && !is_later(pod, "/metadata/creationTimestamp")
                && array(pod, "/metadata/managedFields").iter().any(|entry| is_later(entry, "/time"))
        };
        let pods = eviction::pods_on(api, node).await?;
        let ended: Vec<_> = pods
            .iter()
            .filter(was_ended)
            .map(|pod| format!("{} ({})", pod_name(pod), string(pod, "/status/reason")))
            .collect();
        ensure!(
            ended.is_empty(),
            "its kubelet's new settings left no room for {}; set them back, or delete those pods to accept that",
            ended.join(", ")
        );
        Ok(())
    }
}
