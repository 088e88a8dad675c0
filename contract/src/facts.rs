//! The facts that built-in resources provide and need.

use crate::{Fact, FactKind};

/// An `ssh_host` with this name is connected.
pub fn host(name: &str) -> Fact {
    Fact::new(FactKind::Host, name, "")
}

/// The host has passed its `host_preflight`.
pub fn preflight(host: &str) -> Fact {
    Fact::new(FactKind::Preflight, host, "")
}

/// The host's machine has been started, and does so anew when a step reboots it.
pub fn boot(host: &str) -> Fact {
    Fact::new(FactKind::Boot, host, "")
}

pub fn file(host: &str, path: &str) -> Fact {
    Fact::new(FactKind::File, path, host)
}

/// `unit` is a full name, such as `etcd.service`.
pub fn service(host: &str, unit: &str) -> Fact {
    Fact::new(FactKind::Service, unit, host)
}

/// A `host_trial` has passed with the new content of a file, or the new settings of a unit.
pub fn trial(host: &str, subject: &str) -> Fact {
    Fact::new(FactKind::Trial, subject, host)
}

/// The trials of other programs have passed that a change to this file or unit waits for.
pub fn clearance(host: &str, subject: &str) -> Fact {
    Fact::new(FactKind::Clearance, subject, host)
}

/// The zone holds records for the name.
pub fn dns_name(name: &str) -> Fact {
    Fact::new(FactKind::DnsName, &name.trim_end_matches('.').to_ascii_lowercase(), "")
}

/// The cluster's etcd has a leader, and the providing member is a healthy voter.
pub fn etcd_quorum(cluster: &str) -> Fact {
    Fact::new(FactKind::EtcdQuorum, cluster, "")
}

/// The providing API server of the cluster is ready.
pub fn kubernetes_api(cluster: &str) -> Fact {
    Fact::new(FactKind::KubernetesApi, cluster, "")
}

/// A file on the machine that runs kprov. `path` is relative to the root module if it is inside it.
pub fn local_file(path: &str) -> Fact {
    Fact::new(FactKind::LocalFile, path, "")
}

/// One value of a record set. `place` tells apart zones that have the same name.
pub fn dns_record(name: &str, kind: &str, value: &str, place: &str) -> Fact {
    Fact::new(FactKind::DnsRecord, &format!("{name} {kind} {value}{place}"), "")
}

/// The node's pods have been evicted, if its `kubernetes_drain` was set off.
pub fn drain(node: &str) -> Fact {
    Fact::new(FactKind::Drain, node, "")
}

/// `kind` is what the folder holds, such as `vm`.
pub fn vsphere_folder(kind: &str, path: &str) -> Fact {
    Fact::new(FactKind::VsphereFolder, &format!("{kind} folder {path}"), "")
}

/// Something in AWS that its content identifies, such as a route, so that it can have only one owner.
pub fn aws_object(kind: &str, identity: &str) -> Fact {
    Fact::new(FactKind::AwsObject, &format!("{kind} {identity}"), "")
}

pub fn lab_range(cidr: &str) -> Fact {
    Fact::new(FactKind::LabRange, cidr, "")
}

pub fn lab_address(address: &str) -> Fact {
    Fact::new(FactKind::LabAddress, address, "")
}

/// A profile, group or config in a boot server's store.
pub fn matchbox(kind: &str, name: &str, store: &str) -> Fact {
    Fact::new(FactKind::Matchbox, &format!("{kind} {name}"), store)
}
