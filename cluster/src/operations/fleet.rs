//! Finding the hosts that a user means by the names of nodes.

use super::scope::is_within;
use crate::names::{natural, runs};
use crate::prelude::*;

pub struct Selected {
    pub address: Address,
    pub host: SshHost,
    /// The node's name, or the host's where two clusters have such a node.
    pub shortest_name: String,
}

/// The hosts that take turns in a rollout, which a bastion does not. Without names, all of those.
pub fn select(state: &State, names: &[String], module: Option<&str>) -> Result<Vec<Selected>> {
    let mut all = Vec::new();
    for stored in Stored::<SshHost>::all(state).filter(|host| is_within(module, &host.key.address)) {
        if let Some(unit) = &stored.object.unit {
            all.push(Selected {
                address: stored.key.address.clone(),
                host: stored.decode()?,
                shortest_name: unit.name.to_string(),
            });
        }
    }
    if all.is_empty() {
        bail!(match module {
            Some(module) => Diagnostic::error(format!("the state has no nodes in {module}"))
                .help("`kprov state list` shows the modules"),
            None => Diagnostic::error("the state has no nodes").help(NO_CLUSTER_REMEDY),
        });
    }
    all.sort_by(|one, other| natural(&one.host.name).cmp(&natural(&other.host.name)));

    let mut called = HashMap::<_, BTreeSet<_>>::new();
    for (at, Selected { host, shortest_name, .. }) in all.iter().enumerate() {
        for name in [shortest_name, &host.name] {
            called.entry(name.to_lowercase()).or_default().insert(at);
        }
    }
    let mut chosen = HashSet::new();
    for name in names {
        let places = called.get(&name.trim_end_matches('.').to_lowercase()).ok_or_else(|| {
            let known = all.iter().map(|node| &*node.shortest_name).collect_vec();
            let help = format!("the nodes include {}", runs(known.clone()).iter().take(20).join(", "));
            let among = known.into_iter().chain(all.iter().map(|node| &*node.host.name));
            Diagnostic::error(format!("there is no node named `{name}`")).help(help).suggesting(name, among)
        })?;
        if places.len() > 1 {
            let help =
                format!("use one of {}, or pass -module", places.iter().map(|at| &all[*at].host.name).join(", "));
            bail!(Diagnostic::error(format!("several nodes are named `{name}`")).help(help));
        }
        chosen.extend(places.iter().copied());
    }
    let selected = all.into_iter().enumerate().filter(|(at, _)| names.is_empty() || chosen.contains(at));
    let distinct = selected.map(|(_, mut node)| {
        if called[&node.shortest_name.to_lowercase()].len() > 1 {
            node.shortest_name.clone_from(&node.host.name);
        }
        node
    });
    Ok(distinct.collect())
}
