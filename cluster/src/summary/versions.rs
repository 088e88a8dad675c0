//! The versions of a cluster's programs, before and after a plan.

use kprov_kubernetes::binaries::{ReleaseBinary, ReleaseStep};

use super::node::{Fate, Node, Traits, cell};
use super::nodes::Nodes;
use crate::prelude::*;

/// Those that have a version of their own, where kprov delivers them.
const RUNTIME: [&str; 3] = ["containerd", "runc", "cni-plugins"];

pub struct Program {
    pub name: String,
    /// Before the plan, and after it. Nodes may differ.
    pub versions: [BTreeSet<String>; 2],
}

pub fn of(changes: &[&Change], nodes: &Nodes) -> Vec<Program> {
    let on_nodes = |name: &str, nodes: &[&Node], version: fn(&Traits) -> &String| {
        let at = |time: usize| nodes.iter().map(|node| version(&node.traits[time]).clone()).collect();
        Program { name: name.into(), versions: [at(0), at(1)] }
    };
    let delivered = |name: &'static str| {
        let binaries = changes.iter().filter_map(|change| change.of::<ReleaseBinary>()?.after());
        let binaries = binaries.filter(|binary| binary.text(ReleaseBinary::NAME) == Some(name));
        let after: BTreeSet<_> = binaries.map(|binary| cell(binary.value(ReleaseBinary::VERSION))).collect();
        let steps = changes.iter().filter_map(|change| change.of::<ReleaseStep>()?.after());
        let steps = steps.filter(|step| step.text(ReleaseStep::NAME) == Some(name) && !after.is_empty());
        Program {
            name: name.into(),
            versions: [steps.map(|step| cell(step.value(ReleaseStep::CURRENT))).collect(), after],
        }
    };
    // A pool is named if it differs from the control plane, before the plan or after it.
    let all = nodes.iter().collect_vec();
    let of_controllers = |time: usize| {
        let controllers = all.iter().map(|node| &node.traits[time]).filter(|it| it.roles.contains("controller"));
        controllers.map(|traits| &traits.kubernetes).collect::<HashSet<_>>()
    };
    let control_plane = [of_controllers(0), of_controllers(1)];
    let differs = |node: &&&Node| {
        node.traits
            .iter()
            .zip(&control_plane)
            .any(|(it, theirs)| !it.kubernetes.is_empty() && !theirs.contains(&it.kubernetes))
    };
    let pool = |node: &Node| node.traits[usize::from(node.fate != Fate::Removed)].pool.clone();
    let apart: HashSet<_> = all.iter().filter(differs).map(|node| pool(node)).collect();
    let mut by_pool: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in &all {
        by_pool
            .entry(Some(pool(node)).filter(|pool| apart.contains(pool)).unwrap_or_default())
            .or_default()
            .push(*node);
    }
    let kubernetes = by_pool.iter().map(|(pool, nodes)| {
        let name = if pool.is_empty() { "Kubernetes".into() } else { format!("pool {pool}") };
        on_nodes(&name, nodes, |traits| &traits.kubernetes)
    });
    let etcd = on_nodes("etcd", &all, |traits| &traits.etcd);
    let mut programs: Vec<_> = kubernetes.chain([etcd]).chain(RUNTIME.map(delivered)).collect();
    programs.iter_mut().flat_map(|program| &mut program.versions).for_each(|all| all.retain(|one| !one.is_empty()));
    programs.retain(|program| program.versions.iter().any(|all| !all.is_empty()));
    programs
}
