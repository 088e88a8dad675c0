//! The static pods that are not kubeadm's, such as a proxy or a floating address for the API.

use kprov_kit::unit_file::is_the_systems;

use super::node::Node;
use super::program::{items, text};
use crate::prelude::*;

/// Where Kubespray and kubeadm's manual keep the settings of those.
const SETTINGS: [&str; 3] = ["/etc/nginx", "/etc/haproxy", "/etc/keepalived"];
/// What every node of kprov's has, or needs no copy of.
const ALWAYS_THERE: [&str; 6] = ["/etc/kubernetes/admin.conf", "/etc/ssl", "/lib", "/run", "/var/run", "/var/log"];

#[derive(Clone, PartialEq)]
pub struct File {
    pub text: String,
    /// In octal.
    pub mode: String,
}

/// Their manifests and settings, by path.
pub async fn files(node: &Node, notes: &mut Vec<String>) -> Result<BTreeMap<String, File>> {
    let (machine, mut files, mut paths) = (&node.machine, BTreeMap::new(), Vec::new());
    for pod in machine.pods.iter().filter(|pod| !pod.is_kubeadms()) {
        // It may have a password among its variables, and only the kubelet reads it.
        files.insert(pod.path.clone(), File { text: machine.read(&pod.path).await?, mode: "0600".into() });
        for mounted in items(&pod.pod["spec"]["volumes"]).iter().map(|volume| text(&volume["hostPath"]["path"])) {
            let is_under = |directories: &[&str]| directories.iter().any(|it| Path::new(mounted).starts_with(it));
            if is_under(&SETTINGS) {
                paths.extend(machine.list(mounted).await?);
            } else if !mounted.is_empty() && !is_under(&ALWAYS_THERE) && !is_the_systems(mounted) {
                notes.push(format!(
                    "The static pod {} mounts {mounted}, which new nodes will not get from kprov.",
                    pod.name()
                ));
            }
        }
    }
    for path in paths {
        let mode = machine.contact.host.check(&format!("stat -L -c %04a -- {}", quote(&path))).await?.trim().to_owned();
        files.insert(path.clone(), File { text: machine.read(&path).await?, mode });
    }
    Ok(files)
}
