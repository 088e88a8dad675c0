//! What becomes of an object that leaves a `kubernetes_manifests`: handed over, left alone, or deleted.

use kprov_contract::code::DATA_LOSS;
use kprov_contract::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::client::Clients;
use super::documents::{self, Document, Identity};
use super::objects::{Objects, sharers};
use super::replies::Object;
use super::resources::Manifests;

/// With the value `true` on an object, kprov lets go of it where it would delete it.
const KEEP: &str = "kprov.io/keep";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Another set applies it, or will.
    HandedOver,
    Left,
    Deleted,
    /// Deleted, and data goes with it.
    Lost,
}

/// The objects that a plan's sets will hold.
#[derive(Default, Serialize, Deserialize)]
pub struct Claims {
    /// By cluster, group, kind and name: each namespace, and the set's address.
    held: HashMap<String, Vec<(String, String)>>,
    /// The field managers of the sets that change. `held` says what these keep, whatever they apply just now.
    changing: HashSet<String>,
}

impl Claims {
    fn key(cluster: &str, id: &Identity) -> String {
        [cluster, id.group(), &id.kind, &id.name].join(" ")
    }

    fn of(outlook: &Outlook, changing: HashSet<String>) -> Claims {
        let mut held: HashMap<_, Vec<_>> = HashMap::new();
        for (_, change) in outlook.changes_of::<Manifests>() {
            let Some(cluster) = change.after().and_then(|set| set.text(Manifests::CLUSTER)) else { continue };
            for (id, _) in change.after().into_iter().flat_map(written) {
                let holders = held.entry(Claims::key(cluster, &id)).or_default();
                holders.push((id.namespace, change.object.address.to_string()));
            }
        }
        Claims { held, changing }
    }

    /// `id` has the namespace that the object really has, which for some kinds is none.
    fn holders<'a>(&'a self, set: &Manifests, id: &'a Identity) -> impl Iterator<Item = &'a str> + use<'a> {
        let claims = self.held.get(&Claims::key(&set.cluster, id)).into_iter().flatten();
        claims.filter(|(namespace, _)| id.namespace.is_empty() || *namespace == id.namespace).map(|(_, set)| &**set)
    }

    /// For an object that `set` gives up. A set that is replaced makes its objects anew, but for those with data.
    pub fn fate(&self, ctx: &Context, set: &Manifests, id: &Identity, live: &Object) -> Fate {
        let (own, precious) = (ctx.address().to_string(), holds_data(id, live));
        let built_in =
            id.is("", "Namespace") && ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&&*id.name);
        if self.holders(set, id).any(|holder| precious || holder != own) {
            Fate::HandedOver
        } else if built_in
            || live.metadata.annotation(KEEP) == Some("true")
            || live.metadata.annotation("helm.sh/resource-policy") == Some("keep")
            || sharers(live, set).any(|other| !self.changing.contains(other))
        {
            Fate::Left
        } else if precious {
            Fate::Lost
        } else {
            Fate::Deleted
        }
    }
}

