//! `kubernetes_manifests`

use futures::{StreamExt, TryStreamExt, stream};
use kprov_contract::code::DATA_LOSS;
use kprov_contract::prelude::*;
use kprov_lang::Type;
use reqwest::StatusCode;
use serde_json::Value as Json;

use super::client::Rejection;
use super::documents::{self, Document, Identity};
use super::health::admission;
use super::health::node::daemon_of;
use super::objects::{MANAGER_PREFIX, Objects, Place};
use super::provider::Kubernetes;
use super::pruning::{self, Fate};
use super::replies::Object;
use super::resources::{Manifests, NodeGate, needs_api};
use super::workloads::{self, Workload};
use super::{names, rehearsal};
use crate::daemon::{Step, ready_unless_failed};

const API: &str = "the Kubernetes API";
const PARALLEL_READS: usize = 8;
/// How long a kind or namespace that was just made may take to be served.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(20);
/// A pod that takes longer than this may be held up by its node.
const USUAL_START: Duration = Duration::from_secs(10);
/// How long API servers may take to notice a new webhook.
const WEBHOOK_DELAY: Duration = Duration::from_secs(2);

impl Resource<Manifests> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Manifests>) -> Result<(), Diagnostic> {
        needs_api(draft, Manifests::CLUSTER);
        let (yaml, namespace) = (draft.value(Manifests::YAML).clone(), draft.text(Manifests::NAMESPACE));
        let checked = namespace.map_or(Ok(()), names::check_namespace);
        checked.map_err(|error| draft.invalid(Manifests::NAMESPACE, error.to_string()))?;
        let Some(text) = yaml.as_str() else {
            draft.set_unknown(Manifests::OBJECTS);
            return Step::plan(draft);
        };
        let invalid = |error: anyhow::Error| draft.invalid(Manifests::YAML, error.to_string());
        let documents = documents::parse(text).map_err(invalid)?;
        if draft.changes(Manifests::YAML) {
            names::check(&documents).map_err(invalid)?;
        }
        if draft.changes(Manifests::YAML) || draft.changes(Manifests::NAMESPACE) {
            namespace.map_or(Ok(()), |namespace| documents::check_twins(&documents, namespace)).map_err(invalid)?;
        }
        let objects = Value::list(Type::String, documents.iter().map(|it| draft.screened(it.id.to_string())));
        // A Secret among them is reason enough for the YAML to be sensitive, and the plan must show what it can.
        if documents.iter().any(Document::is_secret) {
            draft.set_value(Manifests::OBJECTS, objects);
            draft.set_value(Manifests::YAML, yaml.sensitive());
        } else {
            draft.set_value(Manifests::OBJECTS, objects.marked(yaml.marks()));
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, set: Manifests) -> Result<Observed<Manifests>> {
        let (objects, documents) = (Objects::of(&self.clients, ctx, &set), documents::parse(&set.yaml)?);
        let looks: Vec<_> = documents.iter().map(|document| drift(&objects, document, set.wait)).collect();
        let found = stream::iter(looks).buffered(PARALLEL_READS).try_collect::<Vec<_>>().await;
        let found: Vec<_> = found.map_err(|error| redact(error, &documents))?.into_iter().flatten().collect();
        Ok(if found.is_empty() { Observed::Present(set) } else { Observed::Failing(set, found.join("; ")) })
    }

    async fn create(&self, ctx: &Context, set: Manifests) -> Result<Manifests> {
        let set = with_manager(ctx, set);
        converge(self, ctx, &set, &documents::parse(&set.yaml)?).await.map(|()| set)
    }

    async fn update(&self, ctx: &Context, _prior: Manifests, set: Manifests) -> Result<Manifests> {
        converge(self, ctx, &set, &documents::parse(&set.yaml)?).await.map(|()| set)
    }

    async fn delete(&self, ctx: &Context, set: Manifests) -> Result<()> {
        converge(self, ctx, &set, &[]).await
    }

    /// The inventory in the cluster says what was made, so there is nothing to look for.
    async fn recover(&self, ctx: &Context, set: Manifests) -> Result<Option<Manifests>> {
        Ok(Some(with_manager(ctx, set)))
    }
}

fn with_manager(ctx: &Context, set: Manifests) -> Manifests {
    Manifests { field_manager: format!("{MANAGER_PREFIX}{}", ctx.key()).into(), ..set }
}

fn redact(error: anyhow::Error, documents: &[Document]) -> anyhow::Error {
    let is_own = error.is::<Interrupted>() || error.is::<Diagnostic>();
    if is_own { error } else { anyhow!(documents::redact(format!("{error:#}"), documents)) }
}

