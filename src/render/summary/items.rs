//! Changes to a cluster's objects. One that repeats is shown once, under the names of its nodes.

use kprov_cluster::summary::{Item, Nodes, What};

use super::brief::{self, capped, wrapped};
use crate::prelude::*;
use crate::render::{diff, drift, plan};

/// An object that changes in more ways than this, from node to node, is shown without its values.
const MOST_VARIANTS: usize = 3;
const MOST_LINES: usize = 120;

/// What is said of one object: a line, and the values beneath it. With no values, the step is only repeated.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    is_repeat: bool,
    head: String,
    details: Vec<String>,
}

pub fn lines(items: &[Item], nodes: &Nodes) -> Vec<String> {
    // By the head with placeholders, and then by the details with them.
    let mut alike = BTreeMap::<_, BTreeMap<_, (Block, BTreeSet<usize>)>>::new();
    let mut by_nodes = BTreeMap::<_, Vec<Block>>::new();
    for item in items {
        let own = block(item);
        let Some(node) = item.node else {
            by_nodes.entry(BTreeSet::new()).or_default().push(own);
            continue;
        };
        let details = own.details.iter().map(|line| nodes.general(node, line)).collect_vec();
        let variants = alike.entry((own.is_repeat, nodes.general(node, &own.head))).or_default();
        variants.entry(details).or_insert((own, BTreeSet::new())).1.insert(node);
    }
    for ((is_repeat, head), variants) in alike {
        if variants.len() > MOST_VARIANTS {
            let details = vec![style("  (with values that differ from node to node)").dim().to_string()];
            let members = variants.into_values().flat_map(|(_, members)| members).collect();
            by_nodes.entry(members).or_default().push(Block { is_repeat, head, details });
            continue;
        }
        for (details, (first, members)) in variants {
            let block = if members.len() == 1 { first } else { Block { is_repeat, head: head.clone(), details } };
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
        blocks.sort_by_cached_key(|block| {
            (block.is_repeat, console::strip_ansi_codes(&block.head).split_once(' ').map(|(_, rest)| rest.to_owned()))
        });
        let (repeats, blocks): (Vec<_>, Vec<_>) = blocks.into_iter().partition(|block| block.is_repeat);
        let repeats =
            wrapped(&format!("{} runs again: ", diff::symbol("~")), repeats.into_iter().map(|block| block.head));
        let own = blocks.into_iter().flat_map(|block| {
            [block.head].into_iter().chain(block.details.into_iter().map(|line| format!("    {line}")))
        });
        lines.extend(
            capped(own.chain(repeats).collect(), MOST_LINES, "line").into_iter().map(|line| format!("  {line}")),
        );
    }
    capped(lines, 4 * MOST_LINES, "line")
}

fn block(item: &Item) -> Block {
    let (telling, others): (Vec<_>, Vec<_>) = item.edits.iter().partition(|edit| brief::is_telling(edit));
    let named = others.into_iter().map(brief::path).filter(|path| !path.is_empty()).join(", ");
    let mut remarks = Vec::from_iter((!named.is_empty()).then(|| format!("new {named}")));
    let label = one_line(&item.label);
    let head = match item.what {
        What::Drift(found) => format!("{} {label} {}", diff::symbol("!"), drift::verdict(found)),
        What::Change(change) => {
            let (symbol, _, fate) = plan::words(change);
            let origins = change.moved_from.iter().map(|_| "moved in the state".into());
            remarks.extend(origins.chain(change.imported.iter().map(|id| format!("imported from {id:?}"))));
            match change.action {
                Action::Update if matches!(change.health, Health::Failing(_)) => remarks.push("to repair it".into()),
                Action::Update if item.edits.is_empty() && remarks.is_empty() => {
                    return Block { is_repeat: true, head: label, details: Vec::new() };
                }
                Action::Replace { .. } => {
                    let forcing = change.replace_paths.iter().map(|path| kprov_lang::display_path(path));
                    let forcing = forcing.map(|path| path.trim_start_matches('.').to_owned()).join(", ");
                    remarks = Vec::from_iter((!forcing.is_empty()).then(|| format!("replaced for its {forcing}")));
                    remarks.extend(change.reasons.iter().cloned().chain(change.tentative.then(|| fate.into())));
                }
                Action::Forget | Action::Verify => remarks.push(fate.into()),
                _ => {}
            }
            format!("{} {label}", diff::symbol(if symbol.is_empty() { "=" } else { symbol }))
        }
    };
    let remarks = if remarks.is_empty() { String::new() } else { format!(" ({})", one_line(&remarks.join("; "))) };
    Block { is_repeat: false, head: head + &remarks, details: telling.into_iter().flat_map(brief::lines).collect() }
}
