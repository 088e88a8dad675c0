//! A plan's graph, ready to be drawn.

pub mod dot;
pub mod html;
pub mod mermaid;

use kprov_planner::why::change_of;
use kprov_planner::{EdgeKind, Node, NodeIndex};

use super::plan::words;
use crate::prelude::*;

/// The fill of each action. `barrier` stands for a set of steps.
const COLORS: [(&str, &str); 9] = [
    ("create", "#b7e4c7"),
    ("update", "#ffe69c"),
    ("replace", "#e0c3fc"),
    ("delete", "#f8b4b4"),
    ("forget", "#e6ccb2"),
    ("read", "#b6dcfe"),
    ("verify", "#a8e6e2"),
    ("noop", "#eceff1"),
    ("barrier", "#ffffff"),
];

#[derive(Serialize)]
pub struct Drawing {
    steps: Vec<Step>,
    links: Vec<Link>,
}

#[derive(Serialize)]
struct Step {
    name: String,
    action: &'static str,
    /// The node that it belongs to; empty for a step of the whole cluster.
    unit: String,
    disruption: Option<String>,
}

/// From the step that comes first to the one that waits.
#[derive(Serialize)]
struct Link {
    from: usize,
    to: usize,
    kind: &'static str,
    reason: String,
    orders: bool,
}

impl Drawing {
    pub fn of(plan: &Plan) -> Drawing {
        let step = |at| {
            let change = change_of(plan, at);
            let acts = change.filter(|change| change.action != Action::NoOp);
            Step {
                name: step_name(plan, at),
                action: acts.map_or(if change.is_some() { "noop" } else { "barrier" }, |change| words(change).1),
                unit: change.map(|change| unit_name(plan, change)).unwrap_or_default(),
                disruption: acts.and_then(|change| change.effects.disruption()).as_deref().map(one_line),
            }
        };
        let links = plan.graph.raw_edges().iter().map(|edge| Link {
            from: edge.source().index(),
            to: edge.target().index(),
            kind: kind_name(edge.weight.kind),
            reason: one_line(&edge.weight.reason),
            orders: edge.weight.orders,
        });
        Drawing { steps: plan.graph.node_indices().map(step).collect(), links: links.collect() }
    }

    /// A `line` for each numbered step. Those of a unit stand between what `open` gives for it and `close`.
    fn by_unit(&self, open: fn(usize, &str) -> String, line: fn(usize, &Step) -> String, close: &str) -> String {
        let mut units = BTreeMap::<&str, String>::new();
        for (i, step) in self.steps.iter().enumerate() {
            let indent = if step.unit.is_empty() { "  " } else { "    " };
            units.entry(&step.unit).or_default().extend([indent, &line(i, step)]);
        }
        let enclosed = |(number, (unit, lines)): (_, (&str, String))| {
            if unit.is_empty() { lines } else { open(number, unit) + &lines + close }
        };
        units.into_iter().enumerate().map(enclosed).collect()
    }
}

pub fn step_name(plan: &Plan, at: NodeIndex) -> String {
    match &plan.graph[at] {
        Node::Put(index) => plan.changes[*index].object.to_string(),
        Node::Delete(index) => format!("{} (destroy)", plan.changes[*index].object),
        Node::Barrier(name) => one_line(name),
    }
}

pub fn unit_name(plan: &Plan, change: &Change) -> String {
    plan.shown_unit(change).map(|unit| one_line(&format!("{}/{}", unit.cluster, unit.name))).unwrap_or_default()
}

pub fn kind_name(kind: EdgeKind) -> &'static str {
    match kind {
        EdgeKind::Data => "data",
        EdgeKind::Declared => "declared",
        EdgeKind::Semantic => "semantic",
        EdgeKind::Rollout => "rollout",
        EdgeKind::Lifecycle => "lifecycle",
    }
}
