//! `kubernetes_revocation`

use kprov_contract::prelude::*;
use serde_json::{Value as Json, json};

use crate::daemon::{Step, ready_unless_failed};
use crate::kubernetes::client::{Api, escape};
use crate::kubernetes::provider::Kubernetes;
use crate::kubernetes::pruning::written;
use crate::kubernetes::resources::{Cluster, Manifests, needs_api};
use crate::version::at_change;

const RBAC: &str = "rbac.authorization.k8s.io";
const KINDS: [(&str, &str); 2] = [("ClusterRoleBinding", "clusterrolebindings"), ("RoleBinding", "rolebindings")];
const PAGE: usize = 500;
const BINDINGS_SHOWN: usize = 10;

/// Users and groups that have no rights. It takes them out of every RoleBinding and ClusterRoleBinding, whoever made
/// that, and a binding that names one again is drift. Deleting it gives nothing back.
#[derive(Schema)]
#[schema(resource = "kubernetes_revocation")]
pub struct Revocation {
    /// The `id` of the `kubernetes_cluster`.
    #[schema(lives_in)]
    pub cluster: Ref<Cluster>,
    /// The users' names.
    #[schema(optional)]
    pub users: BTreeSet<String>,
    /// The groups' names.
    #[schema(optional)]
    pub groups: BTreeSet<String>,
    /// That of the `kubernetes_admins`. When it changes, this step follows the rollout, and so records its end.
    pub restarted_for: Option<String>,
    #[schema(flatten)]
    pub step: Step,
}

/// A binding that names somebody who is revoked.
struct Binding {
    label: String,
    path: String,
    /// What takes them out, unless the binding has changed since it was read.
    patch: Json,
}

/// The subject's name, if it is revoked.
fn revoked<'a>(users: &BTreeSet<String>, groups: &BTreeSet<String>, subject: &'a Json) -> Option<&'a str> {
    let names = if subject["kind"] == "User" { users } else { groups };
    subject["name"].as_str().filter(|name| subject["kind"] != "ServiceAccount" && names.contains(*name))
}

fn subjects(binding: &Json) -> impl Iterator<Item = &Json> {
    binding["subjects"].as_array().into_iter().flatten()
}

impl Revocation {
    async fn bindings(&self, api: &Api<'_>) -> Result<Vec<Binding>> {
        let mut found = Vec::new();
        for (kind, plural) in KINDS {
            let mut token = String::new();
            loop {
                let path = format!("/apis/{RBAC}/v1/{plural}?limit={PAGE}&continue={}", escape(&token));
                let page: Json = api.get(&path).await?.context("the cluster does not serve RBAC")?;
                let items = page["items"].as_array().into_iter().flatten();
                found.extend(items.filter_map(|binding| self.judge(kind, plural, binding)));
                token = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
                if token.is_empty() {
                    break;
                }
            }
        }
        Ok(found)
    }

    fn judge(&self, kind: &str, plural: &str, binding: &Json) -> Option<Binding> {
        let (gone, kept): (Vec<_>, Vec<_>) =
            subjects(binding).partition(|subject| revoked(&self.users, &self.groups, subject).is_some());
        let (metadata, _) = (&binding["metadata"], gone.first()?);
        let (name, namespace) = (metadata["name"].as_str()?, metadata["namespace"].as_str());
        let within = namespace.map(|namespace| format!("namespaces/{}/", escape(namespace))).unwrap_or_default();
        Some(Binding {
            label: format!("{kind} {}", namespace.into_iter().chain([name]).join("/")),
            path: format!("/apis/{RBAC}/v1/{within}{plural}/{}", escape(name)),
            patch: json!({ "metadata": { "resourceVersion": metadata["resourceVersion"] }, "subjects": kept }),
        })
    }

    /// One attempt. A binding that cannot be changed does not keep the others as they are.
    async fn enforce(&self, ctx: &Context, api: &Api<'_>) -> Result<()> {
        let mut failures = Vec::new();
        for Binding { label, path, patch } in self.bindings(api).await? {
            match api.merge(&path, &patch).await {
                Ok(_) => ctx.progress(format!("took the revoked names out of {label}")),
                Err(error) => failures.push(format!("cannot change {label}: {error:#}")),
            }
        }
        ensure!(failures.is_empty(), failures.into_iter().take(BINDINGS_SHOWN).join("; "));
        // The rights may come from elsewhere, such as a webhook or a binding for everybody.
        let groups: Vec<_> = self.groups.iter().map(|group| &**group).chain(["system:authenticated"]).collect();
        for user in &self.users {
            let everything = json!({ "verb": "*", "group": "*", "resource": "*" });
            let question = json!({ "spec": { "user": user, "groups": groups, "resourceAttributes": everything } });
            let answer = api.post::<Json>("/apis/authorization.k8s.io/v1/subjectaccessreviews", &question).await?;
            let status = &answer.context("the cluster does not review access")?["status"];
            let reason = status["reason"].as_str().unwrap_or("its authorization-mode allows it");
            ensure!(status["allowed"] != true, "{user} may still do everything: {reason}");
        }
        Ok(())
    }
}

