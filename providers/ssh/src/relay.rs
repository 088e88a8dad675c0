//! One channel, relayed to local sockets without blocking.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use ssh2::{BlockDirections, Channel, Session};
use tokio::sync::oneshot;

/// A server that answers nothing for this long, keepalives included, is taken to be gone, except by
/// channels that have more patience.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(25);
const CHUNK: usize = 128 * 1024;

/// A session without a command runs the user's shell.
#[derive(Clone)]
pub(super) enum Purpose {
    Session { command: Option<String>, terminal: Option<Arc<Terminal>> },
    Tunnel { host: String, port: u16 },
}

pub(super) struct Terminal {
    pub name: String,
    /// Columns and rows. The server follows changes.
    pub size: Mutex<(u32, u32)>,
}

/// Our ends of an open channel, not blocking. Dropping them closes it.
pub(super) struct Opened {
    pub data: UnixStream,
    /// A session's standard error.
    pub errors: Option<UnixStream>,
    /// A session's exit status. The sender is dropped if the connection is lost first.
    pub exit: oneshot::Receiver<i32>,
}

/// A session that doesn't block, and its socket.
pub(super) struct Wire {
    pub session: Session,
    pub socket: OwnedFd,
    /// How long the server may leave what is sent unread.
    pub patience: Duration,
    scratch: std::cell::RefCell<Vec<u8>>,
}

impl Wire {
    pub fn new(session: Session, socket: OwnedFd) -> Wire {
        session.set_blocking(false);
        session.set_keepalive(true, 2);
        Wire { session, socket, patience: SILENCE_LIMIT, scratch: vec![0; CHUNK].into() }
    }

    /// Makes a libssh2 call; `None` means that it waits for the server. A half-sent packet can be
    /// finished only by repeating the same call, so that is done here before anything else is tried.
    pub fn call<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
        loop {
            match call() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                settled => return settled.map(Some),
            }
            if !matches!(self.session.block_directions(), BlockDirections::Outbound | BlockDirections::Both) {
                return Ok(None);
            }
            if !self.has_room(self.patience)? {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    /// libssh2 never finishes a half-sent keepalive, so one is sent only when it fits.
    pub fn ping(&self) -> io::Result<()> {
        if self.has_room(Duration::ZERO)? {
            self.session.keepalive_send()?;
        }
        Ok(())
    }

    /// With the socket shut, libssh2 frees channels without waiting for the server.
    pub fn hang_up(&self) {
        let _ = self.session.disconnect(None, "done", None);
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }

    fn has_room(&self, within: Duration) -> io::Result<bool> {
        wait(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(within))
    }
}

pub(super) fn kind(error: &ssh2::Error) -> ErrorKind {
    io::Error::from(ssh2::Error::from_errno(error.code())).kind()
}

/// Whether any of `fds` became ready in time.
pub(super) fn wait(fds: &mut [PollFd], timeout: Option<Duration>) -> io::Result<bool> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(fds, timeout.as_ref()))? > 0)
}

pub(super) fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (a, b) = UnixStream::pair()?;
    a.set_nonblocking(true)?;
    b.set_nonblocking(true)?;
    Ok((a, b))
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AskingForTerminal,
    Starting,
    Running,
    Closing,
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Open,
    Ended,
    EndSent,
}

/// A local socket, and what the server sent that it has not yet taken.
struct Outlet {
    socket: UnixStream,
    pending: Bytes,
}

pub(super) struct Relay {
    channel: Channel,
    purpose: Purpose,
    patience: Duration,
    phase: Phase,
    /// By stream: data, then a session's standard error. Input comes from the first.
    outlets: Vec<Outlet>,
    input: Input,
    unsent: Bytes,
    size: (u32, u32),
    exit: Option<oneshot::Sender<i32>>,
}

impl Relay {
    pub fn new(channel: Channel, purpose: Purpose, patience: Duration) -> io::Result<(Relay, Opened)> {
        let (phase, size) = match &purpose {
            Purpose::Session { terminal: Some(terminal), .. } => (Phase::AskingForTerminal, *terminal.size.lock()),
            Purpose::Session { .. } => (Phase::Starting, (0, 0)),
            Purpose::Tunnel { .. } => (Phase::Running, (0, 0)),
        };
        let mut outlets = Vec::new();
        let mut outlet = || {
            let (socket, theirs) = socket_pair()?;
            outlets.push(Outlet { socket, pending: Bytes::new() });
            io::Result::Ok(theirs)
        };
        let (sender, exit) = oneshot::channel();
        let opened = Opened { data: outlet()?, errors: (phase != Phase::Running).then(outlet).transpose()?, exit };
        let (input, unsent) = (Input::Open, Bytes::new());
        Ok((Relay { channel, purpose, patience, phase, outlets, input, unsent, size, exit: Some(sender) }, opened))
    }

    pub fn is_open(&self) -> bool {
        self.phase != Phase::Closed
    }

    /// How long a silence it outlasts.
    pub fn patience(&self) -> Duration {
        if matches!(self.phase, Phase::Closing | Phase::Closed) { Duration::ZERO } else { self.patience }
    }

    /// Lets its user find the connection lost, while other channels go on.
    pub fn abandon(&mut self) {
        if self.is_open() {
            self.phase = Phase::Closing;
            self.exit = None;
            self.outlets.iter().for_each(|outlet| drop(outlet.socket.shutdown(Shutdown::Both)));
        }
    }

    pub fn holds_session(&self) -> bool {
        self.is_open() && matches!(self.purpose, Purpose::Session { .. })
    }

    pub fn is_finished(&self) -> bool {
        !self.is_open() && self.outlets.iter().all(|outlet| outlet.pending.is_empty())
    }

