//! `kubernetes_restart`

use kprov_contract::prelude::*;
use serde_json::{Value as Json, json};

use super::client::{Api, escape};
use super::documents::Identity;
use super::provider::Kubernetes;
use super::resources::{Cluster, needs_api};
use super::workloads::Workload;
use crate::daemon::{Step, ready_unless_failed};
use crate::version::Version;

const NAMESPACE: &str = "kube-system";

/// Rolls the pods of a workload in `kube-system` that is not kprov's, after the cluster's rollout, and waits for them.
/// Creating or deleting it does nothing, and a workload that has gone is left so.
#[derive(Schema)]
#[schema(resource = "kubernetes_restart")]
pub struct Restart {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The workload's kind.
    #[schema(force_new, one_of = &["DaemonSet", "Deployment"])]
    pub kind: String,
    /// Its name.
    #[schema(force_new)]
    pub name: String,
    /// Its pods are restarted whenever these change.
    pub triggers: BTreeMap<String, String>,
    /// When this changes, it becomes the tag of the first container's image, if that is a plain version such as `v1.33.4`.
    pub image_tag: Option<String>,
    #[schema(flatten)]
    pub step: Step,
}

impl Resource<Restart> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Restart>) -> Result<(), Diagnostic> {
        if draft.prior.is_none() {
            draft.note("restarts nothing now");
        } else if draft.changes(Restart::TRIGGERS) || draft.changes(Restart::IMAGE_TAG) {
            let (kind, name) = (draft.require(Restart::KIND)?, draft.require(Restart::NAME)?);
            let tag = draft.text(Restart::IMAGE_TAG).filter(|_| draft.changes(Restart::IMAGE_TAG));
            let image = tag.map(|tag| format!(", with the image of {tag}")).unwrap_or_default();
            let text = format!("restarts the pods of the {kind} {NAMESPACE}/{name}{image}");
            draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&name));
            needs_api(draft, Restart::CLUSTER);
            if let Some(cluster) = draft.related(Restart::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME)) {
                draft.follows_rollout(cluster);
            }
        }
        Step::plan(draft)
    }

    async fn create(&self, _: &Context, planned: Restart) -> Result<Restart> {
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, prior: Restart, planned: Restart) -> Result<Restart> {
        if (&prior.triggers, &prior.image_tag) == (&planned.triggers, &planned.image_tag) {
            return Ok(planned);
        }
        let (api, Restart { kind, name, step, .. }) = (&self.clients.api(ctx, &planned.cluster), &planned);
        let id = Identity {
            api_version: "apps/v1".into(),
            kind: kind.clone(),
            namespace: NAMESPACE.into(),
            name: name.clone(),
        };
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/{}s/{}", kind.to_lowercase(), escape(name));
        let edit = || async { Ok(ready_unless_failed(edit(ctx, api, &path, &prior, &planned).await)) };
        ctx.wait_for(&format!("{id} to be changed"), step.timeout, edit).await?;

        let live = async || anyhow::Ok(api.get::<Json>(&path).await?.map(|live| Workload::new(&id, &live)));
        let rolled = || async {
            let lack = live().await.map(|workload| workload.and_then(|it| it.unfinished()));
            Ok(lack.unwrap_or_else(|error| Some(format!("{error:#}"))).map_or(Poll::Ready(()), Poll::Pending))
        };
        match ctx.wait_for(&format!("{id} to be available"), step.timeout, rolled).await {
            Err(error) if !error.is::<Interrupted>() => match live().await {
                Ok(Some(workload)) => bail!("{error:#}\n{}", workload.diagnose(api).await.unwrap_or_default()),
                _ => Err(error),
            },
            outcome => outcome.map(|()| planned),
        }
    }
}

/// Safe to repeat: the same arguments give the same template.
async fn edit(ctx: &Context, api: &Api<'_>, path: &str, prior: &Restart, planned: &Restart) -> Result<()> {
    let Some(mut live) = api.get::<Json>(path).await? else { return Ok(()) };
    let mut containers = live["spec"]["template"]["spec"]["containers"].take();
    if let Some(tag) = planned.image_tag.as_ref().filter(|_| planned.image_tag != prior.image_tag) {
        let image = containers[0]["image"].as_str().unwrap_or_default().to_owned();
        match retagged(&image, tag) {
            Some(image) => containers[0]["image"] = image.into(),
            None => ctx.progress(format!("{} keeps its image {image}, whose tag is no plain version", planned.name)),
        }
    }
    let mut template = json!({ "spec": { "containers": containers } });
    if prior.triggers != planned.triggers {
        template["metadata"] =
            json!({ "annotations": { "kprov.io/restarted-for": planned.triggers.values().join(" ") } });
    }
    let version = &live["metadata"]["resourceVersion"];
    api.merge(path, &json!({ "metadata": { "resourceVersion": version }, "spec": { "template": template } }))
        .await
        .map(drop)
}

fn retagged(image: &str, tag: &str) -> Option<String> {
    let (name, old) = image.rsplit_once(':')?;
    (format!("v{}", Version::parse(old)?) == old).then(|| format!("{name}:{tag}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_version_is_replaced() {
        let new = |image| super::retagged(image, "v1.34.3");
        assert_eq!(new("mirror:5000/kube-proxy:v1.33.4").as_deref(), Some("mirror:5000/kube-proxy:v1.34.3"));
        for kept in
            ["kube-proxy", "mirror:5000/kube-proxy", "kube-proxy:v1.33.4-vendor.1", "kube-proxy:v1.33.4@sha256:ab"]
        {
            assert_eq!(new(kept), None, "{kept}");
        }
    }
}