/// How one object differs from its document.
async fn drift(objects: &Objects<'_>, document: &Document, waits: bool) -> Result<Option<String>> {
    let Some(place) = objects.locate(&document.id).await? else {
        return Ok(Some(format!("{} is missing", document.id)));
    };
    let id = &place.id;
    Ok(match objects.compare(&place, document).await? {
        None if id.is("batch", "Job") && document.may_expire() => None,
        None => Some(format!("{id} is missing")),
        Some((_, fields)) if !fields.is_empty() => Some(format!("{id} differs in {}", fields.join(", "))),
        Some((live, _)) if waits && Workload::new(id, &live).is_down() => Some(format!("{id} has no pod available")),
        Some(_) => None,
    })
}

async fn converge(provider: &Kubernetes, ctx: &Context, set: &Manifests, documents: &[Document]) -> Result<()> {
    let run = Run { ctx, provider, set, objects: Objects::of(&provider.clients, ctx, set) };
    let Err(error) = run.converge(documents).await else { return Ok(()) };
    // A pod may log the Secret of another add-on.
    let sets = ctx.objects::<Manifests>();
    let others = sets.iter().filter_map(|set| documents::parse(set.view().text(Manifests::YAML)?).ok());
    Err(others.fold(redact(error, documents), |error, documents| redact(error, &documents)))
}

struct Run<'a> {
    ctx: &'a Context,
    provider: &'a Kubernetes,
    set: &'a Manifests,
    objects: Objects<'a>,
}

