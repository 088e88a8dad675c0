//! `kubernetes_node`

use std::sync::atomic::{AtomicBool, Ordering};

use kprov_contract::prelude::*;
use kprov_ssh::{SshHost, quote, unit_name};

use super::client::{Unavailable, node_path};
use super::eviction::{self, Purpose};
use super::health::leaders::{self, Evidence};
use super::health::node::{PROOF, confirm_ready, confirm_serving, daemon_of};
use super::kubelet::Kubelet;
use super::marks::{self, Marks};
use super::provider::Kubernetes;
use super::replies::Taint;
use super::resources::{NodeGate, needs_api};
use super::{names, sandbox};
use crate::daemon::{Step, ready_unless_failed};
use crate::etcd;

/// A kubelet that is still trying to register does so well within this.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(60);

impl Resource<NodeGate> for Kubernetes {
    fn plan(&self, draft: &mut Draft<NodeGate>) -> Result<(), Diagnostic> {
        for (key, value) in draft.value(Marks::LABELS).entries() {
            if value.is_null() || !names::is_label(key, value.as_str().unwrap_or_default()) {
                let error = draft.invalid(Marks::LABELS, format!("{key:?} = {value} is not a valid label"));
                return Err(error.help(names::LABEL_RULE));
            }
        }
        // The kubelet also puts the name in a label.
        let name = draft.value(NodeGate::NAME);
        if draft.changes(NodeGate::NAME) && name.as_str().is_some_and(|name| !names::is_dns_name(name, 63)) {
            let error = draft.invalid(NodeGate::NAME, format!("no kubelet can register as {name}"));
            return Err(error.help("use up to 63 lower-case letters, digits and inner hyphens and dots"));
        }
        let mut slots = HashSet::new();
        for text in draft.value(Marks::TAINTS).items().iter().filter(|taint| !taint.is_unknown()) {
            let Some(taint) = text.as_str().and_then(Taint::parse) else {
                let help = "write key=value:Effect, where the effect is NoSchedule, PreferNoSchedule or NoExecute";
                return Err(draft.invalid(Marks::TAINTS, format!("{text} is not a taint")).help(help));
            };
            if !slots.insert(taint.slot()) {
                let error = draft.invalid(Marks::TAINTS, format!("{text} has the key and the effect of another taint"));
                return Err(error.help("a node takes only one of them; remove the other"));
            }
        }
        if let Some(name) = draft.known(NodeGate::NAME) {
            draft.needs(Need::all(facts::drain(&name)).watched().optional());
            draft.ends(facts::drain(&name));
            if draft.prior().is_some_and(|prior| NodeGate::gains_evicting_taint(prior, draft.planned())) {
                draft.disrupts(Disruption::new(Harm::Drain, format!("drains node {name}, for a NoExecute taint")));
            }
            draft.before_downtime(Disruption::new(Harm::Drain, format!("drains node {name}")));
        }
        if let Some(host) = draft.related(NodeGate::HOST).and_then(|host| host.text(SshHost::NAME)) {
            for (unit, _) in draft.value(NodeGate::COMPONENTS).clone().entries() {
                draft.needs(Need::all(facts::service(host, &unit_name(unit))).watched().optional());
            }
        }
        draft.set(NodeGate::CORDONED, false);
        needs_api(draft, NodeGate::CLUSTER);
        Step::plan_gate(draft, NodeGate::HOST, NodeGate::SERVICE, Some(NodeGate::UNITS))
    }

    fn deletion_disrupts(&self, prior: Partial<NodeGate>) -> Vec<Disruption> {
        let removal = |name| Disruption::new(Harm::Drain, format!("drains and removes node {name}"));
        Vec::from_iter(prior.text(NodeGate::NAME).map(removal))
    }

    async fn prepare(&self, ctx: &Context, gate: NodeGate) -> Result<()> {
        self.drain(ctx, &gate, Purpose::Maintenance).await
    }

    async fn read(&self, ctx: &Context, mut gate: NodeGate) -> Result<Observed<NodeGate>> {
        if ctx.named(&gate.host).is_err() {
            return Ok(Observed::Failing(gate, "its machine is gone".into()));
        }
        let name = &gate.name;
        let Some(node) = self.clients.api(ctx, &gate.cluster).node(name).await? else {
            let why = format!("node {name} is not registered; its kubelet is restarted so that it registers again");
            return Ok(Observed::Failing(gate, why));
        };
        gate.marks.observe(&node);
        gate.cordoned.set(marks::is_cordoned_by_kprov(&node));
        gate.pinned.observe(&node.status.node_info.kubelet_version);
        Ok(match confirm_ready(&gate, &node) {
            Err(why) => Observed::Failing(gate, why.to_string()),
            Ok(()) => Observed::Present(gate),
        })
    }

    async fn create(&self, ctx: &Context, gate: NodeGate) -> Result<NodeGate> {
        if self.admit(ctx, &gate, REGISTRATION_PATIENCE).await? {
            self.uncordon(ctx, &gate).await?;
        }
        ctx.progress(format!("{} joined", gate.name));
        Ok(gate)
    }

