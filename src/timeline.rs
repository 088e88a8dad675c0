//! When each step of the last apply ran, and which chain of them decided how long it took.

use kprov_planner::Node;
use kprov_planner::why::{change_of, critical_path};
use serde::Deserialize;

use crate::prelude::*;
use crate::render::graph::{step_name, unit_name};
use crate::render::verbs;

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
    pub fn save(&self, plan: &Plan) -> Result<()> {
        let Some(zero) = self.0.values().map(|timing| timing.start).min() else { return Ok(()) };
        let (mut spans, mut span_at) = (Vec::new(), HashMap::new());
        for at in plan.graph.node_indices() {
            let Some(change) = change_of(plan, at) else { continue };
            let key = (change.object.clone(), matches!(plan.graph[at], Node::Delete(_)));
            let Some(timing) = self.0.get(&key) else { continue };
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
        let ends = span_at.iter().map(|(at, span)| (*at, spans[*span].end)).collect();
        let path = critical_path(&plan.graph, &ends).into_iter();
        let critical_path = path.map(|(at, reason)| (span_at[&at], one_line(reason))).collect();
        workdir::write(FILE, &Timeline { finished: jiff::Timestamp::now(), spans, critical_path })
    }
}

pub fn last() -> Result<Option<Timeline>> {
    workdir::read(FILE)
}