fn list(bindings: &[Binding]) -> String {
    let more = (bindings.len() > BINDINGS_SHOWN).then(|| format!("and {} more", bindings.len() - BINDINGS_SHOWN));
    bindings.iter().take(BINDINGS_SHOWN).map(|binding| binding.label.clone()).chain(more).join(", ")
}

impl Resource<Revocation> for Kubernetes {
    fn plan(&self, draft: &mut Draft<Revocation>) -> Result<(), Diagnostic> {
        needs_api(draft, Revocation::CLUSTER);
        if let Some(cluster) = draft.related(Revocation::CLUSTER).and_then(|cluster| cluster.text(Cluster::NAME))
            && draft.prior.is_some()
            && draft.changes(Revocation::RESTARTED_FOR)
        {
            draft.follows_rollout(cluster);
        }
        Step::plan(draft)
    }

    async fn read(&self, ctx: &Context, revocation: Revocation) -> Result<Observed<Revocation>> {
        let found = revocation.bindings(&self.clients.api(ctx, &revocation.cluster)).await?;
        Ok(match &found[..] {
            [] => Observed::Present(revocation),
            found => Observed::Failing(revocation, format!("revoked names have rights again, through {}", list(found))),
        })
    }

    async fn create(&self, ctx: &Context, revocation: Revocation) -> Result<Revocation> {
        let api = self.clients.api(ctx, &revocation.cluster);
        let attempt = || async { Ok(ready_unless_failed(revocation.enforce(ctx, &api).await)) };
        ctx.wait_for("the revoked names to lose their rights", revocation.step.timeout, attempt).await?;
        Ok(revocation)
    }

    async fn update(&self, ctx: &Context, _prior: Revocation, revocation: Revocation) -> Result<Revocation> {
        self.create(ctx, revocation).await
    }
}

/// Names the bindings that the step will edit.
pub async fn foresee(provider: &Kubernetes, outlook: &Outlook<'_>) {
    for (at, change) in outlook.changes_of::<Revocation>().filter(|(_, change)| change.puts()) {
        let (Some(Ok(revocation)), ctx) = (change.after().map(Partial::decode), outlook.context(at)) else { continue };
        let is_visible = !change.triggers.contains(&Trigger::Restored) && outlook.is_live().await;
        let api = provider.clients.api(&ctx, &revocation.cluster);
        let found = if is_visible { revocation.bindings(&api).await.ok() } else { None };
        let which = match found.as_deref() {
            Some([]) => continue,
            Some(found) => list(found),
            None => "every binding that has them".into(),
        };
        outlook.note(at, format!("takes the revoked users and groups out of {which}"));
    }
}

/// Manifests that bind a revoked name would give back, in each apply, what the revocation takes.
pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let mut findings = Vec::new();
    for revocation in plan.changes_of::<Revocation>().filter_map(ChangeOf::after) {
        let [users, groups] =
            [Revocation::USERS, Revocation::GROUPS].map(|it| revocation.known(it).unwrap_or_default());
        for (change, set) in plan.changes_of::<Manifests>().filter_map(|change| Some((change, change.after()?))) {
            let is_ours = set.value(Manifests::CLUSTER) == revocation.value(Revocation::CLUSTER);
            if !is_ours || !set.texts(Manifests::OBJECTS).any(|object| object.contains("RoleBinding ")) {
                continue;
            }
            for (id, body) in written(set).filter(|(id, _)| id.group() == RBAC) {
                let Some(name) = subjects(&body).find_map(|subject| revoked(&users, &groups, subject)) else {
                    continue;
                };
                let message = format!("{} applies {id}, which gives rights to the revoked {name}", change.object);
                let help = "take that subject out: administrators have every right without it, and others need a group of their own";
                findings.push(at_change(Diagnostic::error(message).help(help), &change));
            }
        }
    }
    findings
}
