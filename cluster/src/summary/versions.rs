//! The versions of a cluster's programs, before and after a plan.

use kprov_kubernetes::binaries::{ReleaseBinary, ReleaseStep};

use super::node::{Traits, cell};
use super::nodes::Nodes;
use crate::prelude::*;

/// Those that have a version of their own, where kprov delivers them.
const RUNTIME: [&str; 3] = ["containerd", "runc", "cni-plugins"];

pub struct Program {
    pub name: &'static str,
    /// Before the plan, and after it. Nodes may differ.
    pub versions: [BTreeSet<String>; 2],
}

pub fn of(changes: &[&Change], nodes: &Nodes) -> Vec<Program> {
    let on_nodes = |name, version: fn(&Traits) -> &String| {
        let at = |time: usize| nodes.iter().map(|node| version(&node.traits[time]).clone()).collect();
        Program { name, versions: [at(0), at(1)] }
    };
    let delivered = |name: &'static str| {
        let binaries = changes.iter().filter_map(|change| change.of::<ReleaseBinary>()?.after());
        let binaries = binaries.filter(|binary| binary.text(ReleaseBinary::NAME) == Some(name));
        let after: BTreeSet<_> = binaries.map(|binary| cell(binary.value(ReleaseBinary::VERSION))).collect();
        let steps = changes.iter().filter_map(|change| change.of::<ReleaseStep>()?.after());
        let steps = steps.filter(|step| step.text(ReleaseStep::NAME) == Some(name) && !after.is_empty());
        Program { name, versions: [steps.map(|step| cell(step.value(ReleaseStep::CURRENT))).collect(), after] }
    };
    let own = [on_nodes("Kubernetes", |traits| &traits.kubernetes), on_nodes("etcd", |traits| &traits.etcd)];
    let mut programs: Vec<_> = own.into_iter().chain(RUNTIME.map(delivered)).collect();
    programs.iter_mut().flat_map(|program| &mut program.versions).for_each(|all| all.retain(|one| !one.is_empty()));
    programs.retain(|program| program.versions.iter().any(|all| !all.is_empty()));
    programs
}
