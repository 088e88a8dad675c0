//! `kubernetes_node`

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::Trigger;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Harm, Need, Observed, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{duration, facts, version};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{quote, unit_name};

use super::client::{Clients, Unavailable, node_path};
use super::eviction::{self, Purpose};
use super::health::leaders::{self, Evidence};
use super::health::node::{PROOF, confirm_ready, confirm_serving};
use super::kubelet::Kubelet;
use super::marks::{self, Marks, Taint};
use super::names;
use super::{NODE, cluster_attribute, needs_api, sandbox, string};
use crate::daemon::{self, Daemon, ready_unless_failed};
use crate::etcd;

/// A kubelet that is still trying to register does so well within this.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(60);

pub struct Node(pub Arc<Clients>);

#[async_trait]
impl Resource for Node {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            daemon::host_attribute(),
            Attr::required("name", Type::String, "The name that the kubelet registers.").force_new(),
            daemon::service_attribute("kubelet.service"),
            Attr::optional("labels", Type::map(Type::String), "Labels to keep on it. Others are left alone."),
            Attr::optional("taints", Type::list(Type::String), "Taints to keep on it, as `key=value:Effect`."),
            Attr::optional("wait_for_ready", Type::Bool, "Turn it off if the pod network comes later.").default(true),
            Attr::optional(
                "components",
                Type::map(Type::Number),
                "Units on the host, each with the port on 127.0.0.1 where its HTTPS `/healthz` must pass after a restart.",
            ),
            daemon::units_attribute(),
            Attr::optional(
                "proxy_metrics",
                Type::String,
                "The address and port where its kube-proxy must show that it has written its rules.",
            ),
            Attr::optional(
                "leases",
                Type::list(Type::String),
                "Leases that must have a live holder, as `NAMESPACE/NAME`.",
            ),
            version::attribute(),
            Attr::computed("cordoned", Type::Bool, "Whether a drain that did not finish has left it cordoned."),
        ];
        let doc = "A registered, labelled and Ready node that takes pods. It is drained before its machine goes down, and it lifts a cordon that kprov set. Deleting it cordons the node, \
                   evicts its pods within their disruption budgets, and removes it from the cluster.";
        Schema::new(NODE, doc, own.into_iter().chain(daemon::step_attributes())).role(Role::Gate { rank: 2 })
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        for (key, value) in draft.get("labels").entries() {
            if value.is_null() || !names::is_label(key, value.as_str().unwrap_or_default()) {
                let error = draft.invalid("labels", format!("{key:?} = {value} is not a valid label"));
                return Err(error.help(names::LABEL_RULE));
            }
        }
        // The kubelet also puts the name in a label.
        if draft.changes("name") && draft.get("name").as_str().is_some_and(|name| !names::is_dns_name(name, 63)) {
            let error = draft.invalid("name", format!("no kubelet can register as {}", draft.get("name")));
            return Err(error.help("use up to 63 lower-case letters, digits and inner hyphens and dots"));
        }
        let mut slots = HashSet::new();
        for text in draft.get("taints").items().iter().filter(|taint| !taint.is_unknown()) {
            let Some(taint) = text.as_str().and_then(Taint::parse) else {
                let help = "write key=value:Effect, where the effect is NoSchedule, PreferNoSchedule or NoExecute";
                return Err(draft.invalid("taints", format!("{text} is not a taint")).help(help));
            };
            if !slots.insert(taint.slot()) {
                let error = draft.invalid("taints", format!("{text} has the key and the effect of another taint"));
                return Err(error.help("a node takes only one of them; remove the other"));
            }
        }
        if let Some(name) = draft.get("name").as_str().map(str::to_owned) {
            draft.needs(Need::all(facts::drain(&name)).watched().optional());
            draft.ends(facts::drain(&name));
            if draft.prior.is_some_and(|prior| !marks::new_evicting_taints(prior, draft.planned()).is_empty()) {
                draft.disrupts(Disruption::new(Harm::Drain, format!("drains node {name}, for a NoExecute taint")));
            }
            draft.before_downtime(Disruption::new(Harm::Drain, format!("drains node {name}")));
        }
        if let Some(host) = daemon::related_name(draft, "host") {
            for (unit, _) in draft.get("components").clone().entries() {
                draft.needs(Need::all(facts::service(&host, &unit_name(unit))).watched().optional());
            }
        }
        draft.set("cordoned", false);
        needs_api(draft);
        daemon::plan_gate(draft)
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        vec![Disruption::new(Harm::Drain, format!("drains and removes node {}", prior.text("name")))]
    }

    async fn prepare(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let (api, timeout) = (self.0.api(ctx, prior), duration::of(prior, "timeout")?);
        eviction::drain(ctx, &api, prior.text("name"), Purpose::Maintenance, timeout).await
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        if ctx.object_untyped(prior.text("host")).is_err() {
            return Ok(Observed::Failing(prior.clone(), "its machine is gone".into()));
        }
        let name = prior.text("name");
        let Some(node) = self.0.api(ctx, prior).get(&node_path(name)).await? else {
            let why = format!("node {name} is not registered; its kubelet is restarted so that it registers again");
            return Ok(Observed::Failing(prior.clone(), why));
        };
        let found = marks::observe(prior, &node).with("cordoned", marks::is_cordoned_by_kprov(&node));
        let found = version::observe(&found, string(&node, "/status/nodeInfo/kubeletVersion"));
        Ok(match confirm_ready(prior, &node) {
            Err(why) => Observed::Failing(found, why.to_string()),
            Ok(()) => Observed::Present(found),
        })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let node = self.admit(ctx, planned, REGISTRATION_PATIENCE).await?;
        ctx.progress(format!("{} joined", planned.text("name")));
        Ok(node)
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        // The taint would evict them all at once, whatever their budgets.
        if !marks::new_evicting_taints(prior, planned).is_empty() {
            self.prepare(ctx, planned).await?;
        }
        let only_failing = ctx.triggers().iter().all(|trigger| *trigger == Trigger::Failing);
        let node = self.admit(ctx, planned, if only_failing { Duration::ZERO } else { REGISTRATION_PATIENCE }).await?;
        let runtime = facts::service(ctx.object_untyped(planned.text("host"))?.text("name"), "containerd.service");
        if ctx.triggers().contains(&Trigger::Changed(runtime.clone()))
            && planned.flag("wait_for_ready")
            && takes_writes(ctx, planned)?
        {
            let (api, timeout) = (self.0.api(ctx, planned), duration::of(planned, "timeout")?);
            sandbox::confirm(ctx, &api, planned.text("name"), timeout).await?;
        }
        Ok(node)
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let (api, name, timeout) = (self.0.api(ctx, prior), prior.text("name"), duration::of(prior, "timeout")?);
        let purpose = match self.0.pool.host_untyped(ctx, prior.text("host")) {
            Ok(host) if host.check(":").await.is_ok() => Purpose::Removal,
            Ok(_) => Purpose::RemovalUnseen,
            Err(_) => Purpose::Burial,
        };
        // The dead node may be the very controller that the API lacks. Its successor reuses the Node.
        if purpose != Purpose::Removal && api.get(&node_path(name)).await.is_err_and(|error| error.is::<Unavailable>())
        {
            ctx.progress(format!("{name} and the API are both down, so its Node object is left"));
            return Ok(());
        }
        eviction::drain(ctx, &api, name, purpose, timeout).await?;
        let remove = || async { Ok(ready_unless_failed(api.delete(&node_path(name)).await)) };
        ctx.wait_for(&format!("node {name} to be deleted"), timeout, remove).await
    }
}

