//! Which step another one is waiting for.

use kprov_planner::Graph;

/// The plan's edges. Those that have been waited out are dropped, so that none is looked at twice.
#[derive(Default)]
pub struct Order {
    /// For each vertex of the graph, those that come straight before it.
    before: Vec<Vec<usize>>,
}

impl Order {
    pub fn new(graph: &Graph) -> Order {
        let mut before = vec![Vec::new(); graph.node_count()];
        for edge in graph.raw_edges().iter().filter(|edge| edge.weight.orders) {
            before[edge.target().index()].push(edge.source().index());
        }
        Order { before }
    }

    /// A rank for each vertex that is higher than those of all that come before it.
    pub fn depths(&self) -> Vec<usize> {
        let (mut depths, mut next) = (vec![0; self.before.len()], vec![0; self.before.len()]);
        for start in 0..self.before.len() {
            let mut path = vec![start];
            while let Some(&vertex) = path.last() {
                if let Some(&earlier) = self.before[vertex].get(next[vertex]) {
                    next[vertex] += 1;
                    path.extend((depths[earlier] == 0).then_some(earlier));
                } else {
                    depths[vertex] = 1 + self.before[vertex].iter().map(|it| depths[*it]).max().unwrap_or(0);
                    path.pop();
                }
            }
        }
        depths
    }

    /// The nearest vertex before `start` that still `holds` others up. One that has stopped doing so never starts again.
    pub fn obstacle(&mut self, start: usize, holds: impl Fn(usize) -> bool) -> Option<usize> {
        let mut path = vec![start];
        while let Some(&vertex) = path.last() {
            match self.before[vertex].last() {
                Some(&earlier) if holds(earlier) => return Some(earlier),
                Some(&earlier) => path.push(earlier),
                None => {
                    path.pop();
                    self.before[*path.last()?].pop();
                }
            }
        }
        None
    }
}
