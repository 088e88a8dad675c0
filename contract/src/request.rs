//! What an operation asks of a plan.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kprov_state::Condition;
use serde::{Deserializer, Serializer};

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
}

/// One stage of a rotation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rotate {
    pub rotation: Rotation,
    /// The IDs of the signers, or of whatever else is rotated, that go to their next stage.
    pub signers: BTreeSet<String>,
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
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: String,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub data: Arc<[u8]>,
}

impl Request {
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
    pub fn snapshot(&self, digest: &str) -> Option<Arc<[u8]>> {
        let Request::Restore(restore) = self else { return None };
        restore.snapshots.values().find(|snapshot| snapshot.digest == digest).map(|snapshot| snapshot.data.clone())
    }
}

fn to_base64<S: Serializer>(data: &Arc<[u8]>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&base64::display::Base64Display::new(data, &BASE64_STANDARD))
}

fn from_base64<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u8]>, D::Error> {
    BASE64_STANDARD.decode(<&str>::deserialize(from)?).map(Arc::from).map_err(serde::de::Error::custom)
}
