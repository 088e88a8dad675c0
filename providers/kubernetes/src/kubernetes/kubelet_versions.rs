//! Which versions a kubelet may move to. Pools differ, so each node is judged by what it runs itself.

use kprov_contract::prelude::*;

use super::resources::{ApiGate, NodeGate};
use crate::version::{self, KUBELET_LAG, Pinned, Version};

/// The label that names a node's pool.
pub const POOL_LABEL: &str = "kprov.io/pool";

pub fn pool_of(gate: Partial<'_, NodeGate>) -> Option<&str> {
    gate.value(super::Marks::LABELS).get(POOL_LABEL)?.as_str()
}

pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    // By cluster, the newest version that an API server moves to.
    let mut rising: HashMap<_, Version> = HashMap::new();
    for change in plan.changes_of::<ApiGate>() {
        let Some((after, to)) = change.after().and_then(|after| Some((after, after.known(Pinned::VERSION)?))) else {
            continue;
        };
        if change
            .before()
            .and_then(|before| before.known(Pinned::VERSION))
            .is_some_and(|from| from.minor() < to.minor())
        {
            rising.entry(after.text(ApiGate::CLUSTER)).and_modify(|newest| *newest = to.max(*newest)).or_insert(to);
        }
    }
    let mut findings = BTreeMap::new();
    for change in plan.changes_of::<NodeGate>() {
        let Some((before, after)) = change.before().zip(change.after()) else { continue };
        let Some((from, to)) = before.known(Pinned::VERSION).zip(after.known(Pinned::VERSION)) else { continue };
        let (cluster, pool) = (after.text(NodeGate::CLUSTER), pool_of(after));
        let name = after.text(NodeGate::NAME).unwrap_or("a node");
        let subject =
            pool.map_or(format!("the kubelet of {name}"), |pool| format!("the kubelet of {name} in the pool {pool}"));
        // A new machine has nothing that an earlier kubelet wrote.
        let starts_afresh =
            change.removes() && !change.tentative && before.text(NodeGate::HOST) != after.text(NodeGate::HOST);
        let step = || version::judge(&subject, &[from].into(), to).filter(|_| !starts_afresh);
        let refusal = rising.get(&cluster).and_then(|servers| left_behind(&subject, from, *servers)).or_else(step);
        let Some(mut refusal) = refusal else { continue };
        if pool.or(pool_of(before)).is_some() {
            refusal = if to < from { refusal.help(way_back(from)) } else { refusal };
            refusal = change.standing.users_line(["pools"]).into_iter().fold(refusal, Diagnostic::at);
        }
        findings.entry((cluster, pool, from, to)).or_insert_with(|| version::at_change(refusal, change.0));
    }
    findings.into_values().collect()
}

/// API servers go first, so a kubelet must be new enough for them before its own turn.
fn left_behind(subject: &str, runs: Version, servers: Version) -> Option<Diagnostic> {
    let least = servers.minor().saturating_sub(KUBELET_LAG);
    let message = format!("{subject} runs {runs}, which is too old for an API server of {servers}, and those go first");
    let help = format!("raise it to 1.{least} or later in one apply, and the control plane in the next");
    (runs.minor() < least).then(|| Diagnostic::error(message).code("skipped-minor").help(help))
}

fn way_back(from: Version) -> String {
    format!("keep {from}, or start afresh: replace the machines with -replace, or remove the nodes and add them again")
}
