//! What a login starts from, and what logins learn for the next.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ssh2::PublicKey;

use super::endpoint::Endpoint;
use super::{HostKey, Pin};

/// What a connection needs in order to start.
#[derive(Clone)]
pub(super) struct Approach {
    pub endpoint: Endpoint,
    pub pin: Option<Pin>,
    /// How long the server gets for each reply.
    pub patience: Duration,
    pub ruled_out: Arc<Mutex<RuledOut>>,
    pub favourites: Arc<Favourites>,
}

impl Approach {
    pub fn ruled_out(&self) -> std::sync::MutexGuard<'_, RuledOut> {
        self.ruled_out.lock().expect("no holder panics")
    }
}

/// What earlier connections tried in vain. A server shows one key on each connection and hears only
/// a few credentials, so one login may take several.
#[derive(Default)]
pub(super) struct RuledOut {
    pub host_keys: Vec<HostKey>,
    pub credentials: Vec<Credential>,
}

impl RuledOut {
    pub fn count(&self) -> usize {
        self.host_keys.len() + self.credentials.len()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Credential {
    PrivateKey,
    /// By its public half.
    AgentKey(Vec<u8>),
    Password,
}

/// The agent's keys that some server has accepted in this run. They are offered before its others.
#[derive(Default)]
pub(super) struct Favourites(Mutex<Vec<Vec<u8>>>);

impl Favourites {
    pub fn has(&self, key: &PublicKey) -> bool {
        self.0.lock().expect("no holder panics").iter().any(|known| known == key.blob())
    }

    pub fn add(&self, key: &PublicKey) {
        if !self.has(key) {
            self.0.lock().expect("no holder panics").push(key.blob().to_vec());
        }
    }
}