fn is_cluster_wide_store(id: &Identity) -> bool {
    id.is("", "Namespace") || id.is("", "PersistentVolume") || id.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

fn runs_pods(id: &Identity) -> bool {
    id.is("", "Pod") || ["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"].iter().any(|kind| id.is("apps", kind))
}

fn holds_data(id: &Identity, live: &Object) -> bool {
    let takes_claims = live.spec.persistent_volume_claim_retention_policy.when_deleted == "Delete";
    is_cluster_wide_store(id) || id.is("", "PersistentVolumeClaim") || (id.is("apps", "StatefulSet") && takes_claims)
}

/// The objects in a set's YAML, with its namespace for those that name none, as far as both are known.
pub fn written(set: Partial<Manifests>) -> impl Iterator<Item = (Identity, Json)> {
    let documents = set.text(Manifests::YAML).and_then(|yaml| documents::parse(yaml).ok());
    documents.into_iter().flatten().map(move |Document { mut id, body }| {
        match set.text(Manifests::NAMESPACE) {
            _ if is_cluster_wide_store(&id) => id.namespace.clear(),
            Some(namespace) if id.namespace.is_empty() => id.namespace = namespace.to_owned(),
            _ => {}
        }
        (id, body)
    })
}

pub fn loss(ctx: &Context, set: &Manifests, id: &Identity) -> Disruption {
    let cluster = ctx.object(&set.cluster).map(|cluster| cluster.name).ok();
    let along = match &*id.kind {
        "Namespace" => "everything in it",
        "CustomResourceDefinition" => "every object of its kind",
        "StatefulSet" => "its volume claims",
        _ => "its data",
    };
    let place = if id.namespace.is_empty() { String::new() } else { format!(" -n {}", id.namespace) };
    let command = format!("kubectl annotate{place} {} {} {KEEP}=true", id.kind.to_lowercase(), id.name);
    let remedy = format!("keep it in this or another add-on; or, to stop managing it, first run: {command}");
    let name = cluster.iter().chain([&id.kind, &id.namespace, &id.name]).filter(|part| !part.is_empty()).join("/");
    let loss = Disruption::new(Harm::DataLoss, format!("deletes {id} and {along}"));
    loss.needing_consent(DATA_LOSS, &name, remedy)
}

/// Shows each object that the plan's sets give up. Gives the claims that apply goes by.
pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) -> Claims {
    let prunes = |change: &Change| {
        matches!(change.action, Action::Update | Action::Delete | Action::Replace { .. }) && !change.goes_with_container
    };
    let sets = outlook.changes_of::<Manifests>().filter(|(_, change)| prunes(change));
    let mut sets: Vec<_> =
        sets.filter_map(|(at, change)| Some((at, change, change.before()?.decode().ok()?))).collect();
    if sets.is_empty() {
        return Claims::default();
    }
    // What YAML that is yet unknown gives up is judged when it is applied.
    sets.retain(|(_, change, _)| !change.after().is_some_and(|it| it.value(Manifests::YAML).is_unknown()));
    let changing = sets.iter().filter_map(|(_, _, set)| set.field_manager.known().cloned()).collect();
    let (claims, live) = (Claims::of(outlook, changing), outlook.is_live().await);
    for &(at, change, ref set) in &sets {
        let (ctx, own) = (outlook.context(at), change.object.address.to_string());
        let leaves = |id: &Identity| change.removes() || !claims.holders(set, id).any(|holder| holder == own);
        let answers = live && !matches!(change.health, Health::Unreachable(_));
        let seen = if answers { leaving(&Objects::of(clients, &ctx, set), leaves).await.ok() } else { None };
        let stored = change.before().into_iter().flat_map(written).filter(|(id, _)| leaves(id));
        for (id, object) in seen.unwrap_or_else(|| stored.map(|(id, body)| (id, Object::of(&body))).collect()) {
            match claims.fate(&ctx, set, &id, &object) {
                Fate::HandedOver => outlook
                    .note(at, format!("hands {id} over to {}", claims.holders(set, &id).last().unwrap_or_default())),
                Fate::Left => outlook.note(at, format!("leaves {id} in the cluster")),
                Fate::Deleted if runs_pods(&id) => {
                    let text = format!("deletes {id}, which ends its pods and their emptyDir data");
                    outlook.disrupts(at, Disruption::new(Harm::ServiceRestart, text));
                }
                Fate::Deleted => outlook.note(at, format!("deletes {id}")),
                Fate::Lost => outlook.disrupts(at, loss(&ctx, set, &id)),
            }
        }
    }
    claims
}

/// The inventory knows of what an interrupted apply made, which state doesn't.
async fn leaving(objects: &Objects<'_>, leaves: impl Fn(&Identity) -> bool) -> Result<Vec<(Identity, Object)>> {
    let mut found = Vec::new();
    for id in objects.inventory().await?.into_iter().filter(leaves) {
        found.extend(objects.find(&id).await?.map(|(_, live)| (id, Object::of(&live))));
    }
    Ok(found)
}
