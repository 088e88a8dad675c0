//! Applying, comparing and pruning objects of any kind, as one field manager.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context as _, Result, anyhow, bail};
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use reqwest::StatusCode;
use serde_json::{Value as Json, json};

use super::client::{Api, Clients, Rejection, escape};
use super::documents::{Document, Identity};
use super::{array, string};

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
    manager: &'a str,
    /// For objects that name none.
    namespace: &'a str,
    /// The plural of a kind and whether it has namespaces, by API version and kind.
    kinds: Mutex<HashMap<(String, String), (String, bool)>>,
}

impl<'a> Objects<'a> {
    /// Those of a `kubernetes_manifests`.
    pub fn of(clients: &'a Clients, ctx: &'a Context, set: &'a Value) -> Objects<'a> {
        let (manager, namespace) = (set.text("field_manager"), set.text("namespace"));
        Objects { api: clients.api(ctx, set), manager, namespace, kinds: Mutex::default() }
    }

    /// `None` if the API does not serve that kind in that version.
    pub async fn locate(&self, id: &Identity) -> Result<Option<Place>> {
        let base = format!("/{}/{}", if id.group().is_empty() { "api" } else { "apis" }, id.api_version);
        let key = (id.api_version.clone(), id.kind.clone());
        let known = || self.kinds.lock().expect("no holder panics").get(&key).cloned();
        if known().is_none() {
            let served = self.api.get(&base).await?.unwrap_or_default();
            let served =
                array(&served, "/resources").iter().filter(|resource| !string(resource, "/name").contains('/'));
            self.kinds.lock().expect("no holder panics").extend(served.map(|resource| {
                let kind = (id.api_version.clone(), string(resource, "/kind").to_owned());
                (kind, (string(resource, "/name").to_owned(), resource["namespaced"] == true))
            }));
        }
        Ok(known().map(|(plural, namespaced)| {
            let namespace = match (namespaced, &*id.namespace) {
                (false, _) => "",
                (true, "") => self.namespace,
                (true, own) => own,
            };
            let scope = if namespaced { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
            let path = format!("{base}{scope}/{plural}/{}", escape(&id.name));
            Place { path, id: Identity { namespace: namespace.to_owned(), ..id.clone() } }
        }))
    }

    pub async fn apply(&self, place: &Place, document: &Document, dry_run: bool) -> Result<Json> {
        self.api.apply(&place.path, self.manager, &document.body, dry_run).await.map_err(|error| {
            // What the API says of a Secret can quote it.
            let error = match error.downcast::<Rejection>() {
                Ok(rejection) if place.id.is("", "Secret") && rejection.status != StatusCode::NOT_FOUND => {
                    let fields: Vec<_> = rejection.causes().iter().map(|cause| string(cause, "/field")).collect();
                    let fields =
                        if fields.is_empty() { "its fields and their types".into() } else { fields.join(", ") };
                    let status = if rejection.is_malformed() { StatusCode::BAD_REQUEST } else { rejection.status };
                    anyhow!(Rejection { status, body: json!({ "message": format!("{status}; check {fields}") }) })
                }
                Ok(rejection) => anyhow!(rejection),
                Err(error) => error,
            };
            error.context(format!("cannot apply {}", place.id))
        })
    }

    /// The live object, and the fields that applying `document` would change.
    pub async fn compare(&self, place: &Place, document: &Document) -> Result<Option<(Json, Vec<String>)>> {
        for _ in 0..5 {
            let Some(live) = self.api.get(&place.path).await? else { return Ok(None) };
            let applied = self.apply(place, document, true).await?;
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
        let applied = self.apply(place, document, false).await?;
        if managers(&applied).any(|manager| manager == CARETAKER) {
            self.api.apply(&place.path, CARETAKER, &bare(&place.id), false).await?;
        }
        Ok(())
    }

    pub async fn find(&self, id: &Identity) -> Result<Option<(Place, Json)>> {
        let Some(place) = self.locate_in_any_version(id).await? else { return Ok(None) };
        Ok(self.api.get(&place.path).await?.map(|live| (place, live)))
    }

    /// The managers of the other sets that apply the object.
    pub fn sharers<'j>(live: &'j Json, manager: &'j str) -> impl Iterator<Item = &'j str> + use<'j> {
        managers(live)
            .filter(move |other| other.starts_with(MANAGER_PREFIX) && *other != manager && *other != CARETAKER)
    }

    /// Gives an object up and leaves it whole. It fails if the object changes meanwhile.
    pub async fn let_go(&self, id: &Identity) -> Result<()> {
        let Some((place, live)) = self.find(id).await? else { return Ok(()) };
        if Objects::sharers(&live, self.manager).next().is_some() {
            return self
                .apply(&place, &Document { body: bare(&place.id), id: place.id.clone() }, false)
                .await
                .map(drop);
        }
        let mut entries = array(&live, "/metadata/managedFields").to_vec();
        entries
            .iter_mut()
            .filter(|entry| entry["manager"] == self.manager)
            .for_each(|entry| entry["manager"] = CARETAKER.into());
        let metadata = json!({ "resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries });
        self.api.merge(&place.path, &json!({ "metadata": metadata })).await.map(drop)
    }

    /// An upgrade may have retired the version that an object was applied in.
    async fn locate_in_any_version(&self, id: &Identity) -> Result<Option<Place>> {
        if let Some(place) = self.locate(id).await? {
            return Ok(Some(place));
        }
        let group = self.api.get(&format!("/apis/{}", id.group())).await?.unwrap_or_default();
        match string(&group, "/preferredVersion/groupVersion") {
            "" => Ok(None),
            version => self.locate(&Identity { api_version: version.to_owned(), ..id.clone() }).await,
        }
    }

    /// What this manager may have applied. The list is in the cluster and is written before the
    /// objects are, so that an interrupted apply leaves nothing that a later one won't prune.
    pub async fn inventory(&self) -> Result<Vec<Identity>> {
        let Some(stored) = self.api.get(&self.inventory_path()).await? else { return Ok(Vec::new()) };
        serde_json::from_str(string(&stored, "/data/objects"))
            .with_context(|| format!("the list in ConfigMap kube-system/{} is damaged; delete it", self.manager))
    }

    pub async fn store_inventory(&self, objects: &[Identity]) -> Result<()> {
        if objects.is_empty() {
            return self.api.delete(&self.inventory_path()).await;
        }
        let data = json!({ "objects": serde_json::to_string(objects)? });
        let body =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": self.manager }, "data": data });
        self.api.apply(&self.inventory_path(), self.manager, &body, false).await.map(drop)
    }

    fn inventory_path(&self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.manager)
    }
}

fn managers(object: &Json) -> impl Iterator<Item = &str> {
    array(object, "/metadata/managedFields").iter().map(|entry| string(entry, "/manager"))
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
