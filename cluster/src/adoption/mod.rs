//! `kprov adopt`: reads a running kubeadm cluster, and describes it as a configuration and a state. It writes to no host.

mod access;
mod api;
mod census;
mod configuration;
mod endpoint;
mod files;
mod flags;
mod found;
mod hcl;
mod keys;
mod kubelet_flags;
mod kubelets;
mod machine;
mod marks;
mod members;
mod names;
mod node;
mod notes;
mod program;
mod ranges;
mod seed;
mod static_pods;
mod versions;

pub use access::{Access, Key, Login};
pub use configuration::SECRETS;

use crate::diagnosis::{self, Subject};
use crate::prelude::*;

pub struct Adoption {
    /// `main.tf` and the files that it reads, by their paths.
    pub files: BTreeMap<String, String>,
    pub state: State,
    /// What the cluster is, in one line.
    pub description: String,
    /// What is not carried over as it was.
    pub notes: Vec<String>,
    /// The fingerprints of the host keys that `known_hosts` does not have, by the server's address.
    pub unverified: BTreeMap<String, String>,
}

/// `engine` needs no configuration.
pub async fn adopt(engine: Engine, access: &Access, name: &str) -> Result<Adoption> {
    let found = found::read(access).await?;
    let state = seed::state(&found, name)?;

    let diagnosis = diagnosis::diagnose(&Subject::new(engine, state.clone())?).await?;
    if let Some(finding) = diagnosis.findings.first() {
        let evidence = finding.evidence.iter().take(3).flat_map(|line| ["\n  ", line]).collect::<String>();
        bail!(machine::refusal(
            format!("the cluster is not healthy: {}{evidence}", finding.cause),
            machine::MEND_FIRST
        ));
    }

    let count = |has: fn(&node::Node) -> bool| found.nodes.iter().filter(|node| has(node)).count();
    let description = format!(
        "Kubernetes {} at {}:{}, with etcd {}. Hosts: {}; controllers: {}; etcd members: {}.",
        found.versions.kubernetes,
        found.endpoint.host,
        found.endpoint.port,
        found.versions.etcd,
        found.nodes.len(),
        count(node::Node::is_controller),
        count(|node| node.member.is_some()),
    );
    Ok(Adoption {
        files: configuration::write(&found, access, name)?,
        unverified: found.nodes.iter().flat_map(|node| node.machine.contact.unverified.clone()).collect(),
        notes: found.notes.iter().cloned().chain(notes::of(&found)).unique().collect(),
        state,
        description,
    })
}
