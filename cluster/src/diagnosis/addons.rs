//! The add-ons link: their objects exist, and their workloads have pods.

use futures::{StreamExt, TryStreamExt, stream};
use kprov_kubernetes::kubernetes::Kubernetes;
use kprov_kubernetes::kubernetes::documents::{self, Document, Identity};
use kprov_kubernetes::kubernetes::objects::Objects;
use kprov_kubernetes::kubernetes::workloads::Workload;
use kprov_state::InstanceKey;
use tokio::sync::OnceCell;

use super::inputs::Input;
use super::prelude::*;

const PARALLEL_READS: usize = 8;
/// What Kubernetes says of a pod whose image cannot be had.
const NO_IMAGE: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "sandbox image"];
/// And of one that cannot run as it is specified, on any node.
const UNRUNNABLE: [&str; 3] = ["CreateContainerConfigError", "RunContainerError", "StartError"];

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

pub async fn check(subject: &Subject, damage: &Damage) -> Checked {
    let sets = subject.all::<Manifests>().iter().sorted_by_cached_key(|set| subject.upstream(*set).len());
    let looks = sets.map(async |set| match damage.has(&Piece::Api(set.cluster.to_string())) {
        true => Checked::skipped(),
        false => check_one(subject, set).await,
    });
    together(looks).await.into_iter().collect()
}

/// How the live objects have been edited since an apply that finished.
pub async fn edits(subject: &Subject, set: &Item<Manifests>) -> Option<String> {
    let provider = Arc::new(Kubernetes::new(subject.pool.clone()));
    match subject.read(provider, Some(set).filter(|set| !set.entry.is_unfinished())).await.pop()? {
        (_, Ok(Observed::Failing(_, drift))) if drift.contains(" differs in ") => Some(drift),
        _ => None,
    }
}

pub async fn check_one(subject: &Subject, set: &Item<Manifests>) -> Checked {
    let parts = match parts(subject, set).await {
        Ok(parts) => parts,
        Err(why) => {
            let cause = format!("the add-on {} cannot be read", name(set));
            let finding = Finding::new(set, cause, "mend what the API's answer names").seen(why);
            let own = Piece::Part(set.entry.address.clone(), String::new());
            return Checked::of(
                1,
                [finding.unless([own.clone(), Piece::SomeServer(set.cluster.to_string())]).breaks([own])],
            );
        }
    };
    let mut checked = Checked::of(parts.len(), []);
    let (edits, unfinished) = (OnceCell::new(), set.entry.is_unfinished());
    let edited = async |id: &Identity| {
        let all = edits.get_or_init(|| self::edits(subject, set)).await.as_deref()?;
        all.split("; ").find(|edit| edit.starts_with(&format!("{id} differs in ")))
    };
    for part in &parts {
        let finding = match (part.fault(), part.lack(), &part.live) {
            (Some(fault), _, Some(live)) if live.object.spec.replicas != Some(0) => {
                failing(subject, set, live, fault, edited(&part.id).await).await
            }
            (Some(fault), ..) if unfinished => {
                let input = Input::of_addon(&set.entry.address, "");
                let fix =
                    format!("if the last apply failed here, it will again: correct {input} first; run `kprov apply`");
                Finding::new(set, fault, fix).seen(format!("no apply has finished with the add-on {}", name(set)))
            }
            (Some(fault), ..) => Finding::new(set, fault, "run `kprov apply` to put it back")
                .seen(format!("the add-on {} declares otherwise", name(set))),
            // Its old pods still serve, while the new ones cannot start.
            (None, Some(lack), Some(live)) if unfinished => failing(subject, set, live, lack, None).await,
            (None, lack, _) => {
                let fix = "if it lasts, look at its pods with `kubectl describe`";
                let warning = lack.map(|lack| Finding::new(set, lack, fix));
                checked.warnings.extend(warning.map(|warning| warning.unless([Piece::OnSomeHost])));
                continue;
            }
        };
        let own = Piece::Part(set.entry.address.clone(), part.id.to_string());
        let finding = finding.unless([own.clone()]).breaks([own]);
        // An add-on that is not waited for is not expected to run yet.
        if set.wait || part.live.is_none() { &mut checked.faults } else { &mut checked.warnings }.push(finding);
    }
    checked
}

/// The finding for a workload whose pods don't run.
async fn failing(
    subject: &Subject,
    set: &Item<Manifests>,
    live: &Workload,
    cause: String,
    edit: Option<&str>,
) -> Finding {
    let api = subject.clients.api(&subject.ctx, &set.cluster);
    let (evidence, pod) = tokio::join!(promptly(live.diagnose(&api)), promptly(live.unready_pod(&api)));
    let (evidence, id) = (evidence.unwrap_or_else(|why| why), set.cluster.to_string());
    let (input, says) = (Input::of_addon(&set.entry.address, &evidence), |it: &&str| evidence.contains(it));
    let mut finding = Finding::new(set, cause, "run `kprov apply` to put back what was edited");
    if let Some(edit) = edit {
        finding = finding.seen(format!("it is not as kprov applied it: {edit}"));
    } else if NO_IMAGE.iter().any(says) && !set.entry.is_unfinished() {
        // An apply has seen it run, so the name was right.
        finding.fix =
            format!("let the nodes reach the image's registry; if the image is no longer there, correct {input}");
    } else if NO_IMAGE.iter().any(says) {
        finding = finding.caused_by(&input);
        finding.fix += "; if the image's name is right, let the nodes reach its registry instead";
    } else if UNRUNNABLE.iter().any(says) {
        finding = finding.caused_by(&input);
    } else {
        finding.fix = format!(
            "it is as the configuration has it, so an apply alone won't help: mend what the pod's events or log name, in \
             the cluster or in {input}"
        );
        let host = pod.ok().flatten().and_then(|pod| subject.host_of_node(&id, &pod.spec.node_name));
        let needs = match host {
            Some(host) => [Piece::OnHost(host), Piece::PodNetwork(id.clone()), Piece::ClusterDns(id)],
            None => [Piece::OnSomeHost, Piece::PodNetwork(id.clone()), Piece::Controllers(id)],
        };
        finding = finding.unless(needs);
    }
    finding.seen(&evidence)
}
