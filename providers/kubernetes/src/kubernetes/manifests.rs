//! `kubernetes_manifests`

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use kprov_contract::code::DATA_LOSS;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Interrupted, Observed, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::duration;
use kprov_lang::{Diagnostic, Type, Value};
use reqwest::StatusCode;

use super::client::{Clients, Rejection};
use super::documents::{self, Document, Identity};
use super::health::admission;
use super::objects::{MANAGER_PREFIX, Objects, Place};
use super::pruning::{self, Fate};
use super::{MANIFESTS, NODE, cluster_attribute, names, needs_api, rehearsal, string, workloads};
use crate::daemon::{self, Daemon, ready_unless_failed};

const PARALLEL_READS: usize = 8;
/// How long a kind or namespace that was just made may take to be served.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(20);
/// A pod that takes longer than this may be held up by its node.
const USUAL_START: Duration = Duration::from_secs(10);
/// How long API servers may take to notice a new webhook.
const WEBHOOK_DELAY: Duration = Duration::from_secs(2);

pub struct Manifests(pub Arc<Clients>);

#[async_trait]
impl Resource for Manifests {
    fn schema(&self) -> Schema {
        let own = [
            cluster_attribute(),
            Attr::required("yaml", Type::String, "Any number of YAML documents. It is sensitive if one is a Secret."),
            Attr::optional("namespace", Type::String, "For objects that name none.").default("default"),
            Attr::optional("wait", Type::Bool, "Whether to wait until its workloads are available.").default(true),
            Attr {
                quotable: true,
                ..Attr::computed(
                    "objects",
                    Type::list(Type::String),
                    "The objects, in the order that they are applied.",
                )
            },
            Attr::computed("field_manager", Type::String, "The name that it applies them under."),
        ];
        let doc = "Kubernetes objects, by server-side apply. Namespaces and CRDs go first, objects that leave `yaml` are \
                   deleted unless another set takes them over, and a change to a field that it sets is drift.";
        Schema::new(MANIFESTS, doc, own.into_iter().chain(daemon::step_attributes()))
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        needs_api(draft);
        let namespace = names::check_namespace(draft.planned().text("namespace"));
        namespace.map_err(|error| draft.invalid("namespace", error.to_string()))?;
        let yaml = draft.get("yaml").clone();
        match yaml.as_str().map(documents::parse) {
            Some(Ok(documents)) => {
                if draft.changes("yaml") {
                    names::check(&documents).map_err(|error| draft.invalid("yaml", error.to_string()))?;
                }
                if draft.changes("yaml") || draft.changes("namespace") {
                    let twins = documents::check_twins(&documents, draft.planned().text("namespace"));
                    twins.map_err(|error| draft.invalid("yaml", error.to_string()))?;
                }
                // A Secret among them is reason enough for the YAML to be sensitive, and the plan must show what it can.
                let has_secret = documents.iter().any(|document| document.id.is("", "Secret"));
                let objects = Value::list(Type::String, documents.iter().map(|it| draft.screened(it.id.to_string())));
                draft.set("objects", if has_secret { objects } else { objects.marked(yaml.marks()) });
                if has_secret {
                    draft.set("yaml", yaml.sensitive());
                }
            }
            Some(Err(error)) => return Err(draft.invalid("yaml", error.to_string())),
            None => draft.set_unknown("objects"),
        }
        daemon::plan_step(draft)
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let (objects, documents) = (Objects::of(&self.0, ctx, prior), documents::parse(prior.text("yaml"))?);
        let waits = prior.attr("wait").as_bool() == Some(true);
        let looks: Vec<_> = documents.iter().map(|document| drift(&objects, document, waits)).collect();
        let found: Vec<_> = stream::iter(looks)
            .buffered(PARALLEL_READS)
            .try_collect()
            .await
            .map_err(|error| redact(error, &documents))?;
        let found: Vec<String> = found.into_iter().flatten().collect();
        Ok(if found.is_empty() {
            Observed::Present(prior.clone())
        } else {
            Observed::Failing(prior.clone(), found.join("; "))
        })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.update(ctx, planned, &with_manager(ctx, planned)).await
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        self.converge(ctx, planned, &documents::parse(planned.text("yaml"))?).await?;
        Ok(planned.clone())
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.converge(ctx, prior, &[]).await
    }

