//! A cluster's plan stays linear in its size. `scripts/benchmark` measures the time.

use crate::support::*;

#[test]
fn edges_grow_linearly_from_a_hundred_nodes_to_a_thousand() {
    let project = Project::copy_of("tests/workloads/metal");
    let edges = |nodes: usize| {
        let graph = project.run(&["graph", "-var", &format!("nodes={nodes}")]).ok().stdout;
        graph.lines().filter(|line| line.contains(" -> ")).count()
    };
    let (hundred, more, thousand) = (edges(100), edges(110), edges(1000));
    assert!(more > hundred);
    assert_eq!(thousand - hundred, (more - hundred) * 90, "each node must add as many edges as any other");
}
