//! The plan's steps and the edges between them.

use petgraph::graph::DiGraph;

use crate::common::*;

/// An edge runs from the step that comes first to the one that waits for it.
pub type Graph = DiGraph<Node, Edge>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// Creates, updates, reads or keeps the change with this index.
    Put(usize),
    /// Deletes or forgets the old object of the change with this index.
    Delete(usize),
    /// Stands for a set of steps, so that N steps wait for M others with N + M edges.
    Barrier(Str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    Data,
    Declared,
    Semantic,
    Rollout,
    /// The order of deletions and replacements.
    Lifecycle,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub kind: EdgeKind,
    /// Completes a sentence about the later step: "needs file /etc/etcd/peer.crt on cp1".
    pub reason: Str,
    /// Whether apply waits for it. An edge that doesn't only explains: its need is already met.
    pub orders: bool,
}

/// What apply does at a barrier that is more than a meeting point. Each names a change by its index.
pub(crate) enum Duty {
    /// Opens a unit's turn, whose first disruptive change is this.
    Open(Arc<Unit>, usize),
    /// Has the change's object prepare its unit for downtime.
    Prepare(usize),
    /// Decides a tentative replacement.
    Decide(usize),
}
