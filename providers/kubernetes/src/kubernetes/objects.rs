//! Applying, comparing and pruning objects of any kind, as one field manager.

use kprov_contract::prelude::*;
use reqwest::StatusCode;
use serde_json::{Value as Json, json};

use super::client::{Api, Clients, Rejection, escape};
use super::documents::{Document, Identity};
use super::replies::{ApiGroup, ApiResource, ApiResources, ConfigMap, Object};
use super::resources::Manifests;

/// The start of every field manager's name.
pub const MANAGER_PREFIX: &str = "kprov-";
/// Holds the fields of an object that no set applies just now, until one takes it up.
const CARETAKER: &str = "kprov-caretaker";

/// Where an object is kept.
pub struct Place {
    pub path: String,
    /// With the namespace that it really has.
    pub id: Identity,
}

pub struct Objects<'a> {
    pub api: Api<'a>,
    set: &'a Manifests,
    /// By API version and kind.
    kinds: Mutex<HashMap<(String, String), ApiResource>>,
}

impl<'a> Objects<'a> {
    pub fn of(clients: &'a Clients, ctx: &'a Context, set: &'a Manifests) -> Objects<'a> {
        Objects { api: clients.api(ctx, &set.cluster), set, kinds: Mutex::default() }
    }

    /// `None` if the API does not serve that kind in that version.
    pub async fn locate(&self, id: &Identity) -> Result<Option<Place>> {
        let base = format!("/{}/{}", if id.group().is_empty() { "api" } else { "apis" }, id.api_version);
        let key = (id.api_version.clone(), id.kind.clone());
        let known = || self.kinds.lock().get(&key).cloned();
        if known().is_none() {
            let served = self.api.get::<ApiResources>(&base).await?.unwrap_or_default().resources;
            let served = served.into_iter().filter(|resource| !resource.name.contains('/'));
            let mut kinds = self.kinds.lock();
            kinds.extend(served.map(|resource| ((id.api_version.clone(), resource.kind.clone()), resource)));
        }
        Ok(known().map(|ApiResource { name: plural, namespaced, .. }| {
            let namespace = match (namespaced, &*id.namespace) {
                (false, _) => "",
                (true, "") => &self.set.namespace,
                (true, own) => own,
            };
            let scope = if namespaced { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
            let path = format!("{base}{scope}/{plural}/{}", escape(&id.name));
            Place { path, id: Identity { namespace: namespace.to_owned(), ..id.clone() } }
        }))
    }

    pub async fn apply(&self, place: &Place, body: &Json, dry_run: bool) -> Result<Json> {
        self.api.apply(&place.path, self.set.field_manager.get()?, body, dry_run).await.map_err(|error| {
            // What the API says of a Secret can quote it.
            let error = match error.downcast_ref::<Rejection>() {
                Some(rejection) if place.id.is("", "Secret") && rejection.status != StatusCode::NOT_FOUND => {
                    let fields = rejection.causes.iter().map(|cause| &cause.field).join(", ");
                    let fields = if rejection.causes.is_empty() { "its fields and their types" } else { &fields };
                    let status = if rejection.is_malformed() { StatusCode::BAD_REQUEST } else { rejection.status };
                    anyhow!(Rejection { status, message: format!("{status}; check {fields}"), causes: Vec::new() })
                }
                _ => error,
            };
            error.context(format!("cannot apply {}", place.id))
        })
    }

    /// The live object, and the fields that applying `document` would change.
    pub async fn compare(&self, place: &Place, document: &Document) -> Result<Option<(Json, Vec<String>)>> {
        for _ in 0..5 {
            let Some(live) = self.api.get::<Json>(&place.path).await? else { return Ok(None) };
            let applied = self.apply(place, &document.body, true).await?;
            let mut fields = Vec::new();
            differences(&live, &applied, "", &mut fields);
            if fields.is_empty() || applied["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"] {
                return Ok(Some((live, fields)));
            }
        }
        bail!("{} keeps changing", place.id)
    }

    /// Applies an object, and drops the fields that only its earlier set had.
    pub async fn take_up(&self, place: &Place, document: &Document) -> Result<()> {
        let applied = self.apply(place, &document.body, false).await?;
        if Object::of(&applied).metadata.managed_fields.iter().any(|entry| entry.manager == CARETAKER) {
            self.api.apply(&place.path, CARETAKER, &bare(&place.id), false).await?;
        }
        Ok(())
    }

    pub async fn find(&self, id: &Identity) -> Result<Option<(Place, Json)>> {
        let Some(place) = self.locate_in_any_version(id).await? else { return Ok(None) };
        Ok(self.api.get(&place.path).await?.map(|live| (place, live)))
    }

    /// Gives an object up and leaves it whole. It fails if the object changes meanwhile.
    pub async fn let_go(&self, id: &Identity) -> Result<()> {
        let Some((place, mut live)) = self.find(id).await? else { return Ok(()) };
        if sharers(&Object::of(&live), self.set).next().is_some() {
            return self.apply(&place, &bare(&place.id), false).await.map(drop);
        }
        // The entries go back whole, with all that kprov doesn't read of them.
        let entries = live.pointer_mut("/metadata/managedFields").and_then(Json::as_array_mut);
        let (mut entries, own) = (entries.map(std::mem::take).unwrap_or_default(), self.set.field_manager.get()?);
        entries.iter_mut().filter(|entry| entry["manager"] == *own).for_each(|it| it["manager"] = CARETAKER.into());
        let metadata = json!({ "resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries });
        self.api.merge(&place.path, &json!({ "metadata": metadata })).await.map(drop)
    }

    /// An upgrade may have retired the version that an object was applied in.
    async fn locate_in_any_version(&self, id: &Identity) -> Result<Option<Place>> {
        if let Some(place) = self.locate(id).await? {
            return Ok(Some(place));
        }
        let group: ApiGroup = self.api.get(&format!("/apis/{}", id.group())).await?.unwrap_or_default();
        let api_version = group.preferred_version.group_version;
        if api_version.is_empty() { Ok(None) } else { self.locate(&Identity { api_version, ..id.clone() }).await }
    }

    /// What this manager may have applied. The list is in the cluster and is written before the
    /// objects are, so that an interrupted apply leaves nothing that a later one won't prune.
    pub async fn inventory(&self) -> Result<Vec<Identity>> {
        let manager = self.set.field_manager.get()?;
        let Some(ConfigMap { data }) = self.api.get(&inventory_path(manager)).await? else { return Ok(Vec::new()) };
        serde_json::from_str(data.get("objects").map_or("", String::as_str))
            .with_context(|| format!("the list in ConfigMap kube-system/{manager} is damaged; delete it"))
    }

    pub async fn store_inventory(&self, objects: &[Identity]) -> Result<()> {
        let manager = self.set.field_manager.get()?;
        if objects.is_empty() {
            return self.api.delete(&inventory_path(manager)).await;
        }
        let data = json!({ "objects": serde_json::to_string(objects)? });
        let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": manager }, "data": data });
        self.api.apply(&inventory_path(manager), manager, &body, false).await.map(drop)
    }
}

fn inventory_path(manager: &str) -> String {
    format!("/api/v1/namespaces/kube-system/configmaps/{manager}")
}

/// The managers of the sets other than `own` that apply the object.
pub fn sharers<'a>(live: &'a Object, own: &Manifests) -> impl Iterator<Item = &'a String> {
    let all = live.metadata.managed_fields.iter().map(|entry| &entry.manager);
    all.filter(|it| it.starts_with(MANAGER_PREFIX) && *it != CARETAKER && own.field_manager.known() != Some(it))
}

/// Applying this gives up every field.
fn bare(id: &Identity) -> Json {
    json!({ "apiVersion": id.api_version, "kind": id.kind, "metadata": { "name": id.name } })
}

/// Collects the places where two forms of an object differ, bookkeeping aside. It names no value.
fn differences(live: &Json, applied: &Json, path: &str, found: &mut Vec<String>) {
    const BOOKKEEPING: [&str; 4] =
        ["status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"];
    match (live, applied) {
        _ if live == applied || BOOKKEEPING.contains(&path) => {}
        (Json::Object(before), Json::Object(after)) => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                differences(&live[key], &applied[key], format!("{path}.{key}").trim_start_matches('.'), found);
            }
        }
        (Json::Array(before), Json::Array(after)) if before.len() == after.len() => {
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                differences(before, after, &format!("{path}[{index}]"), found);
            }
        }
        _ => found.push(path.to_owned()),
    }
}
