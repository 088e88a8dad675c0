//! The thread that owns a session and moves the bytes of all its channels.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use tokio::sync::oneshot;

use super::connect::Sign;
use super::login::Approach;
use super::relay::{Opened, Purpose, Relay, SILENCE_LIMIT, Wire, kind, socket_pair, wait};
use super::{Failure, HostKey};

/// How long callers wait for a server that is evidently alive.
pub(super) const AFTER_GREETING: Duration = Duration::from_secs(60);
/// sshd allows ten by default. The limit drops if the server turns one away.
const MAX_SESSIONS: usize = 8;
const KEEPALIVE: Duration = Duration::from_secs(4);
/// libssh2 opens one channel at a time, so a tunnel to a silent address holds up every other
/// opening. After this long they move to a new connection.
const STALL_LIMIT: Duration = Duration::from_secs(4);
const CHANNEL_FAILURE: ssh2::ErrorCode = ssh2::ErrorCode::Session(-21);

pub(super) enum OpenError {
    Refused(String),
    Forbidden,
    Lost,
    /// The connection takes no new channels.
    Retired,
}

struct Request {
    purpose: Purpose,
    patience: Duration,
    refusals: u8,
    reply: oneshot::Sender<Result<Opened, OpenError>>,
}

/// The handle of a driver thread, which ends once this is dropped and its channels have closed.
pub(super) struct Connection {
    pub host_key: HostKey,
    requests: mpsc::Sender<Request>,
    bell: UnixStream,
    usable: Arc<AtomicBool>,
}

impl Connection {
    /// Logs in over `socket`, or over a new TCP connection.
    pub async fn start(
        approach: Approach,
        socket: Option<OwnedFd>,
        tell: impl Fn(Sign) + Send + 'static,
    ) -> Result<Connection, Failure> {
        let local = |error: io::Error| Failure::Unreachable(format!("cannot start a connection: {error}"));
        let (bell, doorbell) = socket_pair().map_err(local)?;
        let (requests, inbox) = mpsc::channel();
        let (done, started) = oneshot::channel();
        let usable = Arc::new(AtomicBool::new(true));
        let flag = usable.clone();
        let body = move || match approach.log_in(socket, tell) {
            Ok((session, socket, key)) => {
                let _ = done.send(Ok(key));
                Driver::run(Wire::new(session, socket), inbox, doorbell, flag);
            }
            Err(failure) => drop(done.send(Err(failure))),
        };
        std::thread::Builder::new().name("ssh".into()).spawn(body).map_err(local)?;
        let host_key = started.await.map_err(|_| local(ErrorKind::BrokenPipe.into()))??;
        Ok(Connection { host_key, requests, bell, usable })
    }

    pub fn is_usable(&self) -> bool {
        self.usable.load(Ordering::SeqCst)
    }

    pub async fn open(&self, purpose: Purpose, patience: Duration) -> Result<Opened, OpenError> {
        let (reply, answer) = oneshot::channel();
        // A driver that has gone drops the reply, and a full bell has already rung.
        let _ = self.requests.send(Request { purpose, patience, refusals: 0, reply });
        let _ = (&self.bell).write(&[0]);
        answer.await.unwrap_or_else(|_| {
            self.usable.store(false, Ordering::SeqCst);
            Err(OpenError::Lost)
        })
    }
}

struct Driver {
    relays: Vec<Relay>,
    wire: Wire,
    inbox: mpsc::Receiver<Request>,
    /// `None` once the handle has been dropped.
    doorbell: Option<UnixStream>,
    usable: Arc<AtomicBool>,
    queue: VecDeque<Request>,
    opening: Option<(Request, Instant)>,
    max_sessions: usize,
    /// No opening has been answered yet. sshd is silent until PAM has set the login up, which can take minutes.
    fresh: bool,
    heard: Instant,
    pinged: Instant,
}

impl Driver {
    fn run(wire: Wire, inbox: mpsc::Receiver<Request>, doorbell: UnixStream, usable: Arc<AtomicBool>) {
        let (doorbell, (relays, queue, opening)) = (Some(doorbell), Default::default());
        let (max_sessions, fresh, heard, pinged) = (MAX_SESSIONS, true, Instant::now(), Instant::now());
        let mut driver =
            Driver { relays, wire, inbox, doorbell, usable, queue, opening, max_sessions, fresh, heard, pinged };
        // Whoever was using the connection learns of its loss from their own channel.
        let _ = driver.serve();
        driver.usable.store(false, Ordering::SeqCst);
        driver.wire.hang_up();
    }

    fn serve(&mut self) -> io::Result<()> {
        let mut lively = true;
        while self.doorbell.is_some() || !self.relays.is_empty() {
            self.take_requests();
            self.wire.patience = self.relays.iter().map(Relay::patience).fold(SILENCE_LIMIT, Duration::max);
            let mut moved = self.open_next()?;
            for relay in &mut self.relays {
                moved |= relay.step(&self.wire)?;
            }
            self.relays.retain(|relay| !relay.is_finished());
            if moved {
                self.heard = Instant::now();
            }
            lively = moved || self.sleep(lively)?;
        }
        Ok(())
    }