    /// The inventory in the cluster says what was made, so there is nothing to look for.
    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        Ok(Some(with_manager(ctx, planned)))
    }
}

fn with_manager(ctx: &Context, planned: &Value) -> Value {
    planned.with("field_manager", format!("{MANAGER_PREFIX}{}", ctx.key()))
}

fn redact(error: anyhow::Error, documents: &[Document]) -> anyhow::Error {
    if error.is::<Interrupted>() || error.is::<Diagnostic>() {
        error
    } else {
        anyhow!(documents::redact(format!("{error:#}"), documents))
    }
}

/// How one object differs from its document.
async fn drift(objects: &Objects<'_>, document: &Document, waits: bool) -> Result<Option<String>> {
    let Some(place) = objects.locate(&document.id).await? else {
        return Ok(Some(format!("{} is missing", document.id)));
    };
    let id = &place.id;
    Ok(match objects.compare(&place, document).await? {
        // A finished Job may have asked to be cleaned up.
        None if id.is("batch", "Job") && !document.body["spec"]["ttlSecondsAfterFinished"].is_null() => None,
        None => Some(format!("{id} is missing")),
        Some((_, fields)) if !fields.is_empty() => Some(format!("{id} differs in {}", fields.join(", "))),
        Some((live, _)) if waits && workloads::is_down(id, &live) => Some(format!("{id} has no pod available")),
        Some(_) => None,
    })
}

impl Manifests {
    async fn converge(&self, ctx: &Context, set: &Value, documents: &[Document]) -> Result<()> {
        let run = Run {
            ctx,
            clients: &self.0,
            set,
            objects: Objects::of(&self.0, ctx, set),
            timeout: duration::of(set, "timeout")?,
        };
        run.converge(documents, set.attr("wait").as_bool() == Some(true)).await.map_err(|error| {
            // A pod may log the Secret of another add-on.
            let sets = ctx.objects_untyped(MANIFESTS);
            let others = sets.iter().filter_map(|set| documents::parse(set.attributes.text("yaml")).ok());
            others.fold(redact(error, documents), |error, documents| redact(error, &documents))
        })
    }
}

struct Run<'a> {
    ctx: &'a Context,
    clients: &'a Clients,
    set: &'a Value,
    objects: Objects<'a>,
    timeout: Duration,
}