    async fn update(&self, ctx: &Context, prior: NodeGate, gate: NodeGate) -> Result<NodeGate> {
        // The taint would evict them all at once, whatever their budgets.
        if !marks::new_evicting_taints(&prior.marks.taints, &gate.marks.taints).is_empty() {
            self.drain(ctx, &gate, Purpose::Maintenance).await?;
        }
        let only_failing = ctx.triggers().iter().all(|trigger| *trigger == Trigger::Failing);
        let patience = if only_failing { Duration::ZERO } else { REGISTRATION_PATIENCE };
        let is_cordoned = self.admit(ctx, &gate, patience).await?;
        let host = ctx.object(&gate.host)?.name;
        let causes = [facts::service(&host, "containerd.service"), facts::boot(&host)].map(Trigger::Changed);
        if causes.iter().any(|it| ctx.triggers().contains(it)) && gate.wait_for_ready && takes_writes(ctx, &gate)? {
            sandbox::confirm(ctx, &self.clients.api(ctx, &gate.cluster), &gate.name, gate.step.timeout).await?;
        }
        if is_cordoned {
            self.uncordon(ctx, &gate).await?;
        }
        Ok(gate)
    }

    async fn delete(&self, ctx: &Context, gate: NodeGate) -> Result<()> {
        let (api, name) = (self.clients.api(ctx, &gate.cluster), &gate.name);
        let purpose = match self.clients.pool.host(ctx, &gate.host) {
            Ok(host) if host.check(":").await.is_ok() => Purpose::Removal,
            Ok(_) => Purpose::RemovalUnseen,
            Err(_) => Purpose::Burial,
        };
        // The dead node may be the very controller that the API lacks. Its successor reuses the Node.
        if purpose != Purpose::Removal && api.node(name).await.is_err_and(|error| error.is::<Unavailable>()) {
            ctx.progress(format!("{name} and the API are both down, so its Node object is left"));
            return Ok(());
        }
        self.drain(ctx, &gate, purpose).await?;
        let remove = || async { Ok(ready_unless_failed(api.delete(&node_path(name)).await)) };
        ctx.wait_for(&format!("node {name} to be deleted"), gate.step.timeout, remove).await
    }
}

impl NodeGate {
    pub fn gains_evicting_taint(before: Partial<NodeGate>, after: Partial<NodeGate>) -> bool {
        !marks::new_evicting_taints(before.texts(Marks::TAINTS), after.texts(Marks::TAINTS)).is_empty()
    }
}

/// While etcd refuses writes nothing can report or lead, and these turns may be the ones that give it room.
fn takes_writes(ctx: &Context, gate: &NodeGate) -> Result<bool> {
    Ok(!ctx.object(&gate.cluster)?.etcd_id.is_some_and(|id| etcd::is_alarmed(ctx, &id)))
}

impl Kubernetes {
    async fn drain(&self, ctx: &Context, gate: &NodeGate, purpose: Purpose) -> Result<()> {
        eviction::drain(ctx, &self.clients.api(ctx, &gate.cluster), &gate.name, purpose, gate.step.timeout).await
    }

    async fn uncordon(&self, ctx: &Context, gate: &NodeGate) -> Result<()> {
        let (api, path) = (self.clients.api(ctx, &gate.cluster), node_path(&gate.name));
        let attempt = || async { Ok(ready_unless_failed(api.merge(&path, &marks::cordon(false)).await.map(drop))) };
        ctx.wait_for(&format!("node {} to be uncordoned", gate.name), gate.step.timeout, attempt).await
    }

    /// Waits until the node serves, and says whether it has kprov's cordon. A kubelet registers only as it starts, so
    /// one whose Node is missing after `patience` is restarted.
    async fn admit(&self, ctx: &Context, gate: &NodeGate, patience: Duration) -> Result<bool> {
        let (api, name) = (self.clients.api(ctx, &gate.cluster), &gate.name);
        let daemon = daemon_of(&self.clients.pool, ctx, gate)?.proven_after(PROOF);
        let (path, start, restarted) = (node_path(name), Instant::now(), AtomicBool::new(false));
        let takes_writes = takes_writes(ctx, gate)?;
        let look = || async {
            let Some(node) = api.node(name).await? else {
                if start.elapsed() >= patience && !restarted.swap(true, Ordering::Relaxed) {
                    daemon.host.check(&format!("systemctl restart -- {}", quote(&daemon.unit))).await?;
                }
                bail!("it has not registered");
            };
            if let Some(patch) = gate.marks.patch(&node) {
                api.merge(&path, &patch).await?;
            }
            gate.pinned.confirm(&node.status.node_info.kubelet_version)?;
            confirm_ready(gate, &node)?;
            confirm_serving(&daemon, gate, &node).await?;
            if takes_writes {
                let kubelet = Kubelet::on(&daemon).await?;
                kubelet.confirm_reported(&api, &node).await?;
                if ctx.triggers().contains(&Trigger::Changed(facts::service(daemon.host.name(), &daemon.unit))) {
                    kubelet.confirm_pods_kept(&api, name).await?;
                }
                leaders::confirm(&api, &gate.leases, Evidence::Renewed).await?;
            }
            Ok(marks::is_cordoned_by_kprov(&node))
        };
        daemon.wait(ctx, &format!("node {name} to be Ready"), gate.step.timeout, look).await
    }
}
