//! `kubernetes_health`

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Fact, Interrupted, Need, Observed, Poll, Schema};
use kprov_kit::attrs::{Attrs, exactly_one};
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Type, Value};
use tokio::sync::Mutex;

use super::leaders::Evidence;
use super::{Examiner, Fault, Part, node};
use crate::daemon;
use crate::kubernetes::client::Clients;
use crate::kubernetes::objects::Objects;
use crate::kubernetes::{HEALTH, cluster_attribute, documents, ghosts, needs_api, workloads};

const FAULTS_SHOWN: usize = 3;

pub struct Health(pub Arc<Clients>);

#[async_trait]
impl Resource for Health {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let own = [
            cluster_attribute(),
            Attr::required("nodes", Type::list(Type::String), "The names of the `kubernetes_node`s to look at."),
            text("dns_address", "The DNS server that pods are given. Without it, no traffic is sent."),
            text("cluster_domain", "The DNS domain of Services.").default("cluster.local"),
            text("cni_config", "The CNI configuration list on each node, by which the check joins the pod network."),
            text("cni_directory", "Where its plugins are.").default("/opt/cni/bin"),
            text(
                "probe_pods",
                "In place of `cni_config`, a label of pods in `kube-system`, one on each node, to send from.",
            ),
            text("api_name", "The name by which nodes reach the API. State has it once every node does."),
            Attr::optional(
                "former_api_names",
                Type::list(Type::String),
                "Names that some may still use. While there are any, workers' kubelets restart after every API server.",
            ),
            Attr::optional("watches", Type::list(Type::String), "Facts that it follows, and runs again for."),
        ];
        let doc = "A cluster's last gate, which follows its whole rollout. It waits until every node is healthy, the \
                   control plane has leaders, and traffic from each node's pod network reaches Services by name.";
        Schema::new(HEALTH, doc, own.into_iter().chain(daemon::step_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if !draft.get("dns_address").is_null() {
            exactly_one(draft, &["cni_config", "probe_pods"])?;
        }
        for fact in draft.facts("watches")? {
            draft.needs(Need::all(fact).watched());
        }
        if let Some(cluster) = daemon::related_name(draft, "cluster") {
            draft.follows_rollout(cluster);
        }
        needs_api(draft);
        daemon::plan_step(draft)
    }

    /// A host that does not answer is reported by its own resources.
    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let mut faults = Examiner::new(&self.0, ctx, prior).faults().await?;
        faults.retain(|fault| fault.part != Part::Host);
        Ok(match faults.is_empty() {
            true => Observed::Present(prior.clone()),
            false => Observed::Failing(prior.clone(), summary(&faults)),
        })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let examiner = Examiner::demanding(&self.0, ctx, planned, node::PROOF, Evidence::Renewed);
        let last: Mutex<Vec<Fault>> = Mutex::default();
        // While it waits it looks only at the nodes that failed. It ends on a look at them all.
        let look = || async {
            let mut last = last.lock().await;
            let failed: HashSet<_> = last.iter().filter_map(|fault| fault.node.clone()).collect();
            let found = async {
                ghosts::remove(&self.0, ctx, planned).await?;
                let again =
                    if last.is_empty() { Vec::new() } else { examiner.faults_of(|node| failed.contains(node)).await? };
                if again.is_empty() { examiner.faults().await } else { Ok(again) }
            };
            *last = match found.await {
                Ok(faults) => faults,
                Err(error) => return Ok(Poll::Pending(format!("{error:#}"))),
            };
            last.sort_by_key(|fault| !fault.hopeless);
            match last.first() {
                None => Ok(daemon::ready_unless_failed(self.confirm_add_ons(ctx, planned).await)),
                Some(fault) if fault.hopeless => bail!("{fault}"),
                Some(_) => Ok(Poll::Pending(summary(&last))),
            }
        };
        match (
            ctx.wait_for("the cluster to work", duration::of(planned, "timeout")?, look).await,
            last.lock().await.first(),
        ) {
            (Err(error), Some(fault)) if !error.is::<Interrupted>() => Err(examiner.explain(error, fault).await),
            (outcome, _) => outcome.map(|()| planned.clone()),
        }
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.create(ctx, planned).await
    }

    /// A cluster that has never passed is still looked at, so that `drift` doesn't call it well.
    async fn recover(&self, _ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(Some(planned.clone()))
    }
}

impl Health {
    /// A rollout may have left no node for an add-on that had no step of its own.
    async fn confirm_add_ons(&self, ctx: &Context, gate: &Value) -> Result<()> {
        let watched = gate.texts("watches").flat_map(|fact| ctx.providing_untyped(&Fact::parse(fact)));
        for set in watched.filter(|set| set.flag("wait") && set.attr("yaml").as_str().is_some()).collect::<Vec<_>>() {
            let objects = Objects::of(&self.0, ctx, &set);
            for document in documents::parse(set.text("yaml"))?.iter().filter(|document| document.id.group() == "apps")
            {
                if let Some((place, live)) = objects.find(&document.id).await? {
                    ensure!(!workloads::is_down(&place.id, &live), "{} has no pod available", place.id);
                }
            }
        }
        Ok(())
    }
}

fn summary(faults: &[Fault]) -> String {
    let mut lines: Vec<_> = faults.iter().take(FAULTS_SHOWN).map(ToString::to_string).collect();
    if faults.len() > FAULTS_SHOWN {
        lines.push(format!("and {} more", faults.len() - FAULTS_SHOWN));
    }
    lines.join(". ")
}
