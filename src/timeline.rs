//! When each step of the last apply ran, and which chain of them decided how long it took.

use std::collections::HashMap;
use std::time::Instant;

use kprov_planner::{Event, Node, ObjectKey, Operation, Plan};
use petgraph::Direction::Incoming;
use petgraph::algo::toposort;
use petgraph::graph::NodeIndex;
use petgraph::visit::{EdgeFiltered, EdgeRef};
use serde::{Deserialize, Serialize};

use crate::progress::verbs;
use crate::render::graph::{change_of, step_name, unit_name};
use crate::terminal::one_line;
use crate::workdir;

const FILE: &str = "timeline.json";

/// Times of steps, by their object and whether they remove it.
#[derive(Default)]
pub struct Recorder(HashMap<(ObjectKey, bool), Timing>);

struct Timing {
    operation: Operation,
    start: Instant,
    end: Instant,
    failed: bool,
}

/// It holds names and times, never a value.
#[derive(Serialize, Deserialize)]
pub struct Timeline {
    finished: jiff::Timestamp,
    spans: Vec<Span>,
    /// Indexes into `spans`, first to last, each with why it waited for the one before.
    critical_path: Vec<(usize, String)>,
}

#[derive(Serialize, Deserialize)]
struct Span {
    name: String,
    unit: String,
    action: String,
    /// Seconds since the first step started.
    start: f64,
    end: f64,
    failed: bool,
}

impl Recorder {
    pub fn record(&mut self, event: &Event) {
        let (Event::Started { object, operation }
        | Event::Finished { object, operation, .. }
        | Event::Failed { object, operation, .. }) = event
        else {
            return;
        };
        let key = (object.clone(), matches!(operation, Operation::Delete | Operation::Forget));
        let now = Instant::now();
        let timing = self.0.entry(key).or_insert(Timing { operation: *operation, start: now, end: now, failed: false });
        (timing.end, timing.failed) = (now, matches!(event, Event::Failed { .. }));
    }

    /// Keeps the timeline for `kprov graph`, unless no step ran.
    pub fn save(&self, plan: &Plan) -> anyhow::Result<()> {
        let Some(zero) = self.0.values().map(|timing| timing.start).min() else { return Ok(()) };
        let (mut spans, mut span_at) = (Vec::new(), HashMap::new());
        for at in plan.graph.node_indices() {
            let Some(change) = change_of(plan, at) else { continue };
            let Some(timing) = self.0.get(&(change.object.clone(), matches!(plan.graph[at], Node::Delete(_)))) else {
                continue;
            };
            span_at.insert(at, spans.len());
            spans.push(Span {
                name: step_name(plan, at),
                unit: unit_name(plan, change),
                action: verbs(timing.operation).2.into(),
                start: (timing.start - zero).as_secs_f64(),
                end: (timing.end - zero).as_secs_f64(),
                failed: timing.failed,
            });
        }
        let critical_path = critical_path(plan, &spans, &span_at);
        workdir::write(FILE, &Timeline { finished: jiff::Timestamp::now(), spans, critical_path })
    }
}

impl Timeline {
    pub fn last() -> anyhow::Result<Option<Timeline>> {
        workdir::read(FILE)
    }
}

/// From the step that ended last, back through whichever step each one waited for longest.
fn critical_path(plan: &Plan, spans: &[Span], span_at: &HashMap<NodeIndex, usize>) -> Vec<(usize, String)> {
    let graph = &plan.graph;
    let ordering = EdgeFiltered::from_fn(graph, |edge| edge.weight().orders);
    // When each node was done. One that didn't run was done when the last that it waited for was.
    let mut done = vec![f64::NEG_INFINITY; graph.node_count()];
    let latest = |done: &[f64], at| {
        let waits = graph.edges_directed(at, Incoming).filter(|edge| edge.weight().orders);
        waits.max_by(|a, b| done[a.source().index()].total_cmp(&done[b.source().index()]))
    };
    for at in toposort(&ordering, None).unwrap_or_default() {
        let inherited = || latest(&done, at).map_or(f64::NEG_INFINITY, |edge| done[edge.source().index()]);
        done[at.index()] = span_at.get(&at).map_or_else(inherited, |span| spans[*span].end);
    }

    let mut path = Vec::new();
    let mut next = span_at.keys().copied().max_by(|a, b| done[a.index()].total_cmp(&done[b.index()]));
    while let Some(at) = next {
        let edge = latest(&done, at).filter(|edge| done[edge.source().index()].is_finite());
        let reason = || edge.map(|edge| one_line(&edge.weight().reason)).unwrap_or_default();
        path.extend(span_at.get(&at).map(|span| (*span, reason())));
        next = edge.map(|edge| edge.source());
    }
    path.reverse();
    path
}
