//! The add-ons link: their objects exist, and their workloads have pods.

use futures::{StreamExt, TryStreamExt, stream};
use kprov_kubernetes::kubernetes::documents::{self, Document, Identity};
use kprov_kubernetes::kubernetes::objects::Objects;
use kprov_kubernetes::kubernetes::workloads::Workload;
use kprov_state::InstanceKey;

use super::prelude::*;

const PARALLEL_READS: usize = 8;

/// One of an add-on's objects.
pub struct Part {
    pub id: Identity,
    /// `None` if it is missing.
    pub live: Option<Workload>,
    /// Whether the add-on asks for pods of it.
    wants_pods: bool,
}

impl Part {
    /// How many pods are available, and how many are wanted.
    pub fn pods(&self) -> Option<(u64, u64)> {
        self.live.as_ref()?.pod_counts().map(|[wanted, _, available, _]| (available, wanted))
    }

    /// Why it does nothing at all.
    pub fn fault(&self) -> Option<String> {
        let state = match &self.live {
            None => "is missing",
            Some(live) if live.is_down() => "has no pod available",
            Some(live) if self.id.is("batch", "Job") && live.object.status.conditions.holds("Failed") => "has failed",
            Some(live) if self.wants_pods && live.object.spec.replicas == Some(0) => "is scaled to zero",
            Some(_) => return None,
        };
        Some(format!("{} {state}", self.id))
    }

    /// What it lacks, though it may be doing its job.
    pub fn lack(&self) -> Option<String> {
        Some(format!("{}: {}", self.id, self.live.as_ref()?.unfinished()?))
    }
}

pub fn name(set: &Item<Manifests>) -> String {
    match &set.entry.address.key {
        InstanceKey::Name(key) => key.to_string(),
        _ => set.entry.address.name.to_string(),
    }
}

pub async fn parts(subject: &Subject, set: &Item<Manifests>) -> Result<Vec<Part>, String> {
    let objects = &Objects::of(&subject.clients, &subject.ctx, set);
    let look = |document: Document| async move {
        let (id, live) = match objects.locate(&document.id).await? {
            Some(place) => (place.id, objects.api.get(&place.path).await?),
            None => (document.id.clone(), None),
        };
        let live = live.map(|live| Workload::new(&id, &live));
        let wants_pods = document.body["spec"]["replicas"].as_u64() > Some(0);
        anyhow::Ok((live.is_some() || !document.may_expire()).then_some(Part { id, live, wants_pods }))
    };
    promptly(async {
        let looks = stream::iter(documents::parse(&set.yaml)?).map(look).buffered(PARALLEL_READS);
        Ok(looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    })
    .await
}

pub async fn check(subject: &Subject) -> Checked {
    let sets = subject.all::<Manifests>().iter().sorted_by_cached_key(|set| subject.upstream(*set).len());
    together(sets.map(|set| check_one(subject, set))).await.into_iter().collect()
}

pub async fn check_one(subject: &Subject, set: &Item<Manifests>) -> Checked {
    let parts = match parts(subject, set).await {
        Ok(parts) => parts,
        Err(why) => {
            let cause = format!("the add-on {} cannot be read", name(set));
            return Checked::of(1, [Finding::new(set, cause, "mend what the API's answer names").seen(why)]);
        }
    };
    let mut checked = Checked::of(parts.len(), []);
    for part in &parts {
        let Some(fault) = part.fault() else {
            let fix = "if it lasts, look at its pods with `kubectl describe`";
            checked.warnings.extend(part.lack().map(|lack| Finding::new(set, lack, fix)));
            continue;
        };
        let finding = match &part.live {
            Some(live) if live.object.spec.replicas != Some(0) => {
                let api = subject.clients.api(&subject.ctx, &set.cluster);
                let evidence = promptly(live.diagnose(&api)).await.unwrap_or_else(|why| why);
                let fix = "mend what the pod's events or log name; `kprov apply` puts back any field that was edited";
                Finding::new(set, fault, fix).seen(evidence)
            }
            _ => Finding::new(set, fault, "run `kprov apply` to put it back")
                .seen(format!("the add-on {} declares otherwise", name(set))),
        };
        // An add-on that is not waited for is not expected to run yet.
        if set.wait || part.live.is_none() { &mut checked.faults } else { &mut checked.warnings }.push(finding);
    }
    checked
}
