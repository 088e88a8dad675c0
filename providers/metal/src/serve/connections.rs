//! Accepts TCP connections while there are seats for them, and hangs up on peers that only take up a seat.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use http_body_util::BodyExt as _;
use kprov_contract::prelude::*;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::Log;

/// How long a peer may keep the server waiting.
struct Patience {
    usually: Duration,
    /// While another waits for a seat.
    crowded: Duration,
}

/// For a whole request, however it trickles in.
const REQUEST: Patience = Patience { usually: Duration::from_secs(20), crowded: Duration::from_secs(2) };
/// For a peer that has shown a certificate. An apply is silent for as long as its machines install.
const KNOWN_PEER: Patience = Patience { usually: Duration::MAX, crowded: Duration::from_secs(10) };
/// For a peer to take any more of an answer.
const READING: Patience = Patience { usually: Duration::from_secs(60), crowded: Duration::from_secs(10) };

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
const BACKLOG: i32 = 4096;

pub async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await.and_then(|it| SockRef::from(&it).listen(BACKLOG).map(|()| it));
    listener.with_context(|| format!("cannot listen on {address} (expected HOST:PORT)"))
}

/// The seats that all listeners share.
pub struct Room {
    size: usize,
    seats: Arc<Semaphore>,
    /// How many listeners have a peer that they cannot seat.
    waiting: AtomicUsize,
    complained: Mutex<Option<Instant>>,
    log: Log,
}

impl Room {
    pub fn new(size: usize, log: Log) -> Arc<Room> {
        let seats = Arc::new(Semaphore::new(size));
        Arc::new(Room { size, seats, waiting: AtomicUsize::new(0), complained: Mutex::default(), log })
    }

    /// Runs `talk` for each connection, for ever. The listener has `own_seats` besides the shared ones.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        self: Arc<Self>,
        listener: TcpListener,
        own_seats: usize,
        talk: impl Fn(Connection, SocketAddr) -> F,
    ) -> Result<()> {
        let own = Arc::new(Semaphore::new(own_seats));
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    self.crowded(&format!("cannot accept a connection: {error}"), sleep(CHECK_INTERVAL)).await;
                    continue;
                }
            };
            let seat = self.seat(&own).await?;
            let _ = stream.set_nodelay(true);
            // Otherwise the kernel takes megabytes of a download that nobody reads.
            #[cfg(target_os = "linux")]
            let _ = SockRef::from(&stream).set_tcp_notsent_lowat(64 << 10);
            let visit = Visit::new();
            let (room, talk) = (self.clone(), talk(Connection { stream, visit: visit.clone() }, peer));
            tokio::spawn(async move {
                let outstayed = async {
                    while !visit.has_outstayed(room.waiting.load(Relaxed) > 0) {
                        sleep(CHECK_INTERVAL).await;
                    }
                };
                tokio::select! {
                    // What has arrived counts, however late a busy server gets to it.
                    biased;
                    () = talk => {}
                    () = outstayed => if visit.0.lock().unread {
                        room.log.say(format!("{} stopped reading, and was disconnected", peer.ip()));
                    }
                }
                drop(seat);
            });
        }
    }

    async fn seat(&self, own: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        if let Ok(seat) = self.seats.clone().try_acquire_owned().or_else(|_| own.clone().try_acquire_owned()) {
            return Ok(seat);
        }
        let either = async {
            tokio::select! {
                seat = self.seats.clone().acquire_owned() => seat,
                seat = own.clone().acquire_owned() => seat,
            }
        };
        let why = format!("all {} connections are in use, so new ones wait and idle ones are closed", self.size);
        Ok(self.crowded(&why, either).await?)
    }

    /// Has little patience with idle peers until `wait` ends.
    async fn crowded<T>(&self, why: &str, wait: impl Future<Output = T>) -> T {
        if let mut complained = self.complained.lock()
            && complained.is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL)
        {
            *complained = Some(Instant::now());
            self.log.say(why);
        }
        self.waiting.fetch_add(1, Relaxed);
        let outcome = wait.await;
        self.waiting.fetch_sub(1, Relaxed);
        outcome
    }
}

/// Which side of a connection is waiting for the other, and since when.
#[derive(Clone)]
pub struct Visit(Arc<Mutex<State>>);

struct State {
    since: Instant,
    /// The answers that the server is still working on.
    answering: usize,
    /// The peer has yet to take what was last written.
    unread: bool,
    known: bool,
}

impl Visit {
    fn new() -> Visit {
        Visit(Arc::new(Mutex::new(State { since: Instant::now(), answering: 0, unread: false, known: false })))
    }

    pub fn mark_known(&self) {
        self.0.lock().known = true;
    }

    /// The time that `answer` and its body take is not held against the peer.
    pub async fn answer(self, answer: impl Future<Output = Response>) -> Response {
        self.0.lock().answering += 1;
        let answering = Answering(self);
        // The body owns this closure, so the answer lasts until the body is dropped.
        let hold = move |error| {
            let _held = &answering;
            error
        };
        answer.await.map(|body| Body::new(body.map_err(hold)))
    }

    fn has_outstayed(&self, crowded: bool) -> bool {
        let state = self.0.lock();
        let patience = match *state {
            State { unread: true, .. } => READING,
            State { answering: 1.., .. } => return false,
            State { known: true, .. } => KNOWN_PEER,
            _ => REQUEST,
        };
        state.since.elapsed() > if crowded { patience.crowded } else { patience.usually }
    }

    fn note_write<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let mut state = self.0.lock();
        if outcome.is_ready() || !state.unread {
            (state.since, state.unread) = (Instant::now(), outcome.is_pending());
        }
        outcome
    }
}

struct Answering(Visit);

impl Drop for Answering {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        (state.since, state.answering) = (Instant::now(), state.answering - 1);
    }
}

pub struct Connection {
    stream: TcpStream,
    pub visit: Visit,
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.visit.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
