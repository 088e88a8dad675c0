//! Puts a plan's changes in order. Each submodule adds one family of edges to one graph.

mod builder;
mod constraints;
mod deletion;
mod dependencies;
mod disruptions;
mod facts;
mod rollout;

use petgraph::Direction;

use crate::Graph;
use crate::common::*;
use crate::graph::Duty;
use crate::instance::Instance;
use crate::refresh::Priors;
use builder::Builder;
pub(crate) use facts::{Facts, Watchers};

pub(crate) struct Order {
    pub graph: Graph,
    pub waves: Vec<Wave>,
    pub duties: HashMap<NodeIndex, Duty>,
    /// The shared sets that the new dependencies use.
    pub barriers: Barriers,
}

pub(crate) fn order(
    changes: &mut [Change],
    instances: &mut [Instance],
    facts: &Facts,
    precedences: &[Precedence],
    priors: &Priors,
    stored_barriers: &Barriers,
) -> Result<Order, Diagnostic> {
    let mut builder = Builder::new(changes);
    let barriers = dependencies::link(&mut builder, changes, instances, facts);
    for (change, instance) in changes.iter_mut().zip(&*instances) {
        if let Action::Replace { create_first } = &mut change.action {
            *create_first = instance.create_first;
        }
    }
    deletion::decide_removals(changes, instances, facts, priors);
    disruptions::settle(changes, instances);
    deletion::link(&mut builder, changes, instances, facts, priors, stored_barriers);
    constraints::precedences(&mut builder, precedences);
    constraints::endings(&mut builder, changes);
    let (waves, mut duties) = rollout::link(&mut builder, changes, instances, precedences);
    let decisions = constraints::decisions(&mut builder, changes, instances);
    let graph = builder.finish(changes)?;
    for (at, node) in decisions {
        let can_wait = graph.edges_directed(node, Direction::Incoming).all(|edge| edge.weight().orders);
        let is_open = |decider: &usize| changes[*decider].tentative || !changes[*decider].removes();
        changes[at].tentative = can_wait && instances[at].deciders.iter().all(is_open);
        duties.extend(changes[at].tentative.then_some((node, Duty::Decide(at))));
    }
    Ok(Order { graph, waves, duties, barriers })
}