    fn take_requests(&mut self) {
        if self.doorbell.as_mut().is_some_and(|bell| matches!(bell.read(&mut [0; 256]), Ok(0))) {
            self.doorbell = None;
        }
        self.queue.extend(self.inbox.try_iter());
        self.queue.retain(|request| !request.reply.is_closed());
        let stalled = self.opening.as_ref().is_some_and(|(request, since)| {
            // Until a fresh connection has answered a keepalive, it is the server that is slow.
            let waited = if self.fresh { self.heard.saturating_duration_since(*since) } else { since.elapsed() };
            matches!(request.purpose, Purpose::Tunnel { .. }) && waited > STALL_LIMIT
        });
        if stalled && !self.queue.is_empty() {
            self.usable.store(false, Ordering::SeqCst);
        }
        if !self.usable.load(Ordering::SeqCst) {
            self.queue.drain(..).for_each(|request| drop(request.reply.send(Err(OpenError::Retired))));
        }
    }

    fn open_next(&mut self) -> io::Result<bool> {
        let sessions = self.relays.iter().filter(|relay| relay.holds_session()).count();
        let opening = self.opening.take().or_else(|| {
            let fits = |r: &Request| sessions < self.max_sessions || matches!(r.purpose, Purpose::Tunnel { .. });
            Some((self.queue.remove(self.queue.iter().position(fits)?)?, Instant::now()))
        });
        let Some((mut request, since)) = opening else { return Ok(false) };
        let session = &self.wire.session;
        let open = || match &request.purpose {
            Purpose::Session { .. } => session.channel_session(),
            Purpose::Tunnel { host, port } => session.channel_direct_tcpip(host, *port, None),
        };
        let result = self.wire.call(|| match open() {
            Err(error) if kind(&error) == ErrorKind::WouldBlock => Err(error.into()),
            settled => Ok(settled),
        })?;
        self.fresh &= result.is_none();
        match result {
            None => {
                self.opening = Some((request, since));
                return Ok(false);
            }
            Some(Ok(channel)) => {
                let (relay, opened) = Relay::new(channel, request.purpose, request.patience)?;
                self.relays.push(relay);
                let _ = request.reply.send(Ok(opened));
            }
            Some(Err(error)) if error.code() != CHANNEL_FAILURE => {
                // Channels that are open find out for themselves whether the connection still works.
                self.usable.store(false, Ordering::SeqCst);
                let _ = request.reply.send(Err(OpenError::Lost));
            }
            // The server may still be counting a session that has just closed.
            Some(Err(_)) if matches!(request.purpose, Purpose::Session { .. }) && request.refusals < 3 => {
                request.refusals += u8::from(sessions == 0);
                self.max_sessions = sessions.max(1);
                self.queue.push_front(request);
            }
            Some(Err(error)) => drop(request.reply.send(Err(explain(error.message())))),
        }
        Ok(true)
    }

    /// Waits for something to do, and says whether something came.
    fn sleep(&mut self, lively: bool) -> io::Result<bool> {
        // With no channel there is no call that reads, so what arrives waits for the next opening.
        let listening = self.opening.is_some() || self.relays.iter().any(Relay::is_open);
        if listening {
            self.bear_silence()?;
        }
        let mut fds: Vec<_> = self.doorbell.iter().map(|bell| PollFd::new(bell, PollFlags::IN)).collect();
        self.relays.iter().for_each(|relay| relay.watch(&mut fds));
        if !listening {
            if !fds.is_empty() {
                wait(&mut fds, None)?;
            }
            self.heard = Instant::now();
            return Ok(true);
        }
        if self.heard.max(self.pinged).elapsed() > KEEPALIVE {
            self.wire.ping()?;
            self.pinged = Instant::now();
        }
        fds.push(PollFd::new(&self.wire.socket, PollFlags::IN));
        // A call on one channel may have queued packets for another that was already looked at, and
        // those wake nobody, so look again soon.
        let woken = wait(&mut fds, Some(Duration::from_millis(if lively { 2 } else { 100 })))?;
        if fds.last().is_some_and(|socket| socket.revents() == PollFlags::IN) {
            self.heard = Instant::now();
        }
        Ok(woken)
    }

    /// Gives up each channel that has waited for the server as long as it can, and with the last one
    /// the connection. Openings move to a new connection, since this one may be what is broken.
    fn bear_silence(&mut self) -> io::Result<()> {
        let silence = self.heard.elapsed();
        let limit = match &self.opening {
            Some((request, _)) if self.fresh => request.patience.max(AFTER_GREETING),
            _ => SILENCE_LIMIT,
        };
        if silence <= limit {
            return Ok(());
        }
        self.usable.store(false, Ordering::SeqCst);
        self.opening = None;
        self.relays.iter_mut().filter(|relay| relay.patience() < silence).for_each(Relay::abandon);
        if self.relays.iter().all(|relay| relay.patience() < silence) {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

fn explain(refusal: &str) -> OpenError {
    if refusal.contains("prohibited") {
        OpenError::Forbidden
    } else if refusal.contains("connect failed") {
        OpenError::Refused("the connection was refused, there is no route, or the name does not resolve there".into())
    } else {
        OpenError::Refused(refusal.into())
    }
}
