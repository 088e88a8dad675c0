//! Changes to a cluster's objects. One that repeats is shown once, under the names of its nodes.

use kprov_cluster::summary::{Item, Nodes, What};

use super::brief::{self, capped, wrapped};
use crate::prelude::*;
use crate::render::{diff, drift, plan};

/// An object that changes in more ways than this, from node to node, is shown without its values.
const MOST_VARIANTS: usize = 3;
const MOST_LINES: usize = 120;

/// What is said of one object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    kind: String,
    symbol: &'static str,
    remarks: String,
    name: String,
    details: Vec<String>,
}

pub fn lines(items: &[Item], nodes: &Nodes) -> Vec<String> {
    // By the head with placeholders, and then by the details with them.
    let mut alike = BTreeMap::<Block, BTreeMap<_, (Block, BTreeSet<usize>)>>::new();
    let mut by_nodes = BTreeMap::<_, Vec<Block>>::new();
    for item in items {
        let own = block(item);
        let Some(node) = item.node else {
            by_nodes.entry(BTreeSet::new()).or_default().push(own);
            continue;
        };
        let general = |text: &String| nodes.general(node, text);
        let head =
            Block { remarks: general(&own.remarks), name: general(&own.name), details: Vec::new(), ..own.clone() };
        let details = own.details.iter().map(general).collect_vec();
        alike.entry(head).or_default().entry(details).or_insert((own, BTreeSet::new())).1.insert(node);
    }
    for (head, variants) in alike {
        if variants.len() > MOST_VARIANTS {
            let details = vec![style("(with values that differ from node to node)").dim().to_string()];
            let members = variants.into_values().flat_map(|(_, members)| members).collect();
            by_nodes.entry(members).or_default().push(Block { details, ..head });
            continue;
        }
        for (details, (first, members)) in variants {
            let block = if members.len() == 1 { first } else { Block { details, ..head.clone() } };
            by_nodes.entry(members).or_default().push(block);
        }
    }

    let mut lines = Vec::new();
    for (members, mut blocks) in by_nodes.into_iter().sorted_by_key(|(members, _)| std::cmp::Reverse(members.len())) {
        lines.push(if members.is_empty() {
            "Of the whole cluster:".into()
        } else {
            format!("On {}:", one_line(&nodes.list(members)))
        });
        blocks.sort();
        let is_alike = |one: &Block, next: &Block| {
            (&one.kind, one.symbol, &one.remarks) == (&next.kind, next.symbol, &next.remarks)
                && one.details.is_empty()
                && next.details.is_empty()
        };
        let own = capped(blocks.chunk_by(is_alike).flat_map(together).collect(), MOST_LINES, "line");
        lines.extend(own.into_iter().map(|line| format!("  {line}")));
    }
    capped(lines, 4 * MOST_LINES, "line")
}

/// Objects of which the same is said, as a list.
fn together(blocks: &[Block]) -> Vec<String> {
    let Block { kind, symbol, remarks, details, .. } = &blocks[0];
    let mut lines =
        wrapped(&format!("{} {kind} ", diff::symbol(symbol)), blocks.iter().map(|block| block.name.clone()));
    if let Some(last) = lines.last_mut() {
        *last = format!("{}{remarks}", last.trim_end());
    }
    lines.into_iter().chain(details.iter().map(|line| format!("    {line}"))).collect()
}

fn block(item: &Item) -> Block {
    let (telling, others): (Vec<_>, Vec<_>) = item.edits.iter().partition(|edit| brief::is_telling(edit));
    let named = others.into_iter().map(brief::path).filter(|path| !path.is_empty()).join(", ");
    let mut remarks = Vec::from_iter((!named.is_empty()).then(|| format!("new {named}")));
    let (symbol, verdict) = match item.what {
        What::Drift(found) => ("!", format!(" {}", drift::verdict(found))),
        What::Change(change) => {
            let (symbol, _, fate) = plan::words(change);
            match change.action {
                Action::Update if matches!(change.health, Health::Failing(_)) => remarks.push("to repair it".into()),
                Action::Update if item.edits.is_empty() => remarks.push("runs again".into()),
                Action::Replace { .. } => {
                    let forcing = change.replace_paths.iter().map(|path| kprov_lang::display_path(path));
                    let forcing = forcing.map(|path| path.trim_start_matches('.').to_owned()).join(", ");
                    remarks = Vec::from_iter((!forcing.is_empty()).then(|| format!("replaced for its {forcing}")));
                    remarks.extend(change.reasons.iter().cloned().chain(change.tentative.then(|| fate.into())));
                }
                Action::Forget | Action::Verify => remarks.push(fate.into()),
                _ => {}
            }
            remarks.extend(change.moved_from.iter().map(|_| "moved in the state".into()));
            remarks.extend(change.imported.iter().map(|id| format!("imported from {id:?}")));
            (if symbol.is_empty() { "=" } else { symbol }, String::new())
        }
    };
    let remarks = if remarks.is_empty() { verdict } else { format!("{verdict} ({})", one_line(&remarks.join("; "))) };
    let details = telling.into_iter().flat_map(brief::lines).collect();
    Block { kind: one_line(&item.label.kind), symbol, remarks, name: one_line(&item.label.name), details }
}
