//! What a login starts from, and the offer of credentials over as many connections as the server makes that take.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use ssh2::{Agent, PublicKey, Session};

use super::relay::kind;
use super::ssh_host::Endpoint;
use super::{Failure, HostKey, Pin, native};

/// What a connection needs in order to start.
#[derive(Clone)]
pub(super) struct Approach {
    pub endpoint: Endpoint,
    pub pin: Option<Pin>,
    /// How long the server gets for each reply.
    pub patience: Duration,
    pub ruled_out: Arc<Mutex<RuledOut>>,
    pub favourites: Favourites,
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
pub(super) type Favourites = Arc<Mutex<BTreeSet<Vec<u8>>>>;

type Call<'a> = &'a dyn Fn() -> Result<(), ssh2::Error>;

impl Approach {
    /// [`Failure::Dropped`] means that credentials remain, and that they need a new connection.
    pub fn authenticate(&self, session: &Session, socket: &OwnedFd) -> Result<(), Failure> {
        let (endpoint, user) = (&self.endpoint, &self.endpoint.user);
        let offer = |credential, call: Call| self.offer(credential, socket, call);
        let mut tried = Vec::new();
        if let Some(key) = &endpoint.private_key {
            // An empty passphrase keeps OpenSSL from asking for one on the terminal.
            if offer(Credential::PrivateKey, &|| session.userauth_pubkey_memory(user, None, key, Some("")))? {
                return Ok(());
            }
            tried.push("`private_key` was not accepted".to_owned());
        }
        match endpoint.agent.then(|| agent_keys(session)) {
            None => {}
            Some(Err(_)) => tried.push("no SSH agent answers at $SSH_AUTH_SOCK".to_owned()),
            Some(Ok((_, keys))) if keys.is_empty() => tried.push("the SSH agent holds no keys".to_owned()),
            Some(Ok((agent, mut keys))) => {
                keys.sort_by_cached_key(|key| !self.favourites.lock().contains(key.blob()));
                for key in &keys {
                    if offer(Credential::AgentKey(key.blob().to_vec()), &|| agent.userauth(user, key))? {
                        self.favourites.lock().insert(key.blob().to_vec());
                        return Ok(());
                    }
                }
                tried.push(format!("none of the SSH agent's {} keys was accepted", keys.len()));
                // libssh2 has the agent sign for these with SHA-1, which sshd refuses.
                if keys.iter().any(|key| HostKey(key.blob().into()).kind().starts_with("ssh-rsa-cert")) {
                    tried.push("kprov needs a certificate for an Ed25519 or ECDSA key, not RSA".to_owned());
                }
            }
        }
        if let Some(password) = &endpoint.password {
            if offer(Credential::Password, &|| session.userauth_password(user, password))? {
                return Ok(());
            }
            tried.push("`password` was not accepted".to_owned());
        }
        if tried.is_empty() {
            tried.push("there is no `private_key`, and `agent` is false".to_owned());
        }
        Err(Failure::Refused(format!(
            "cannot log in to {endpoint} as {user}: {}. Check `user`, and that the key is in that user's authorized_keys",
            tried.join(", and ")
        )))
    }

    /// Whether the server accepts the credential. At its `MaxAuthTries`, sshd says no by ending the
    /// session. A server that just hangs up, as at its `LoginGraceTime`, has not judged it.
    fn offer(&self, credential: Credential, socket: &OwnedFd, call: Call) -> Result<bool, Failure> {
        if self.ruled_out.lock().credentials.contains(&credential) {
            return Ok(false);
        }
        let endpoint = &self.endpoint;
        let dropped = || Failure::Dropped(format!("{endpoint} hung up during the login of {}", endpoint.user));
        if native::was_dismissed() {
            return Err(dropped());
        }
        match call() {
            Ok(()) => Ok(true),
            Err(error) if kind(&error) == ErrorKind::TimedOut => {
                Err(Failure::Unreachable(format!("logging in to {endpoint} timed out")))
            }
            Err(_) if !native::was_dismissed() && is_closed(socket) => Err(dropped()),
            Err(_) => {
                self.ruled_out.lock().credentials.push(credential);
                Ok(false)
            }
        }
    }
}

fn agent_keys(session: &Session) -> Result<(Agent, Vec<PublicKey>), ssh2::Error> {
    let mut agent = session.agent()?;
    agent.connect()?;
    agent.list_identities()?;
    agent.identities().map(|keys| (agent, keys))
}

fn is_closed(socket: &OwnedFd) -> bool {
    match recv(socket, &mut [0_u8; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Ok((_, count)) => count == 0,
        Err(error) => error != Errno::AGAIN,
    }
}
