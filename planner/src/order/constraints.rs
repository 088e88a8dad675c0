//! Orders that no dependency gives: decisions before deletions, what providers ask for, and the end of a passing fact.

use super::builder::{Builder, Strength};
use crate::EdgeKind;
use crate::common::*;
use crate::instance::{Instance, Removal};

/// Gives the node at which apply decides each tentative replacement.
pub fn decisions(builder: &mut Builder, changes: &[Change], instances: &[Instance]) -> BTreeMap<usize, NodeIndex> {
    let [awaits, decided]: [Str; 2] =
        ["waits for a value that decides it", "waits until the replacement is known to be needed"].map(Str::from);
    let mut nodes = BTreeMap::new();
    for (at, instance) in instances.iter().enumerate().filter(|(at, _)| changes[*at].tentative) {
        let node = builder.barrier(format!("the decision whether to replace {}", changes[at].object));
        for decider in &instance.deciders {
            match (nodes.get(decider), builder.puts[*decider]) {
                (Some(decision), _) => builder.edge(*decision, node, EdgeKind::Data, &awaits, Strength::Firm),
                (None, Some(put)) => builder.edge(put, node, EdgeKind::Data, &awaits, Strength::Decision),
                (None, None) => {}
            }
        }
        for step in [builder.puts[at], builder.deletes[at]].into_iter().flatten() {
            builder.edge(node, step, EdgeKind::Data, &decided, Strength::Firm);
        }
        nodes.insert(at, node);
    }
    for (at, instance) in instances.iter().enumerate() {
        if let Removal::With(container) = instance.removal
            && let Some((decision, delete)) = nodes.get(&container).zip(builder.deletes[at])
        {
            builder.edge(*decision, delete, EdgeKind::Data, &decided, Strength::Firm);
        }
    }
    nodes
}

pub fn precedences(builder: &mut Builder, precedences: &[Precedence]) {
    for Precedence { first, then, reason } in precedences {
        let barrier = builder.barrier(format!("the {} steps that others wait for", first.len()));
        let includes = "includes it".into();
        for step in first.iter().filter_map(|at| builder.puts[*at].or(builder.deletes[*at])).collect::<Vec<_>>() {
            builder.edge(step, barrier, EdgeKind::Semantic, &includes, Strength::Firm);
        }
        for step in then.iter().filter_map(|at| builder.puts[*at]).collect::<Vec<_>>() {
            builder.edge(barrier, step, EdgeKind::Semantic, reason, Strength::Firm);
        }
    }
}

/// A step that ends a fact follows every step that needs it. Where this plan doesn't bring the fact
/// about, an earlier run may have, so the order is still kept if it can be.
pub fn endings(builder: &mut Builder, changes: &[Change]) {
    let acting = || changes.iter().enumerate().filter(|(_, change)| change.puts());
    let mut enders: HashMap<&Fact, (Vec<usize>, Strength)> = HashMap::new();
    for (at, change) in acting().filter(|(_, change)| change.before.is_some() && !change.removes()) {
        for fact in &change.effects.ends {
            enders.entry(fact).or_insert((Vec::new(), Strength::Soft)).0.push(at);
        }
    }
    for provision in acting().flat_map(|(_, change)| &change.effects.provides).filter(|provision| provision.triggers) {
        enders.entry(&provision.fact).and_modify(|(_, strength)| *strength = Strength::Firm);
    }
    for (at, change) in acting() {
        for need in &change.effects.needs {
            let (Some((enders, strength)), Some(needer)) = (enders.get(&need.fact), builder.puts[at]) else { continue };
            let reason = format!("ends {}, which that needs", need.fact).into();
            for ender in enders.iter().filter_map(|ender| builder.puts[*ender]).collect_vec() {
                builder.edge(needer, ender, EdgeKind::Semantic, &reason, *strength);
            }
        }
    }
}
