//! What each step of a built-in cluster module is, in an operator's words.

use kprov_contract::Operation;
use kprov_host::host::maintenance::{HostReboot, HostUpdate};

use crate::prelude::*;

/// Of two stages whose steps run at once, a line shows the one that comes first here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum Stage {
    #[display("waiting")]
    Waiting,
    #[display("waiting for its turn")]
    WaitingForTurn,

    #[display("draining")]
    Draining,
    #[display("running your steps")]
    OwnSteps,
    #[display("installing updates")]
    Patching,
    #[display("rebooting")]
    Rebooting,
    #[display("finishing its updates")]
    FinishingPatch,
    #[display("leaving etcd")]
    LeavingEtcd,
    #[display("stopping services")]
    StoppingServices,
    #[display("deleting the machine")]
    DeletingMachine,
    #[display("creating the machine")]
    CreatingMachine,
    #[display("changing the machine")]
    ChangingMachine,
    #[display("installing the OS")]
    Installing,
    #[display("waiting for boot")]
    Booting,
    #[display("connecting")]
    Connecting,
    #[display("preparing")]
    Preparing,
    #[display("copying programs and certificates")]
    CopyingBoth,
    #[display("copying programs")]
    CopyingPrograms,
    #[display("copying certificates")]
    CopyingCertificates,
    #[display("updating settings")]
    Configuring,
    #[display("restarting containerd")]
    RestartingContainerd,
    #[display("starting etcd")]
    StartingEtcd,
    #[display("restarting etcd")]
    RestartingEtcd,
    #[display("starting the control plane")]
    StartingControlPlane,
    #[display("restarting the control plane")]
    RestartingControlPlane,
    #[display("starting the kubelet")]
    StartingKubelet,
    #[display("restarting the kubelet")]
    RestartingKubelet,
    #[display("restarting kube-proxy")]
    RestartingProxy,
    #[display("starting services")]
    StartingServices,
    #[display("joining")]
    Joining,

    #[display("setting up the network")]
    Network,
    #[display("setting up the bastion")]
    Bastion,
    #[display("setting up the load balancer")]
    Balancer,
    #[display("updating DNS")]
    Dns,
    #[display("issuing certificates")]
    Issuing,
    #[display("saving a snapshot of etcd")]
    Snapshot,
    #[display("applying add-ons")]
    Addons,
    #[display("shutting out old administrators")]
    Revoking,
    #[display("rewriting Secrets")]
    Rewriting,
    #[display("removing add-ons")]
    RemovingAddons,
    #[display("deleting the load balancer")]
    DeletingBalancer,
    #[display("deleting the bastion")]
    DeletingBastion,
    #[display("deleting the network")]
    DeletingNetwork,

    #[display("cleaning up")]
    CleaningUp,
    #[display("updating")]
    Updating,
    #[display("checking")]
    Checking,
}

impl Stage {
    /// Whether it gives way to `next` at once. Large programs are still being copied when the first services start.
    pub fn yields_to(self, next: Stage) -> bool {
        (Stage::Preparing..=Stage::Configuring).contains(&self)
            && (Stage::StartingEtcd..=Stage::Joining).contains(&next)
    }
}

/// What a step means for its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The line moves on to this stage when the step runs.
    Main(Stage),
    /// It is brief, or may run at any time. So it names the stage only of a line that has no main step.
    Aside(Stage),
    /// It waits for what one of these stages starts. On a line with none of them it is a check.
    Gate([Stage; 2]),
}

/// Where a step is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Cluster,
    /// A node whose machine this plan creates, installs or changes.
    BootingNode,
    Node,
}

const MACHINES: [&str; 3] = ["aws_instance", "lab_machine", "vsphere_virtual_machine"];
const INSTALL: &str = "matchbox_install";
const ETCD: [Stage; 2] = [Stage::StartingEtcd, Stage::RestartingEtcd];
const CONTROL_PLANE: [Stage; 2] = [Stage::StartingControlPlane, Stage::RestartingControlPlane];

pub fn boots(change: &Change) -> bool {
    let kind = &*change.object.address.kind;
    change.puts() && (MACHINES.contains(&kind) || kind == INSTALL)
}

/// Whether the node is drained as soon as its turn opens, which no step stands for.
pub fn drains_first(change: &Change) -> bool {
    change.of::<NodeGate>().is_some() && !change.removes() && change.causes(Harm::Drain)
}

