//! The connection to one server: shared, opened on demand and reopened after loss.

use std::os::unix::net::UnixStream;

use kprov_contract::prelude::*;
use tokio::time::{Instant, timeout};

use super::attempt::{Attempt, Stage, Way};
use super::driver::{Connection, OpenError};
use super::login::{Approach, Favourites, RuledOut};
use super::relay::{Opened, Purpose};
use super::ssh_host::{Endpoint, authority};
use super::{Failure, HostKey, Pin};

/// The least time that a server gets for one reply, which is how long sshd lets a login take.
const LOGIN_GRACE: Duration = Duration::from_secs(120);
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    endpoint: Endpoint,
    /// The latest, and the keys that it expected of the server and its bastion.
    attempt: Mutex<Option<(Arc<Attempt>, Pins)>>,
    ruled_out: Arc<Mutex<RuledOut>>,
    favourites: Favourites,
}

type Pins = (Option<Pin>, Option<Pin>);

impl Link {
    pub fn new(endpoint: Endpoint, favourites: Favourites) -> Link {
        Link { endpoint, attempt: Mutex::default(), ruled_out: Arc::default(), favourites }
    }
}

/// A link and the keys that are expected along it.
pub(super) struct Route {
    pub link: Arc<Link>,
    pub pin: Option<Pin>,
    /// The host's `timeout`.
    pub timeout: Duration,
    pub bastion: Option<Arc<Route>>,
}

impl Route {
    pub async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        loop {
            let (attempt, is_ours) = self.attempt();
            match attempt.outcome(&self.link.endpoint).await {
                result if is_ours => return result,
                Err(slow) if attempt.is_under_way() => return Err(slow),
                // It expected other keys, so its result has to be judged again.
                _ => {}
            }
        }
    }

    /// The attempt to wait for, and whether its result holds for this route's pins.
    fn attempt(&self) -> (Arc<Attempt>, bool) {
        let pins = (self.pin.clone(), self.bastion.as_ref().and_then(|bastion| bastion.pin.clone()));
        let mut latest = self.link.attempt.lock();
        if let Some((attempt, tried)) = &*latest {
            if attempt.is_under_way() {
                return (attempt.clone(), *tried == pins);
            }
            let stands = match attempt.stage() {
                Stage::Open(open) => open.is_usable() && self.pin.as_ref().is_none_or(|pin| pin.admits(&open.host_key)),
                Stage::Failed(_, until) => *tried == pins && Instant::now() < until,
                Stage::Dialling | Stage::Heard(..) => false,
            };
            if stands {
                return (attempt.clone(), true);
            }
        }
        let Link { endpoint, ruled_out, favourites, .. } = &*self.link;
        let (ruled_out, favourites, patience) = (ruled_out.clone(), favourites.clone(), self.timeout.max(LOGIN_GRACE));
        let approach = Approach { endpoint: endpoint.clone(), pin: self.pin.clone(), patience, ruled_out, favourites };
        let (bastion, server) = (self.bastion.clone(), endpoint.clone());
        // The connection inside the tunnel decides when silence has lasted too long.
        let attempt = Arc::new(Attempt::start(approach, Box::new(move || through(bastion.clone(), &server, patience))));
        *latest = Some((attempt.clone(), pins));
        (attempt, true)
    }

    /// The key that the server shows, by preference one of the pinned kind. Only a bastion is logged in to.
    pub async fn look(&self, patience: Duration) -> Result<HostKey, Failure> {
        let endpoint = self.link.endpoint.clone();
        let socket = through(self.bastion.clone(), &endpoint, patience).await?;
        let (pin, (ruled_out, favourites)) = (self.pin.clone(), Default::default());
        let approach = Approach { endpoint, pin, patience, ruled_out, favourites };
        let look = move || {
            let (session, _socket, key) = approach.exchange_keys(socket, |_| {})?;
            // The session says goodbye on the socket, so it goes first.
            drop(session);
            Ok(key)
        };
        tokio::task::spawn_blocking(look).await.unwrap_or_else(|error| Err(Failure::Unreachable(error.to_string())))
    }

    /// Lets the next caller try again at once.
    pub fn forget_failure(&self) {
        for route in [Some(self), self.bastion.as_deref()].into_iter().flatten() {
            route.link.attempt.lock().take_if(|(attempt, _)| matches!(attempt.stage(), Stage::Failed(..)));
        }
    }

    /// Opens a channel that outlasts a silence of up to `patience`. Nothing has run when an opening is
    /// turned away, so it is safe to try again.
    pub async fn open(&self, purpose: Purpose, patience: Duration) -> Result<Opened, Failure> {
        let (is_tunnel, mut losses) = (matches!(purpose, Purpose::Tunnel { .. }), 0);
        loop {
            let connection = self.connection().await?;
            let opening = connection.open(purpose.clone(), patience);
            let opened = if is_tunnel { timeout(TUNNEL_TIMEOUT, opening).await } else { Ok(opening.await) };
            let lasting = is_tunnel && matches!(opened, Ok(Err(OpenError::Forbidden)));
            let why = match opened {
                Ok(Ok(opened)) => return Ok(opened),
                Ok(Err(OpenError::Retired)) => continue,
                Ok(Err(OpenError::Lost)) if losses == 0 => {
                    losses += 1;
                    continue;
                }
                Ok(Err(OpenError::Lost)) => "the SSH connection was lost".to_owned(),
                Ok(Err(OpenError::Forbidden)) => {
                    "sshd forbids it (see AllowTcpForwarding, PermitOpen and MaxSessions in its configuration)".into()
                }
                Ok(Err(OpenError::Refused(why))) => why,
                Err(_) => "timed out".to_owned(),
            };
            let failure = if lasting { Failure::Refused } else { Failure::Unreachable };
            return Err(failure(match &purpose {
                Purpose::Tunnel { host, port } => format!("cannot connect to {}: {why}", authority(host, *port)),
                Purpose::Session { .. } => format!("cannot start a session on {}: {why}", self.link.endpoint),
            }));
        }
    }

    /// A TCP connection from the server, which also resolves the name.
    pub async fn tunnel(&self, host: &str, port: u16) -> Result<UnixStream, Failure> {
        Ok(self.open(Purpose::Tunnel { host: host.to_owned(), port }, Duration::ZERO).await?.data)
    }
}

/// A tunnel to the server, if it is behind a bastion.
fn through(bastion: Option<Arc<Route>>, server: &Endpoint, patience: Duration) -> Way {
    let tunnel = Purpose::Tunnel { host: server.address.clone(), port: server.port };
    Box::pin(async move {
        let Some(bastion) = bastion else { return Ok(None) };
        Ok(Some(bastion.open(tunnel, patience).await.map_err(Failure::of_bastion)?.data.into()))
    })
}
