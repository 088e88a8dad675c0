//! `kprov/vsphere` against vcsim.

use super::Running;
use super::cluster::{KUBECONFIG, cluster_call};
use super::libraries::*;
use super::vcsim::{Vcsim, setting};

/// A call to `kprov/vsphere`. `settings` are more of its arguments.
pub fn configuration(settings: &str) -> String {
    cluster_call("vsphere", "dc", "vm.test", settings) + KUBECONFIG
}

/// Waits until the machine is on, and returns the Ignition config that its guest would read.
pub fn guestinfo(vcsim: &Vcsim, apply: &mut Running, node: &str) -> String {
    apply.wait_until_node_says(node, "waiting for the guest's address");
    let machine = vcsim.machine(&format!("dc-{node}"));
    assert_eq!(setting(&machine, "guestinfo.ignition.config.data.encoding"), "base64");
    String::from_utf8(BASE64_STANDARD.decode(setting(&machine, "guestinfo.ignition.config.data")).unwrap()).unwrap()
}
