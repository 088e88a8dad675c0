//! `kubernetes_health`

use kprov_contract::prelude::*;
use tokio::sync::Mutex;

use super::leaders::Evidence;
use super::{Examiner, Fault, Part};
use crate::daemon::{Step, ready_unless_failed};
use crate::kubernetes::client::Clients;
use crate::kubernetes::objects::Objects;
use crate::kubernetes::provider::Kubernetes;
use crate::kubernetes::resources::{Cluster, HealthGate, Manifests, needs_api};
use crate::kubernetes::workloads::Workload;
use crate::kubernetes::{documents, ghosts};

const FAULTS_SHOWN: usize = 3;

impl Resource<HealthGate> for Kubernetes {
    fn plan(&self, draft: &mut Draft<HealthGate>) -> Result<(), Diagnostic> {
        if !draft.value(HealthGate::DNS_ADDRESS).is_null() {
            draft.exactly_one(&[HealthGate::CNI_CONFIG.name, HealthGate::PROBE_PODS.name])?;
        }
        for fact in draft.require(HealthGate::WATCHES)? {
            draft.needs(Need::all(fact).watched());
        }
        if let Some(cluster) = draft.related(HealthGate::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
            draft.follows_rollout(cluster);
        }
        needs_api(draft, HealthGate::CLUSTER);
        Step::plan(draft)
    }

    /// A host that does not answer is reported by its own resources.
    async fn read(&self, ctx: &Context, gate: HealthGate) -> Result<Observed<HealthGate>> {
        let mut faults = Examiner::new(&self.clients, ctx, &gate)?.faults().await?;
        faults.retain(|fault| fault.part != Part::Host);
        Ok(if faults.is_empty() { Observed::Present(gate) } else { Observed::Failing(gate, summary(&faults)) })
    }

    async fn create(&self, ctx: &Context, gate: HealthGate) -> Result<HealthGate> {
        let examiner = Examiner::demanding(&self.clients, ctx, &gate, Evidence::Renewed)?;
        let last: Mutex<Vec<Fault>> = Mutex::default();
        // While it waits it looks only at the nodes that failed. It ends on a look at them all.
        let look = || async {
            let mut last = last.lock().await;
            let failed: HashSet<_> = last.iter().filter_map(|fault| fault.node.clone()).collect();
            let found = async {
                ghosts::remove(self, ctx, &gate.cluster).await?;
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
                None => Ok(ready_unless_failed(confirm_add_ons(&self.clients, ctx, &gate).await)),
                Some(fault) if fault.hopeless => bail!("{fault}"),
                Some(_) => Ok(Poll::Pending(summary(&last))),
            }
        };
        let outcome = ctx.wait_for("the cluster to work", gate.step.timeout, look).await;
        match (outcome, last.into_inner().first()) {
            (Err(error), Some(fault)) if !error.is::<Interrupted>() => Err(examiner.explain(error, fault).await),
            (outcome, _) => outcome.map(|()| gate),
        }
    }

    async fn update(&self, ctx: &Context, _prior: HealthGate, gate: HealthGate) -> Result<HealthGate> {
        self.create(ctx, gate).await
    }

    /// A cluster that has never passed is still looked at, so that `drift` doesn't call it well.
    async fn recover(&self, _ctx: &Context, gate: HealthGate) -> Result<Option<HealthGate>> {
        Ok(Some(gate))
    }
}

/// A rollout may have left no node for an add-on that had no step of its own.
async fn confirm_add_ons(clients: &Clients, ctx: &Context, gate: &HealthGate) -> Result<()> {
    let watched: Vec<_> = gate.watches.iter().map(|fact| ctx.providing::<Manifests>(fact)).try_collect()?;
    for set in watched.iter().flatten().filter(|set| set.wait) {
        let objects = Objects::of(clients, ctx, set);
        for document in documents::parse(&set.yaml)?.iter().filter(|document| document.id.group() == "apps") {
            let Some((place, live)) = objects.find(&document.id).await? else { continue };
            ensure!(!Workload::new(&place.id, &live).is_down(), "{} has no pod available", place.id);
        }
    }
    Ok(())
}

fn summary(faults: &[Fault]) -> String {
    let more = (faults.len() > FAULTS_SHOWN).then(|| format!("and {} more", faults.len() - FAULTS_SHOWN));
    faults.iter().take(FAULTS_SHOWN).map(ToString::to_string).chain(more).join(". ")
}