/// While etcd refuses writes nothing can report or lead, and these turns may be the ones that give it room.
fn takes_writes(ctx: &Context, node: &Value) -> Result<bool> {
    Ok(!etcd::is_alarmed(ctx, ctx.object_untyped(node.text("cluster"))?.text("etcd_id")))
}

impl Node {
    /// A kubelet registers only as it starts, so one whose Node is missing after `patience` is restarted.
    async fn admit(&self, ctx: &Context, planned: &Value, patience: Duration) -> Result<Value> {
        let (api, daemon) = (self.0.api(ctx, planned), Daemon::of(&self.0.pool, ctx, planned)?.proven_after(PROOF));
        let (name, marks) = (planned.text("name"), Marks::of(planned));
        let (path, start, restarted) = (node_path(name), Instant::now(), AtomicBool::new(false));
        let takes_writes = takes_writes(ctx, planned)?;
        let look = || async {
            let Some(node) = api.get(&path).await? else {
                if start.elapsed() >= patience && !restarted.swap(true, Ordering::Relaxed) {
                    daemon.host.check(&format!("systemctl restart -- {}", quote(&daemon.unit))).await?;
                }
                bail!("it has not registered");
            };
            if let Some(patch) = marks.patch(&node) {
                api.merge(&path, &patch).await?;
            }
            version::confirm(planned, string(&node, "/status/nodeInfo/kubeletVersion"))?;
            confirm_ready(planned, &node)?;
            confirm_serving(&daemon, planned, &node).await?;
            if takes_writes {
                let kubelet = Kubelet::on(&daemon).await?;
                kubelet.confirm_reported(&api, &node).await?;
                if ctx.triggers().contains(&Trigger::Changed(facts::service(daemon.host.name(), &daemon.unit).clone()))
                {
                    kubelet.confirm_pods_kept(&api, name).await?;
                }
                leaders::confirm(&api, planned.texts("leases"), Evidence::Renewed).await?;
            }
            if marks::is_cordoned_by_kprov(&node) {
                api.merge(&path, &marks::cordon(false)).await?;
            }
            Ok(())
        };
        daemon.wait_for(ctx, &format!("node {name} to be Ready"), planned, look).await?;
        Ok(planned.clone())
    }
}