/// What others wait for when they wait for this change, if it has a better name than its node's.
pub fn awaited(change: &Change) -> Option<&'static str> {
    match &*change.object.address.kind {
        _ if !change.puts() => None,
        "etcd_member" => Some("etcd"),
        ApiGate::TYPE_NAME => Some("the Kubernetes API"),
        _ => None,
    }
}

/// What an object's messages are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    /// Each says what it is doing, and is of no interest once it has gone on.
    Status,
    /// Those that are not waits record something that was done to the cluster, or left undone.
    Remarks,
    /// A person may have to act on each, such as by switching a machine on.
    Milestones,
}

pub fn voice(change: &Change) -> Voice {
    match &*change.object.address.kind {
        INSTALL => Voice::Milestones,
        HostReboot::TYPE_NAME => Voice::Remarks,
        kind if kind.starts_with("etcd_") || kind.starts_with("kubernetes_") => Voice::Remarks,
        _ => Voice::Status,
    }
}

pub fn part(change: &Change, operation: Operation, place: Place) -> Part {
    match (operation, place) {
        (Operation::Forget, _) => Part::Aside(Stage::CleaningUp),
        (Operation::Verify, _) => Part::Main(Stage::Checking),
        (Operation::Read, _) => Part::Aside(Stage::Updating),
        (Operation::Delete, Place::Cluster) => cluster_deletion(change),
        (_, Place::Cluster) => cluster_put(change, operation),
        (Operation::Delete, _) => node_deletion(change),
        _ => node_put(change, operation, place),
    }
}

fn node_put(change: &Change, operation: Operation, place: Place) -> Part {
    use {Part::*, Stage::*};
    let Address { kind, name, .. } = &change.object.address;
    let (is_new, restarts) = (operation == Operation::Create, change.causes(Harm::ServiceRestart));
    let either = |[start, restart]: [Stage; 2]| Main(if restarts { restart } else { start });
    match (&**kind, &**name) {
        (kind, _) if MACHINES.contains(&kind) => Main(if is_new { CreatingMachine } else { ChangingMachine }),
        (INSTALL, _) if is_new => Main(Installing),
        (HostUpdate::TYPE_NAME, _) if restarts => Main(Patching),
        (HostUpdate::TYPE_NAME, _) if change.causes(Harm::MachineDown) => Main(OwnSteps),
        (HostReboot::TYPE_NAME, _) if HostReboot::is_in_doubt(change) => Main(FinishingPatch),
        (HostReboot::TYPE_NAME, _) if change.causes(Harm::MachineDown) => Main(Rebooting),
        (SshHost::TYPE_NAME, _) if place == Place::BootingNode => Main(Booting),
        (SshHost::TYPE_NAME, _) if is_new => Main(Connecting),
        ("host_preflight", _) | ("host_command", "packages" | "firewall" | "etcd_account") if is_new => Main(Preparing),
        ("host_preflight", _) => Aside(Checking),
        ("host_takeover", _) if change.effects.takes_turn => Main(Preparing),
        ("host_handover", _) if restarts => Main(match change.object.address.key.to_string() {
            key if key.ends_with("/etcd\"]") => StartingEtcd,
            key if key.ends_with("/kubelet\"]") => StartingKubelet,
            _ => StartingControlPlane,
        }),

        (HostFile::TYPE_NAME, "program" | "tool" | "image_archive") => Main(CopyingPrograms),
        (HostFile::TYPE_NAME, "certificate" | "private_key" | "trust") => Main(CopyingCertificates),
        ("host_command", "control_plane_images") => Main(CopyingPrograms),
        ("host_command", "static_pod") if restarts => Main(RestartingControlPlane),
        (HostFile::TYPE_NAME | "host_command", _) if change.effects.disruptions.is_empty() => Aside(Configuring),
        (HostFile::TYPE_NAME | "host_command", _) => Main(Configuring),

        ("host_settings", _) if change.effects.takes_turn => Main(if is_new { Preparing } else { Configuring }),
        ("host_settings", _) => Aside(Configuring),

        (HostService::TYPE_NAME, "etcd") => either(ETCD),
        ("etcd_member", _) => Gate(ETCD),
        (HostService::TYPE_NAME, "kube_apiserver" | "kube_controller_manager" | "kube_scheduler") => {
            either(CONTROL_PLANE)
        }
        (ApiGate::TYPE_NAME, _) => Gate(CONTROL_PLANE),
        (HostService::TYPE_NAME, "kubelet") => either([StartingKubelet, RestartingKubelet]),
        (HostService::TYPE_NAME, "containerd") if restarts => Main(RestartingContainerd),
        (HostService::TYPE_NAME, "kube_proxy") if restarts => Main(RestartingProxy),
        (HostService::TYPE_NAME, "containerd" | "kube_proxy") => Aside(StartingServices),
        (HostService::TYPE_NAME, _) => Aside(Configuring),
        ("kubernetes_drain", _) if change.causes(Harm::Drain) => Main(Draining),
        (NodeGate::TYPE_NAME, _) => Main(if is_new { Joining } else { Checking }),

        ("gate_dns" | "host_trial", _) | ("gate_tcp", "services") => Aside(Checking),
        ("dns_record" | "aws_route53_value", _) => Aside(Dns),
        _ => Aside(Updating),
    }
}

