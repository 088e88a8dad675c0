//! A host of the cluster, with what runs on it.

use kprov_kubernetes::etcd::Id;
use kprov_kubernetes::version::Version;
use serde_json::Value as Json;

use super::machine::{CONTROL_PLANE, Machine};
use super::program::{Program, text};
use crate::prelude::*;

pub struct Member {
    pub id: Id,
    pub cluster_id: Id,
    pub version: Version,
    /// The name or address in its peer URL.
    pub host: String,
    pub program: Program,
}

pub struct Node {
    /// Its key in `nodes`.
    pub key: String,
    pub address: String,
    pub machine: Machine,
    /// Its Node object, unless it only runs etcd.
    pub object: Option<Json>,
    pub member: Option<Member>,
    /// In the order of [`CONTROL_PLANE`], if it is a controller.
    pub control_plane: Vec<Program>,
}

impl Node {
    pub fn name(&self) -> Option<&str> {
        self.object.as_ref().map(|object| text(&object["metadata"]["name"]))
    }

    /// The DNS name that etcd knows it by.
    pub fn fqdn(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.host).filter(|host| *host != self.address)
    }

    pub fn is_controller(&self) -> bool {
        !self.control_plane.is_empty()
    }

    pub fn program(&self, name: &str) -> Option<&Program> {
        match CONTROL_PLANE.iter().position(|known| *known == name) {
            Some(at) => self.control_plane.get(at),
            None => self.member.as_ref().map(|member| &member.program).filter(|_| name == "etcd"),
        }
    }

    pub fn kubelet_version(&self) -> Option<Version> {
        Version::parse(text(&self.object.as_ref()?["status"]["nodeInfo"]["kubeletVersion"]))
    }
}

/// The nodes that run a program, each with that.
pub fn running<'a>(nodes: &'a [Node], name: &str) -> Vec<(&'a Node, &'a Program)> {
    nodes.iter().filter_map(|node| Some((node, node.program(name)?))).collect()
}

/// A key for each name, which is the name itself wherever that can be one.
pub fn keys_for(names: &[&str]) -> Vec<String> {
    let label = |name: &str| {
        let plain = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Some(plain[..plain.len().min(46)].trim_matches('-').to_owned())
            .filter(|it| !it.is_empty())
            .unwrap_or("node".into())
    };
    let form = regex::Regex::new("^[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?$").expect("it is valid");
    let mut taken = HashSet::new();
    let own = names
        .iter()
        .map(|name| (form.is_match(name) && taken.insert((*name).to_owned())).then(|| (*name).to_owned()))
        .collect_vec();
    let mut made = |name: &str| {
        let first = name.split('.').next().filter(|first| first.parse::<u8>().is_err()).unwrap_or(name);
        let mut choices =
            [label(first), label(name)].into_iter().chain((2..).map(|number| format!("{}-{number}", label(name))));
        choices.find(|key| taken.insert(key.clone())).expect("the choices are endless")
    };
    own.into_iter().zip(names).map(|(own, name)| own.unwrap_or_else(|| made(name))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_is_no_key_gets_a_short_one_that_no_other_has() {
        let keys = super::keys_for(&["w1.b.example", "w1", "w2.a.example", "10.0.0.1", "w1", "E_1"]);
        assert_eq!(keys, ["w1-b-example", "w1", "w2", "10-0-0-1", "w1-2", "e-1"]);
    }
}
