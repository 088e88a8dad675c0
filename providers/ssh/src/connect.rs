//! The blocking start of a connection: TCP, key exchange and the host key.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use ssh2::{MethodType, Session};

use super::key::KINDS;
use super::login::Approach;
use super::relay::{kind, wait};
use super::ssh_host::Endpoint;
use super::{Failure, HostKey, Pin, native};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// AES first: libssh2 has OpenSSL do that, and does ChaCha20 itself, far more slowly.
const CIPHERS: &str =
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes256-ctr,chacha20-poly1305@openssh.com";

/// How far a server has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    /// Its kernel took the connection, which a frozen machine's may do too.
    Accepted,
    /// sshd has spoken.
    Greeted,
}

/// A session, its socket, and the key that the server showed.
type Exchanged = (Session, OwnedFd, HostKey);

impl Approach {
    /// Logs in over `socket`, or over a new TCP connection. The socket must outlive the session. No
    /// credential is offered to a server whose key is not pinned.
    pub fn log_in(&self, socket: Option<OwnedFd>, tell: impl Fn(Sign)) -> Result<Exchanged, Failure> {
        let (session, socket, shown) = self.exchange_keys(socket, tell)?;
        self.verify(&shown)?;
        self.authenticate(&session, &socket)?;
        Ok((session, socket, shown))
    }

    /// Goes as far as the server's proof of its key, whichever that is.
    pub fn exchange_keys(&self, socket: Option<OwnedFd>, tell: impl Fn(Sign)) -> Result<Exchanged, Failure> {
        let socket = socket.map_or_else(|| dial(&self.endpoint), Ok)?;
        tell(Sign::Accepted);
        let session = self.handshake(&socket, tell).map_err(|error| {
            let why = format!("the SSH handshake with {} failed: {}", self.endpoint, error.message());
            if kind(&error) == ErrorKind::TimedOut { Failure::Unreachable(why) } else { Failure::Dropped(why) }
        })?;
        let shown = HostKey(session.host_key().map(|(key, _)| key.to_vec()).unwrap_or_default());
        Ok((session, socket, shown))
    }

    fn handshake(&self, socket: &OwnedFd, tell: impl Fn(Sign)) -> Result<Session, ssh2::Error> {
        let mut session = native::session(self.patience)?;
        session.set_tcp_stream(socket.as_raw_fd());
        session.method_pref(MethodType::HostKey, &algorithms(self.pin.as_ref(), &self.ruled_out.lock().host_keys))?;
        session.method_pref(MethodType::CryptCs, CIPHERS)?;
        session.method_pref(MethodType::CryptSc, CIPHERS)?;
        // Our greeting goes first, since a proxy may wait for it.
        session.set_blocking(false);
        let begun = session.handshake();
        session.set_blocking(true);
        if !begun.as_ref().is_err_and(|error| kind(error) == ErrorKind::WouldBlock) {
            return begun.map(|()| session);
        }
        let speaks = || wait(&mut [PollFd::new(socket, PollFlags::IN)], Some(self.patience)).unwrap_or(true);
        if session.banner_bytes().is_none() && !speaks() {
            session.set_timeout(1);
        } else {
            tell(Sign::Greeted);
        }
        session.handshake()?;
        Ok(session)
    }

    fn verify(&self, shown: &HostKey) -> Result<(), Failure> {
        let Some(pin) = self.pin.as_ref().filter(|pin| !pin.admits(shown)) else { return Ok(()) };
        let (endpoint, seen) = (&self.endpoint, &mut self.ruled_out.lock().host_keys);
        if pin.is_vague() && !seen.iter().any(|key| key.kind() == shown.kind()) {
            seen.push(shown.clone());
            return Err(Failure::Dropped(format!("{endpoint} has not shown the pinned key yet")));
        }
        Err(Failure::Refused(format!(
            "the host key of {endpoint} is {}, not the pinned {pin}. Another machine may be answering at that address. \
             If you know that the key changed, check it on the machine's console and set its `host_key` to \"{shown}\"",
            shown.fingerprint(),
        )))
    }
}

fn dial(endpoint: &Endpoint) -> Result<OwnedFd, Failure> {
    let unresolved = |error| Failure::Unreachable(format!("cannot resolve {}: {error}", endpoint.address));
    let mut why = "it has no address".to_owned();
    for address in (endpoint.address.as_str(), endpoint.port).to_socket_addrs().map_err(unresolved)? {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).and_then(|it| it.set_nodelay(true).map(|()| it)) {
            Ok(tcp) => return Ok(tcp.into()),
            Err(error) => why = error.to_string(),
        }
    }
    Err(Failure::Unreachable(format!("cannot connect to {endpoint}: {why}")))
}

/// The algorithms to offer: the pinned keys' first, so that a server with several keys shows one of
/// those, then the others, so that a server without them can be told from a broken one.
fn algorithms(pin: Option<&Pin>, seen: &[HostKey]) -> String {
    let mut kinds = KINDS;
    kinds.sort_by_key(|kind| (seen.iter().any(|key| key.kind() == *kind), pin.is_none_or(|pin| !pin.may_be(kind))));
    kinds.join(",").replace("ssh-rsa", "rsa-sha2-512,rsa-sha2-256")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pinned_algorithm_is_offered_first() {
        assert!(algorithms(None, &[]).starts_with("ssh-ed25519,"));
        let rsa = Pin::parse("ssh-rsa AAAAB3NzaC1yc2EAAAABBw==").unwrap();
        assert!(algorithms(Some(&rsa), &[]).starts_with("rsa-sha2-512,rsa-sha2-256,ssh-ed25519"));
    }
}