impl Run<'_> {
    async fn converge(&self, documents: &[Document]) -> Result<()> {
        let objects = &self.objects;
        let mut listed = self.retry(API, || objects.inventory()).await?;
        rehearsal::rehearse(objects, &Vec::from_iter(documents)).await?;
        let mut applied = Vec::new();
        for batch in documents.chunk_by(|a, b| a.id.rank() == b.id.rank()) {
            let mut places = Vec::new();
            for document in batch {
                places.push(self.locate(&document.id).await?);
            }
            let new: Vec<_> = places.iter().map(|place| place.id.clone()).filter(|id| !listed.contains(id)).collect();
            if !new.is_empty() {
                listed.extend(new);
                self.retry(API, || objects.store_inventory(&listed)).await?;
            }
            for (place, document) in places.iter().zip(batch) {
                let taken = self.retry("the API to accept an object", || objects.take_up(place, document)).await;
                let hint = "if a Service that this edit removes has it, remove that in an apply of its own";
                let clashes = |error: &anyhow::Error| format!("{error:#}").contains("is already allocated");
                taken.map_err(|error| if clashes(&error) { anyhow!("{error:#}; {hint}") } else { error })?;
            }
            if batch[0].id.rank() == 0 {
                self.wait_until_available(&places).await?;
            }
            applied.append(&mut places);
        }

        let kept: HashSet<_> = applied.iter().map(|place| place.id.key()).collect();
        listed.retain(|id| !kept.contains(&id.key()));
        listed.sort_by_key(|id| std::cmp::Reverse(id.rank()));
        self.prune(&listed).await?;
        let ids: Vec<_> = applied.iter().map(|place| place.id.clone()).collect();
        self.retry(API, || objects.store_inventory(&ids)).await?;
        if !self.set.wait {
            return Ok(());
        }
        self.wait_until_available(&applied).await?;
        if ids.iter().any(admission::is_webhook) {
            self.ctx.pause(WEBHOOK_DELAY).await?;
            let look = || async { Ok(ready_unless_failed(admission::confirm(&objects.api).await)) };
            self.ctx.wait_for("the webhooks to answer", self.set.step.timeout, look).await?;
        }
        Ok(())
    }

    /// Deletes nothing unless it may delete all.
    async fn prune(&self, leaving: &[Identity]) -> Result<()> {
        let mut fates = Vec::new();
        for id in leaving {
            let Some((place, live)) = self.retry(API, || self.objects.find(id)).await? else { continue };
            let fate = self.provider.memory.lock().claims.fate(self.ctx, self.set, id, &Object::of(&live));
            if fate == Fate::Lost {
                self.ctx.admit(DATA_LOSS, &pruning::loss(self.ctx, self.set, id))?;
            }
            fates.push((id, place, fate));
        }
        for (id, place, fate) in fates {
            if matches!(fate, Fate::HandedOver | Fate::Left) {
                self.retry("the API to release an object", || self.objects.let_go(id)).await?;
                continue;
            }
            self.ctx.progress(format!("deleting {id}"));
            let deletion = self.retry("the API to delete an object", || self.objects.api.delete(&place.path));
            deletion.await.with_context(|| format!("cannot delete {id}"))?;
        }
        Ok(())
    }

    async fn locate(&self, id: &Identity) -> Result<Place> {
        let start = Instant::now();
        loop {
            if let Some(place) = self.retry(API, || self.objects.locate(id)).await? {
                return Ok(place);
            }
            if start.elapsed() > DISCOVERY_PATIENCE.min(self.set.step.timeout) {
                let Identity { kind, api_version, .. } = id;
                bail!("cannot apply {id}: the cluster has no kind {kind} in {api_version}; is its CRD missing?");
            }
            self.ctx.pause(Duration::from_millis(500)).await?;
        }
    }

    /// Repeats a request while the API is away or busy. A refusal of the request itself is final.
    async fn retry<T, F: Future<Output = Result<T>>>(&self, what: &str, request: impl Fn() -> F) -> Result<T> {
        let start = Instant::now();
        let is_final = |rejection: &Rejection| match rejection.status {
            StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => false,
            // A namespace or its service account may be on its way.
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => start.elapsed() > DISCOVERY_PATIENCE,
            status => status.is_client_error() || rejection.is_malformed(),
        };
        let attempt = || async {
            match request().await {
                Err(error) if error.downcast_ref().is_some_and(is_final) => Err(error),
                outcome => Ok(ready_unless_failed(outcome)),
            }
        };
        self.ctx.wait_for(what, self.set.step.timeout, attempt).await
    }

    /// What is wrong with the units of a node.
    async fn trouble_on(&self, name: &str) -> Option<String> {
        let mut gates = self.ctx.objects::<NodeGate>().into_iter().filter_map(|gate| gate.decode().ok());
        let gate = gates.find(|gate| gate.cluster == self.set.cluster && gate.name == name)?;
        let trouble = daemon_of(&self.provider.clients.pool, self.ctx, &gate).ok()?.trouble().await.ok()??;
        Some(format!("on {name}, {trouble}"))
    }

    async fn wait_until_available(&self, places: &[Place]) -> Result<()> {
        let (api, start) = (&self.objects.api, Instant::now());
        let slow =
            |Place { id, .. }: &&Place| id.group() == "apps" || Workload::new(id, &Json::Null).unfinished().is_some();
        for Place { path, id } in places.iter().filter(slow) {
            let (restarts_at_first, sightings) = (Mutex::new(HashMap::new()), workloads::Sightings::default());
            let look = || async {
                let workload = match api.get(path).await {
                    Ok(Some(live)) => Workload::new(id, &live),
                    Ok(None) if id.is("batch", "Job") => return Ok(Poll::Ready(())),
                    Ok(None) => bail!("{id} was deleted"),
                    Err(error) => return Ok(ready_unless_failed(Err(error))),
                };
                let Some(lack) = workload.unfinished() else {
                    return Ok(match workload.unproven(api, &sightings).await {
                        Ok(Some(why)) => Poll::Pending(why),
                        proven => ready_unless_failed(proven.map(drop)),
                    });
                };
                let pod = workload.unready_pod(api).await.unwrap_or_default();
                let crashes = pod.as_ref().map_or(0, |pod| {
                    let now = workloads::culprit(pod).map_or(0, |container| container.restart_count);
                    let mut first = restarts_at_first.lock();
                    now.saturating_sub(*first.entry(pod.metadata.uid.clone()).or_insert(now))
                });
                if workload.is_hopeless(crashes) {
                    bail!("{id} is failing: {lack}");
                }
                let mut seen = vec![lack];
                if let Some(pod) = &pod {
                    seen.push(workloads::pod_state(pod));
                    if start.elapsed() > USUAL_START {
                        seen.extend(self.trouble_on(&pod.spec.node_name).await);
                    }
                }
                Ok(Poll::Pending(seen.join("; ")))
            };
            let left = self.set.step.timeout.saturating_sub(Duration::from_secs(start.elapsed().as_secs()));
            match self.ctx.wait_for(&format!("{id} to be available"), left, look).await {
                Err(error) if !error.is::<Interrupted>() => {
                    let evidence =
                        async { Workload::new(id, &api.get(path).await?.context("it is gone")?).diagnose(api).await };
                    bail!("{error:#}\n{}", evidence.await.unwrap_or_else(|why| format!("(no details: {why:#})")));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