    pub fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) {
        if self.phase == Phase::Running && self.input == Input::Open && self.unsent.is_empty() {
            fds.push(PollFd::new(&self.outlets[0].socket, PollFlags::IN));
        }
        let blocked = self.outlets.iter().filter(|outlet| !outlet.pending.is_empty());
        fds.extend(blocked.map(|outlet| PollFd::new(&outlet.socket, PollFlags::OUT)));
    }

    /// Does what can be done now, and says whether that was anything. An error ends the connection.
    pub fn step(&mut self, wire: &Wire) -> io::Result<bool> {
        let before = self.phase;
        let mut moved = self.deliver();
        match self.phase {
            Phase::AskingForTerminal | Phase::Starting => self.start(wire),
            Phase::Running => {
                moved |= self.send(wire)? | self.receive(wire)?;
                self.resize(wire)?;
                self.notice_end(wire)?;
            }
            Phase::Closing if wire.call(|| Ok(self.channel.close()?))?.is_some() => self.phase = Phase::Closed,
            Phase::Closing | Phase::Closed => {}
        }
        Ok(moved || self.phase != before)
    }

    fn start(&mut self, wire: &Wire) {
        let Purpose::Session { command, terminal } = &self.purpose else { return };
        let asking = terminal.as_ref().filter(|_| self.phase == Phase::AskingForTerminal);
        let (columns, rows) = self.size;
        let mut request = || match (asking, command) {
            (Some(terminal), _) => self.channel.request_pty(&terminal.name, None, Some((columns, rows, 0, 0))),
            (None, Some(command)) => self.channel.exec(command),
            (None, None) => self.channel.shell(),
        };
        match wire.call(|| Ok(request()?)) {
            Ok(None) => {}
            Ok(Some(())) => self.phase = if asking.is_some() { Phase::Starting } else { Phase::Running },
            Err(_) => self.phase = Phase::Closing,
        }
    }

    fn send(&mut self, wire: &Wire) -> io::Result<bool> {
        let mut moved = false;
        if self.input == Input::Open && self.unsent.is_empty() {
            let mut scratch = wire.scratch.borrow_mut();
            match self.outlets[0].socket.read(&mut scratch) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => self.input = Input::Ended,
                Ok(count) => self.unsent = Bytes::copy_from_slice(&scratch[..count]),
            }
        }
        while !self.unsent.is_empty() {
            let Some(count @ 1..) = wire.call(|| self.channel.write(&self.unsent))? else { break };
            self.unsent.advance(count);
            moved = true;
        }
        if self.input == Input::Ended && wire.call(|| Ok(self.channel.send_eof()?))?.is_some() {
            self.input = Input::EndSent;
        }
        Ok(moved)
    }

    fn receive(&mut self, wire: &Wire) -> io::Result<bool> {
        let mut moved = false;
        let mut scratch = wire.scratch.borrow_mut();
        for (id, outlet) in (0..).zip(&mut self.outlets) {
            // Reading nothing still drains the socket, which the other channels rely on.
            let room = if outlet.pending.is_empty() { CHUNK } else { 0 };
            if let Some(count @ 1..) = wire.call(|| self.channel.stream(id).read(&mut scratch[..room]))? {
                outlet.pending = Bytes::copy_from_slice(&scratch[..count]);
                moved = true;
            }
        }
        Ok(moved)
    }

    fn deliver(&mut self) -> bool {
        let mut moved = false;
        for outlet in self.outlets.iter_mut().filter(|outlet| !outlet.pending.is_empty()) {
            match outlet.socket.write(&outlet.pending) {
                Ok(count) => outlet.pending.advance(count),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => continue,
                Err(_) => {
                    outlet.pending.clear();
                    if self.phase == Phase::Running {
                        self.phase = Phase::Closing;
                    }
                }
            }
            moved = true;
        }
        moved
    }

    fn resize(&mut self, wire: &Wire) -> io::Result<()> {
        let Purpose::Session { terminal: Some(terminal), .. } = &self.purpose else { return Ok(()) };
        let size = *terminal.size.lock();
        if size != self.size && wire.call(|| Ok(self.channel.request_pty_size(size.0, size.1, None, None)?))?.is_some()
        {
            self.size = size;
        }
        Ok(())
    }

    fn notice_end(&mut self, wire: &Wire) -> io::Result<()> {
        if !self.holds_session() {
            // Nothing that kprov tunnels goes on after either side has finished.
            if self.input == Input::EndSent || self.channel.eof() {
                self.phase = Phase::Closing;
            }
        } else if self.exit.as_ref().is_some_and(oneshot::Sender::is_closed) {
            self.phase = Phase::Closing;
        } else if self.channel.eof() && wire.call(|| Ok(self.channel.wait_close()?))?.is_some() {
            // A command that a signal ended has the status 0.
            let signal = self.channel.exit_signal()?.exit_signal;
            let status = signal.map_or_else(|| self.channel.exit_status(), |it| Ok(128 + signal_number(&it)))?;
            let _ = self.exit.take().map(|exit| exit.send(status));
            self.phase = Phase::Closing;
        }
        if self.phase == Phase::Closing {
            let _ = self.outlets[0].socket.shutdown(Shutdown::Read);
        }
        Ok(())
    }
}

fn signal_number(name: &str) -> i32 {
    let known =
        [("HUP", 1), ("INT", 2), ("QUIT", 3), ("ABRT", 6), ("KILL", 9), ("SEGV", 11), ("PIPE", 13), ("TERM", 15)];
    known.iter().find(|(known, _)| *known == name).map_or(127, |(_, number)| *number)
}
