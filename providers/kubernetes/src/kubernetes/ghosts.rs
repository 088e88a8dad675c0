//! A restore brings back the Nodes of machines that have gone since the backup, Ready and with their pods.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use kprov_contract::{Context, Outlook};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use reqwest::Method;

use super::client::{Clients, node_path, pod_path};
use super::{API, HEALTH, MANIFESTS, NODE, eviction, marks, string};

/// For each cluster whose restore has yet to be finished, the nodes that the plan knows.
pub type Rolls = HashMap<String, HashSet<String>>;

pub fn foresee(outlook: &Outlook) -> Rolls {
    let mut rolls = Rolls::new();
    for (at, change) in [HEALTH, API, MANIFESTS].into_iter().flat_map(|kind| outlook.changes_of_untyped(kind)) {
        let restored = change.before.as_ref().filter(|_| change.triggers.contains(&kprov_contract::Trigger::Restored));
        if restored.is_some_and(|object| rolls.insert(object.text("cluster").to_owned(), HashSet::new()).is_none()) {
            outlook.note(at, "removes the Nodes of kprov's that the backup has and the configuration lacks");
        }
    }
    for node in outlook.changes_of_untyped(NODE).flat_map(|(_, change)| change.before.iter().chain(&change.after)) {
        rolls.get_mut(node.text("cluster")).map(|names| names.insert(node.text("name").to_owned()));
    }
    rolls
}

/// Removes them from the cluster that `gate` lives in. Their pods go at once, since no kubelet will confirm it.
pub async fn remove(clients: &Clients, ctx: &Context, gate: &Value) -> Result<()> {
    let Some(known) = clients.memory().rolls.get(gate.text("cluster")).cloned() else { return Ok(()) };
    let api = clients.api(ctx, gate);
    for node in api.list("/api/v1/nodes").await?.iter().filter(|node| marks::is_owned(node)) {
        let name = string(node, "/metadata/name");
        if known.contains(name) {
            continue;
        }
        ctx.progress(format!("removing node {name}, which has gone since the backup"));
        api.delete(&node_path(name)).await?;
        for pod in eviction::pods_on(&api, name).await? {
            // One that is missed here is collected by the controller manager within a minute.
            api.text(Method::DELETE, &format!("{}?gracePeriodSeconds=0", pod_path(&pod)), None).await.ok();
        }
    }
    Ok(())
}