fn node_deletion(change: &Change) -> Part {
    use {Part::*, Stage::*};
    match &*change.object.address.kind {
        kind if MACHINES.contains(&kind) => Main(DeletingMachine),
        NodeGate::TYPE_NAME => Main(Draining),
        "etcd_member" | Join::TYPE_NAME => Main(LeavingEtcd),
        HostService::TYPE_NAME => Main(StoppingServices),
        _ => Aside(CleaningUp),
    }
}

fn cluster_put(change: &Change, operation: Operation) -> Part {
    use {Part::*, Stage::*};
    let Address { kind, name, .. } = &change.object.address;
    match (&**kind, &**name) {
        (_, "bastion") => Main(Bastion),
        ("tls_private_key", "ssh") => Aside(Updating),
        (kind, _) if kind.starts_with("tls_") => Main(Issuing),
        (kind, _) if kind.starts_with("aws_lb") => Main(Balancer),
        (kind, _) if kind.starts_with("dns_") || kind.starts_with("aws_route53_") => Aside(Dns),
        (kind, _) if kind.starts_with("aws_") || kind == "lab_network" => Main(Network),
        ("etcd_snapshot", _) if operation == Operation::Update => Main(Snapshot),
        ("etcd_backups", _) => Main(Snapshot),
        (Manifests::TYPE_NAME, _) => Main(Addons),
        ("kubernetes_restart", _) if change.causes(Harm::ServiceRestart) => Main(Addons),
        ("kubernetes_revocation", _) => Main(Revoking),
        ("kubernetes_secrets_rewrite", _) if !change.effects.notes.is_empty() => Main(Rewriting),
        (HealthGate::TYPE_NAME, _) => Main(Checking),
        _ => Aside(Updating),
    }
}

fn cluster_deletion(change: &Change) -> Part {
    use {Part::*, Stage::*};
    let Address { kind, name, .. } = &change.object.address;
    match (&**kind, &**name) {
        (_, "bastion") => Main(DeletingBastion),
        (kind, _) if kind.starts_with("aws_lb") => Main(DeletingBalancer),
        (kind, _) if kind.starts_with("aws_route53_") => Aside(CleaningUp),
        // A rule or a route that goes from a network that stays.
        (kind, _) if kind.starts_with("aws_vpc_") || kind.starts_with("aws_route") => Aside(CleaningUp),
        (kind, _) if kind.starts_with("aws_") || kind == "lab_network" => Main(DeletingNetwork),
        (Manifests::TYPE_NAME, _) => Main(RemovingAddons),
        _ => Aside(CleaningUp),
    }
}

/// The stage that each of one line's steps moves it to, if any.
pub fn settle(parts: &[Part]) -> Vec<Option<Stage>> {
    let mains: BTreeSet<_> =
        parts.iter().filter_map(|part| if let Part::Main(stage) = part { Some(*stage) } else { None }).collect();
    let has_main = parts.iter().any(|part| !matches!(part, Part::Aside(_)));
    let copies_both = mains.contains(&Stage::CopyingPrograms) && mains.contains(&Stage::CopyingCertificates);
    let asides = parts.iter().filter_map(|part| if let Part::Aside(stage) = part { Some(*stage) } else { None });
    let aside = asides.min().filter(|_| !has_main);
    let stage = |part: &Part| match *part {
        Part::Main(Stage::CopyingPrograms | Stage::CopyingCertificates) if copies_both => Some(Stage::CopyingBoth),
        Part::Main(stage) => Some(stage),
        Part::Aside(_) => aside,
        Part::Gate(stages) => Some(stages.into_iter().find(|stage| mains.contains(stage)).unwrap_or(Stage::Checking)),
    };
    parts.iter().map(stage).collect()
}
