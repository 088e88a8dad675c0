//! What an operation asks of a plan.

use kprov_state::{Blob, Condition};

use crate::common::*;

/// One of a plan's options, so a saved plan keeps it. A resource finds it in its draft and in its context.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Only that the world should be as configured.
    #[default]
    Converge,
    Rotate(Rotate),
    Restore(Restore),
    Defragment(Defragment),
    Maintain(Maintenance),
}

/// One stage of a rotation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rotate {
    pub rotation: Rotation,
    /// The IDs of the signers, or of whatever else is rotated, that go to their next stage.
    pub signers: BTreeSet<String>,
    /// They go to their first stage, even from the middle of an earlier rotation.
    #[serde(default)]
    pub afresh: bool,
}

/// A rotation, as the user names it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rotation {
    pub subject: Rotated,
    /// Which CAs. Empty means all of them.
    pub names: Vec<String>,
    /// Only the cluster in this module.
    pub module: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rotated {
    Certificates,
    Ca,
    ServiceAccountKey,
    /// The group from which administrators have their rights.
    Admin,
    /// The key that encrypts Secrets in etcd.
    EncryptionKey,
}

/// The founding of etcd clusters from snapshots.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restore {
    /// The backup, as messages call it.
    pub source: String,
    /// Even a cluster that has quorum is given up.
    pub force: bool,
    /// The backup's own state, if none is stored. It says where to look for the members.
    pub archived: Option<Arc<State>>,
    /// By the ID of the cluster.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// The identity file that was named to open the backup.
    pub identity: Option<std::path::PathBuf>,
    /// The backup as it was given, which a saved plan has attached.
    #[serde(skip)]
    pub backup: Option<Blob>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: String,
    pub size: u64,
    /// The keys that its Secrets are encrypted with. Its free pages may add some that none is any more.
    pub key_names: BTreeSet<String>,
    /// A saved plan has none until its backup has been opened and verified.
    #[serde(skip)]
    pub data: Option<Blob>,
}

/// The giving back of the free space in etcd's databases.
#[derive(Clone, Serialize, Deserialize)]
pub struct Defragment {
    /// Even members that have little to gain.
    pub force: bool,
}

/// Reboots or updates of the operating system, in turns.
#[derive(Clone, Serialize, Deserialize)]
pub struct Maintenance {
    pub chore: Chore,
    pub round: Round,
    /// An earlier run began the round.
    pub resumed: bool,
    /// The round ends with its remaining hosts left as they are.
    pub abandoned: bool,
    /// What is left to do, by the name of the host.
    pub work: BTreeMap<String, Work>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Chore {
    Reboot,
    Patch,
}

/// One pass over some hosts, which may take several runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    /// What the user types for it.
    pub command: String,
    /// When it was first planned, which tells it from other rounds.
    pub began: String,
    /// The boot ID that each host had then, by the name of the host.
    pub boots: BTreeMap<String, String>,
}

/// What one host gets in its turn.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Work {
    /// The boot that a reboot ends.
    pub boot_id: String,
    pub packages: Vec<Package>,
    /// Updates that the host keeps back, by name.
    pub held: Vec<String>,
    /// Why the host is expected to need a reboot.
    pub reasons: Vec<String>,
}

/// A package to install, as its package manager spells it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    /// The version that is installed, if one is.
    pub from: Option<String>,
    pub to: String,
}

impl Request {
    pub fn maintenance(&self) -> Option<&Maintenance> {
        if let Request::Maintain(maintenance) = self { Some(maintenance) } else { None }
    }

    pub fn is_operation(&self) -> bool {
        !matches!(self, Request::Converge)
    }

    /// The worst condition of the stored state that its plan can be applied to.
    pub fn worst_state(&self) -> Condition {
        if matches!(self, Request::Restore(_)) { Condition::Lost } else { Condition::Whole }
    }

    /// Whether the signer with this ID goes to the next stage of its rotation.
    pub fn advances(&self, signer: &str) -> bool {
        matches!(self, Request::Rotate(rotate) if rotate.signers.contains(signer))
    }

    /// The snapshot with this digest, if it is being restored.
    pub fn snapshot(&self, digest: &str) -> Option<&Snapshot> {
        let Request::Restore(restore) = self else { return None };
        restore.snapshots.values().find(|snapshot| snapshot.digest == digest)
    }

    /// What a saved plan carries besides itself.
    pub fn attachment(&self) -> Option<&Blob> {
        if let Request::Restore(restore) = self { restore.backup.as_ref() } else { None }
    }
}