impl Run<'_> {
    async fn converge(&self, documents: &[Document], waits: bool) -> Result<()> {
        let objects = &self.objects;
        let mut listed = self.retry("the Kubernetes API", || objects.inventory()).await?;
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
                self.retry("the Kubernetes API", || objects.store_inventory(&listed)).await?;
            }
            for (place, document) in places.iter().zip(batch) {
                let taken = self.retry("the API to accept an object", || objects.take_up(place, document)).await;
                taken.map_err(|error| match format!("{error:#}").contains("is already allocated") {
                    true => anyhow!(
                        "{error:#}; if a Service that this edit removes has it, remove that in an apply of its own"
                    ),
                    false => error,
                })?;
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
        self.retry("the Kubernetes API", || objects.store_inventory(&ids)).await?;
        if !waits {
            return Ok(());
        }
        self.wait_until_available(&applied).await?;
        if ids.iter().any(admission::is_webhook) {
            self.ctx.pause(WEBHOOK_DELAY).await?;
            let look = || async { Ok(ready_unless_failed(admission::confirm(&objects.api).await)) };
            self.ctx.wait_for("the webhooks to answer", self.timeout, look).await?;
        }
        Ok(())
    }

    /// Deletes nothing unless it may delete all.
    async fn prune(&self, leaving: &[Identity]) -> Result<()> {
        let mut fates = Vec::new();
        for id in leaving {
            let Some((place, live)) = self.retry("the Kubernetes API", || self.objects.find(id)).await? else {
                continue;
            };
            let fate = self.clients.memory().claims.fate(self.ctx, self.set, id, &live);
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
            if let Some(place) = self.retry("the Kubernetes API", || self.objects.locate(id)).await? {
                return Ok(place);
            }
            if start.elapsed() > DISCOVERY_PATIENCE.min(self.timeout) {
                bail!(
                    "cannot apply {id}: the cluster has no kind {} in {}; is its CRD missing?",
                    id.kind,
                    id.api_version
                );
            }
            self.ctx.pause(Duration::from_millis(500)).await?;
        }
    }

    /// Repeats a request while the API is away or busy. A refusal of the request itself is final.
    async fn retry<T, F>(&self, what: &str, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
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
        self.ctx.wait_for(what, self.timeout, attempt).await
    }

    /// What is wrong with the units of a pod's node.
    async fn trouble_beneath(&self, pod: &serde_json::Value) -> Option<String> {
        let name = string(pod, "/spec/nodeName");
        let is_it = |node: &Value| node.attr("cluster") == self.set.attr("cluster") && node.text("name") == name;
        let node = self.ctx.objects_untyped(NODE).into_iter().find(|node| is_it(&node.attributes))?;
        let trouble = Daemon::of(&self.clients.pool, self.ctx, &node.attributes).ok()?.trouble().await.ok()??;
        Some(format!("on {name}, {trouble}"))
    }

    async fn wait_until_available(&self, places: &[Place]) -> Result<()> {
        let (api, start) = (&self.objects.api, Instant::now());
        let nothing = serde_json::Value::Null;
        let slow = |place: &&Place| place.id.group() == "apps" || workloads::unfinished(&place.id, &nothing).is_some();
        for Place { path, id } in places.iter().filter(slow) {
            let (restarts_at_first, sightings) = (Mutex::new(HashMap::new()), workloads::Sightings::default());
            let look = || async {
                let object = match api.get(path).await {
                    Ok(Some(object)) => object,
                    Ok(None) if id.is("batch", "Job") => return Ok(Poll::Ready(())),
                    Ok(None) => bail!("{id} was deleted"),
                    Err(error) => return Ok(ready_unless_failed(Err(error))),
                };
                let Some(lack) = workloads::unfinished(id, &object) else {
                    return Ok(match workloads::unproven(api, id, &object, &sightings).await {
                        Ok(Some(why)) => Poll::Pending(why),
                        proven => ready_unless_failed(proven.map(drop)),
                    });
                };
                let pods = workloads::unready_pods(api, id, &object).await.unwrap_or_default();
                let crashes = pods.first().map_or(0, |pod| {
                    let (mut first, now) =
                        (restarts_at_first.lock().expect("no holder panics"), workloads::restarts(pod));
                    now.saturating_sub(*first.entry(string(pod, "/metadata/uid").to_owned()).or_insert(now))
                });
                if workloads::is_hopeless(&object, crashes) {
                    bail!("{id} is failing: {lack}");
                }
                let mut seen = vec![lack];
                if let Some(pod) = pods.first() {
                    seen.push(workloads::pod_state(pod));
                    if start.elapsed() > USUAL_START {
                        seen.extend(self.trouble_beneath(pod).await);
                    }
                }
                Ok(Poll::Pending(seen.join("; ")))
            };
            let left = self.timeout.saturating_sub(Duration::from_secs(start.elapsed().as_secs()));
            match self.ctx.wait_for(&format!("{id} to be available"), left, look).await {
                Err(error) if !error.is::<Interrupted>() => {
                    let evidence =
                        async { workloads::diagnose(api, id, &api.get(path).await?.context("it is gone")?).await };
                    bail!("{error:#}\n{}", evidence.await.unwrap_or_else(|why| format!("(no details: {why:#})")));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
