//! Why one step comes after another.

use anyhow::{Result, bail, ensure};
use petgraph::Direction::Incoming;
use petgraph::algo::toposort;
use std::collections::VecDeque;

use crate::common::*;
use crate::{Graph, Node, Plan};

pub fn change_of(plan: &Plan, at: NodeIndex) -> Option<&Change> {
    match plan.graph[at] {
        Node::Put(index) | Node::Delete(index) => Some(&plan.changes[index]),
        Node::Barrier(_) => None,
    }
}

/// The shortest chain from a step of one name back to a step of the other, whichever waits.
pub fn chain(plan: &Plan, first: &str, second: &str) -> Result<Option<Vec<NodeIndex>>> {
    let (first, second) = (steps_named(plan, first)?, steps_named(plan, second)?);
    ensure!(first != second || first.len() > 1, "both addresses name the same step");
    let chains = [search(&plan.graph, &first, &second), search(&plan.graph, &second, &first)];
    Ok(chains.into_iter().flatten().min_by_key(|chain| chain.iter().filter_map(|at| change_of(plan, *at)).count()))
}

/// The steps that `name` stands for. A name that starts at the root module wins over one that doesn't.
fn steps_named(plan: &Plan, name: &str) -> Result<Vec<NodeIndex>> {
    let steps = plan.graph.node_indices().filter_map(|at| Some((at, &change_of(plan, at)?.object.address)));
    let steps: Vec<_> = steps.map(|(at, address)| (at, spellings(address))).collect();
    for rooted in [true, false] {
        let named = |names: &[(bool, String)]| names.iter().any(|(root, text)| *root == rooted && text == name);
        let found: Vec<_> = steps.iter().filter(|(_, names)| named(names)).map(|(at, _)| *at).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let known: HashSet<&str> = steps.iter().flat_map(|(_, names)| names).map(|(_, text)| text.as_str()).collect();
    let missing = Diagnostic::error(format!("nothing in the plan is called `{name}`"));
    bail!(missing.help("`kprov graph` lists every address").suggesting(name, known));
}

/// Each way to name an instance or something that holds it, and whether it starts at the root.
fn spellings(address: &Address) -> Vec<(bool, String)> {
    let resource = format!("{}{}.{}", if address.data { "data." } else { "" }, address.kind, address.name);
    let modules = address.module.0.iter().map(|(name, key)| (format!("module.{name}"), key));
    let parts: Vec<(String, &InstanceKey)> = modules.chain([(resource, &address.key)]).collect();
    let mut spellings = Vec::new();
    for start in 0..parts.len() {
        let (mut exact, mut keyless) = (String::new(), String::new());
        for (name, key) in &parts[start..] {
            let texts = [format!("{exact}{name}"), format!("{exact}{name}{key}"), format!("{keyless}{name}")];
            (exact, keyless) = (format!("{}.", texts[1]), format!("{}.", texts[2]));
            spellings.extend(texts.map(|text| (start == 0, text)));
        }
    }
    spellings.dedup();
    spellings
}

/// The chain with the fewest steps from one of `later` back to one of `earlier`. Barriers are free.
fn search(graph: &Graph, later: &[NodeIndex], earlier: &[NodeIndex]) -> Option<Vec<NodeIndex>> {
    let earlier: HashSet<_> = earlier.iter().copied().collect();
    let mut waiter: HashMap<NodeIndex, Option<NodeIndex>> = later.iter().map(|at| (*at, None)).collect();
    let mut queue: VecDeque<_> = later.iter().copied().collect();
    while let Some(at) = queue.pop_front() {
        for before in graph.neighbors_directed(at, Incoming) {
            if earlier.contains(&before) {
                let mut chain = vec![before];
                chain.extend(std::iter::successors(Some(at), |at| waiter[at]));
                chain.reverse();
                return Some(chain);
            }
            waiter.entry(before).or_insert_with(|| {
                match graph[before] {
                    Node::Barrier(_) => queue.push_front(before),
                    _ => queue.push_back(before),
                }
                Some(at)
            });
        }
    }
    None
}

/// Of the steps that ran and ended at these times, the chain that decided how long an apply took: from the last, back
/// through whichever each one waited for longest. It is given first to last, each step with why it waited.
pub fn critical_path<'a>(graph: &'a Graph, ends: &HashMap<NodeIndex, f64>) -> Vec<(NodeIndex, &'a str)> {
    let ordering = EdgeFiltered::from_fn(graph, |edge| edge.weight().orders);
    // When each node was done. One that didn't run was done when the last that it waited for was.
    let mut done = vec![f64::NEG_INFINITY; graph.node_count()];
    let latest = |done: &[f64], at| {
        let waits = graph.edges_directed(at, Incoming).filter(|edge| edge.weight().orders);
        waits.max_by(|a, b| done[a.source().index()].total_cmp(&done[b.source().index()]))
    };
    for at in toposort(&ordering, None).unwrap_or_default() {
        let inherited = || latest(&done, at).map_or(f64::NEG_INFINITY, |edge| done[edge.source().index()]);
        done[at.index()] = ends.get(&at).copied().unwrap_or_else(inherited);
    }

    let mut path = Vec::new();
    let mut next = ends.keys().copied().max_by(|a, b| done[a.index()].total_cmp(&done[b.index()]));
    while let Some(at) = next {
        let edge = latest(&done, at).filter(|edge| done[edge.source().index()].is_finite());
        path.extend(ends.contains_key(&at).then(|| (at, edge.map_or("", |edge| &*edge.weight().reason))));
        next = edge.map(|edge| edge.source());
    }
    path.reverse();
    path
}
