//! Collects steps and edges, and gives up the weakest edges where they would form a cycle.

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::EdgeIndex;
use std::collections::VecDeque;

use crate::common::*;
use crate::{Edge, EdgeKind, Graph, Node};

/// How much an edge matters. Those that come later here give way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// A cycle of these fails the plan.
    Firm,
    /// From state, where interrupted runs can leave dependencies that contradict each other.
    Stored,
    /// A harmless step waits for its unit's turn, unless an earlier turn needs it.
    Turn,
    /// It keeps things working during a change, where the other edges allow.
    Soft,
    /// A stored dependency between rollout units, whose turns matter more.
    Across,
    /// Good to have.
    Weak,
    /// The decision on a tentative replacement waits for a value. Without it, the object is replaced.
    Decision,
    /// A deletion that may not happen holds up something that is outside its unit.
    Tentative,
    /// It never orders.
    Explains,
}

pub(super) struct Builder {
    graph: Graph,
    strengths: Vec<Strength>,
    /// Each change's steps.
    pub puts: Vec<Option<NodeIndex>>,
    pub deletes: Vec<Option<NodeIndex>>,
}

impl Builder {
    pub fn new(changes: &[Change]) -> Builder {
        let mut graph = Graph::with_capacity(changes.len(), changes.len());
        let steps = changes.iter().enumerate().map(|(at, change)| {
            let put = change.after.is_some().then(|| graph.add_node(Node::Put(at)));
            (put, change.removes().then(|| graph.add_node(Node::Delete(at))))
        });
        let (puts, deletes) = steps.unzip();
        Builder { graph, strengths: Vec::new(), puts, deletes }
    }

    pub fn barrier(&mut self, label: impl Into<Str>) -> NodeIndex {
        self.graph.add_node(Node::Barrier(label.into()))
    }

    pub fn edge(&mut self, first: NodeIndex, then: NodeIndex, kind: EdgeKind, reason: &Str, strength: Strength) {
        if first != then {
            let orders = strength != Strength::Explains;
            self.graph.add_edge(first, then, Edge { kind, reason: reason.clone(), orders });
            self.strengths.push(strength);
        }
    }

    pub fn finish(mut self, changes: &[Change]) -> Result<Graph, Diagnostic> {
        use Strength::{Across, Decision, Firm, Soft, Stored, Tentative, Turn, Weak};
        for weakest in [Tentative, Decision, Weak, Across, Soft, Turn, Stored, Firm] {
            if weakest != Firm && !self.strengths.contains(&weakest) {
                continue;
            }
            let cyclic = self.cyclic_edges();
            match cyclic.first() {
                None => break,
                Some(edge) if weakest == Firm => return Err(self.explain_cycle(*edge, changes)),
                Some(_) => {}
            }
            for edge in cyclic.into_iter().filter(|edge| self.strengths[edge.index()] == weakest) {
                self.graph[edge].orders = false;
            }
        }
        Ok(self.graph)
    }

    fn cyclic_edges(&self) -> Vec<EdgeIndex> {
        let ordering = EdgeFiltered::from_fn(&self.graph, |edge| edge.weight().orders);
        if toposort(&ordering, None).is_ok() {
            return Vec::new();
        }
        let mut component = vec![0; self.graph.node_count()];
        for (number, nodes) in kosaraju_scc(&ordering).into_iter().enumerate() {
            nodes.into_iter().for_each(|node| component[node.index()] = number);
        }
        let edges = self.graph.edge_references().filter(|edge| edge.weight().orders);
        let inner = edges.filter(|edge| component[edge.source().index()] == component[edge.target().index()]);
        inner.map(|edge| edge.id()).collect()
    }

    fn explain_cycle(&self, edge: EdgeIndex, changes: &[Change]) -> Diagnostic {
        let (end, start) = self.graph.edge_endpoints(edge).expect("the edge is in the graph");
        let (mut reached, mut open) = (HashMap::from([(start, edge)]), VecDeque::from([start]));
        while let Some(node) = open.pop_front().filter(|_| !reached.contains_key(&end)) {
            for next in self.graph.edges(node).filter(|next| next.weight().orders) {
                reached.entry(next.target()).or_insert_with(|| {
                    open.push_back(next.target());
                    next.id()
                });
            }
        }
        let (mut lines, mut place, mut node) = (String::new(), None, end);
        let (mut shared, mut rolls) = (None, false);
        loop {
            let into = reached[&node];
            rolls |= self.graph[into].kind == EdgeKind::Rollout;
            if let Node::Delete(at) = self.graph[node] {
                shared = shared.or(Some(&changes[at]).filter(|change| change.unit.is_none() && change.puts()));
            }
            let step = match &self.graph[node] {
                Node::Put(at) => {
                    place = place.or(changes[*at].user_span.as_ref());
                    changes[*at].object.to_string()
                }
                Node::Delete(at) => format!("the deletion of {}", changes[*at].object),
                Node::Barrier(label) => label.to_string(),
            };
            lines += &format!("\n  {step} ({})", self.graph[into].reason);
            node = self.graph.edge_endpoints(into).expect("the edge is in the graph").0;
            if node == end {
                break;
            }
        }
        if let Some(shared) = shared.filter(|_| rolls) {
            let error = Diagnostic::error("it cannot be replaced one node at a time, since several nodes stand on it");
            return shared
                .blame(error.help("undo the change that replaces it, or make a new cluster and move the workloads"));
        }
        let error = Diagnostic::error(format!("these steps wait for one another in a cycle, each for the next:{lines}"))
            .help("remove one of the dependencies, or make the change in two applies; in a rollout, no node may read a value from a later node's resources");
        place.into_iter().fold(error, Diagnostic::at)
    }
}
