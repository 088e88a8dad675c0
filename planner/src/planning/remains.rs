//! Keeps track of what is left behind a connection that is removed while it cannot be reached.

use petgraph::algo::toposort;

use crate::catalog::Catalog;
use crate::common::*;
use crate::config::Module;
use crate::instance::Removal;
use crate::refresh::{Prior, Priors};
use crate::{Node, Plan, contract};

/// Lists the remains that state will hold after this plan.
pub(super) fn list(plan: &mut Plan, catalog: &mut Catalog, priors: &Priors, root: &Module) {
    let stored = priors.objects.iter().filter(|(_, prior)| prior.kind.role() == Role::Remains && prior.found.is_some());
    let mut known = HashSet::new();
    for (key, prior) in stored {
        known.extend(prior.stored.attributes.attr("id").as_str());
        if !plan.changes.iter().any(|change| change.object == *key && change.removes()) {
            plan.remains.push(Remains { key: key.clone(), object: prior.stored.clone(), health: prior.health.clone() });
        }
    }
    for (connection, contents) in stranded(plan, priors, root) {
        let (change, prior) = (&plan.changes[connection], &priors.objects[&plan.changes[connection].object]);
        let objects = contents.iter().map(|at| &plan.changes[*at]);
        let objects: Vec<_> = objects.filter_map(|it| Some((&*it.object.address.kind, it.before.as_ref()?))).collect();
        let remains = prior.kind.resource().remains(&prior.stored.attributes, change.after.as_ref(), &objects);
        let Some((kind, attributes)) = remains else { continue };
        // A removal that was cut short has stored them already, with more in them.
        if attributes.attr("id").as_str().is_some_and(|id| known.contains(id)) {
            continue;
        }
        let heir = catalog
            .built_in(&change.provider, kprov_contract::Class::Resource, kind)
            .expect("the provider offers that type");
        let attributes = contract::conform(&heir.schema, &attributes, &attributes).expect("they are of that type");
        let object = Arc::new(heir.object(attributes, Private::default()));
        let key = free_key(&change.object.address, kind, plan, priors);
        let remains = Remains { key, object, health: change.health.clone() };
        plan.inner.bequests.extend(contents.into_iter().chain([connection]).map(|at| (at, plan.remains.len())));
        plan.remains.push(remains);
    }
}

/// The changes that forget objects for being out of reach, in their order, by the change of their connection.
fn stranded(plan: &Plan, priors: &Priors, root: &Module) -> BTreeMap<usize, Vec<usize>> {
    let is_lost =
        |at: &usize| plan.changes[*at].removes() && matches!(plan.changes[*at].health, Health::Unreachable(_));
    let connections = (0..plan.changes.len()).filter(is_lost);
    let connections: HashMap<_, _> = connections
        .filter(|at| plan.inner.instances[*at].kind.role() == Role::Connection)
        .map(|at| (&plan.changes[at].object, at))
        .collect();
    let mut stranded = BTreeMap::<_, Vec<_>>::new();
    if connections.is_empty() {
        return stranded;
    }
    let connection_of = |prior: &Prior| connections.get(priors.containers(prior).next()?.0).copied();
    let ordering = EdgeFiltered::from_fn(&plan.graph, |edge| edge.weight().orders);
    for node in toposort(&ordering, None).expect("a plan has no cycle") {
        if let Node::Delete(at) = plan.graph[node]
            && is_lost(&at)
            && plan.inner.instances[at].removal == Removal::Abandon
            && root.removals_of(&plan.changes[at].object.address).all(|removed| removed.destroy)
            && let Some(connection) = priors.objects.get(&plan.changes[at].object).and_then(connection_of)
        {
            stranded.entry(connection).or_default().push(at);
        }
    }
    stranded
}

/// The connection's own address with another type, and with a number if a node of that name was left behind before.
fn free_key(connection: &Address, kind: &str, plan: &Plan, priors: &Priors) -> ObjectKey {
    let names =
        [connection.name.clone()].into_iter().chain((2..).map(|number| format!("{}_{number}", connection.name).into()));
    let mut keys = names.map(|name| ObjectKey::from(Address { kind: kind.into(), name, ..connection.clone() }));
    let is_free =
        |key: &ObjectKey| !priors.objects.contains_key(key) && plan.remains.iter().all(|other| other.key != *key);
    keys.find(is_free).expect("the numbers don't end")
}
