//! A restore brings back the Nodes of machines that have gone since the backup, Ready and with their pods.

use kprov_contract::prelude::*;
use reqwest::Method;

use super::client::node_path;
use super::marks;
use super::provider::{Kubernetes, Rolls};
use super::resources::{ApiGate, Cluster, HealthGate, Manifests, NodeGate};

pub fn foresee(outlook: &Outlook) -> Rolls {
    let mut rolls = Rolls::new();
    open_rolls(outlook, HealthGate::CLUSTER, &mut rolls);
    open_rolls(outlook, ApiGate::CLUSTER, &mut rolls);
    open_rolls(outlook, Manifests::CLUSTER, &mut rolls);
    let nodes = outlook.changes_of::<NodeGate>().flat_map(|(_, change)| [change.before(), change.after()]).flatten();
    for (cluster, name) in nodes.filter_map(|node| node.text(NodeGate::CLUSTER).zip(node.text(NodeGate::NAME))) {
        rolls.get_mut(cluster).map(|names| names.insert(name.to_owned()));
    }
    rolls
}

/// Adds the clusters in which an object of type `R` has yet to follow a restore.
fn open_rolls<R: Typed>(outlook: &Outlook, cluster: Field<R, Ref<Cluster>>, rolls: &mut Rolls) {
    for (at, change) in outlook.changes_of::<R>().filter(|(_, change)| change.triggers.contains(&Trigger::Restored)) {
        let restored = change.before().and_then(|object| object.text(cluster));
        if restored.is_some_and(|id| rolls.insert(id.to_owned(), Default::default()).is_none()) {
            outlook.note(at, "removes the Nodes of kprov's that the backup has and the configuration lacks");
        }
    }
}

/// Their pods go at once, since no kubelet will confirm it.
pub async fn remove(provider: &Kubernetes, ctx: &Context, cluster: &Ref<Cluster>) -> Result<()> {
    let Some(known) = provider.memory.lock().rolls.get(&**cluster).cloned() else { return Ok(()) };
    let api = provider.clients.api(ctx, cluster);
    let nodes = api.nodes_by_name().await?;
    for (name, _) in nodes.iter().filter(|(name, it)| marks::is_owned(it) && !known.contains(*name)) {
        ctx.progress(format!("removing node {name}, which has gone since the backup"));
        api.delete(&node_path(name)).await?;
        for pod in api.pods_on(name).await? {
            // One that is missed here is collected by the controller manager within a minute.
            api.text(Method::DELETE, &format!("{}?gracePeriodSeconds=0", pod.path()), None).await.ok();
        }
    }
    Ok(())
}
