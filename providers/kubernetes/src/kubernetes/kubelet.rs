//! What a node's present kubelet has done, as against what an earlier one left in the API.

use anyhow::{Context as _, Result, ensure};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::client::Api;
use super::replies::{Node, Pod};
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
    pub async fn confirm_reported(&self, api: &Api<'_>, node: &Node) -> Result<()> {
        ensure!(node.status.node_info.machine_id == self.machine_id, "its status is still that of an earlier machine");
        if node.status.conditions.get("Ready").is_some_and(|ready| ready.last_heartbeat_time > Some(self.started)) {
            return Ok(());
        }
        let lease = api.lease("kube-node-lease", &node.metadata.name).await?;
        let renewed = lease.renew_time > Some(self.started + STATUS_PERIOD);
        ensure!(renewed, "the kubelet has not reported since it started");
        Ok(())
    }

    /// Fails if it has ended pods that were there before it, because its settings leave them no room.
    pub async fn confirm_pods_kept(&self, api: &Api<'_>, node: &str) -> Result<()> {
        let was_ended = |Pod { metadata, status, .. }: &&Pod| {
            status.reason.starts_with("OutOf")
                && metadata.creation_timestamp < Some(self.started)
                && metadata.managed_fields.iter().any(|entry| entry.time >= Some(self.started))
        };
        let pods = api.pods_on(node).await?;
        let ended = pods.iter().filter(was_ended).map(|pod| format!("{pod} ({})", pod.status.reason)).join(", ");
        let remedy = "set them back, or delete those pods to accept that";
        ensure!(ended.is_empty(), "its kubelet's new settings left no room for {ended}; {remedy}");
        Ok(())
    }
}
