//! Read-only TFTP (RFC 1350), with the `blksize` and `tsize` options that PXE firmware asks for.
//!
//! Transfers share a few sockets, so a slow or silent client uses up no descriptor.

use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use kprov_contract::prelude::*;
use tokio::net::UdpSocket;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use super::files::{self, Files};
use super::{Log, budget};

const READ: u8 = 1;
const WRITE: u8 = 2;
const DATA: u8 = 3;
const ACK: u8 = 4;
const ERROR: u8 = 5;
const OPTIONS_ACK: u8 = 6;

const OTHER: u8 = 0;
const NOT_FOUND: u8 = 1;
const FORBIDDEN: u8 = 2;
const ILLEGAL: u8 = 4;

/// The most that fits an Ethernet frame.
const LARGEST_BLOCK: u64 = 1468;
/// How much of its file a transfer holds.
const PIECE: u64 = 16 << 10;
const MOST_TRANSFERS: usize = 8192;
const LANES: usize = 16;
/// How often a packet is sent, a second apart, to a client that has never answered, and to one that has.
const FIRST_TRIES: usize = 5;
const TRIES: usize = 15;

/// The start of a client's packet: its operation, and a block's number or an error's.
type Reply = [u8; 4];

/// A socket that carries up to one transfer for each client.
struct Lane {
    socket: UdpSocket,
    clients: Mutex<HashMap<SocketAddr, mpsc::Sender<Reply>>>,
}

struct Client {
    lane: Arc<Lane>,
    address: SocketAddr,
    replies: mpsc::Receiver<Reply>,
    tries: usize,
}

pub struct Server {
    socket: UdpSocket,
    lanes: Vec<Arc<Lane>>,
}

/// Opens the transfers' sockets.
pub async fn open(socket: UdpSocket) -> Result<Server> {
    budget::widen(&socket);
    let mut lanes = Vec::new();
    for _ in 0..LANES {
        let socket = UdpSocket::bind((socket.local_addr()?.ip(), 0)).await.context("cannot open a socket for TFTP")?;
        budget::widen(&socket);
        let lane = Arc::new(Lane { socket, clients: Mutex::default() });
        tokio::spawn(lane.clone().pass_on_replies());
        lanes.push(lane);
    }
    Ok(Server { socket, lanes })
}

pub async fn serve(Server { socket, mut lanes }: Server, root: PathBuf, files: Files, log: Log) -> Result<()> {
    let transfers = Arc::new(Semaphore::new(MOST_TRANSFERS));
    let mut buffer = [0; 1024];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
        let [0, operation @ (READ | WRITE), ref rest @ .., 0] = buffer[..length] else { continue };
        // A client that gets no answer asks again.
        let Ok(turn) = transfers.clone().try_acquire_owned() else { continue };
        lanes.rotate_left(1);
        let Some(mut client) = lanes.iter().find_map(|lane| lane.admit(peer)) else { continue };
        let words: Vec<_> = String::from_utf8_lossy(rest).split('\0').map(str::to_owned).collect();
        let (root, files, log) = (root.clone(), files.clone(), log.clone());
        tokio::spawn(async move {
            let outcome = transfer(&mut client, operation, &words, &root, &files).await;
            let outcome = outcome.map_or_else(|error| format!("not sent: {error:#}"), |size| format!("{size} bytes"));
            log.say(format!("{} TFTP {} {outcome}", peer.ip(), words[0]));
            drop(turn);
        });
    }
}

/// `words` holds the file's name, the mode, and then each option's name and value.
async fn transfer(client: &mut Client, operation: u8, words: &[String], root: &Path, files: &Files) -> Result<u64> {
    if operation == WRITE {
        return client.refuse(FORBIDDEN, "this server is read-only").await;
    }
    if !words.get(1).is_some_and(|mode| mode.eq_ignore_ascii_case("octet")) {
        return client.refuse(ILLEGAL, "only octet mode is served").await;
    }
    let file = match files.open(root, words[0].trim_start_matches('/')).await {
        Ok(file) => file,
        Err(error) if files::is_unreadable(&error) => return client.refuse(OTHER, &error.to_string()).await,
        Err(_) => return client.refuse(NOT_FOUND, "no such file").await,
    };
    let size = file.size;

    let (mut block_size, mut accepted) = (512, String::new());
    for option in words[2..].chunks_exact(2) {
        let name = option[0].to_ascii_lowercase();
        let value = match (name.as_str(), option[1].parse::<u64>()) {
            ("blksize", Ok(asked @ 8..)) => {
                block_size = asked.min(LARGEST_BLOCK);
                block_size
            }
            ("tsize", _) => size,
            _ => continue,
        };
        accepted.extend([&name, "\0", &value.to_string(), "\0"]);
    }
    if !accepted.is_empty() {
        client.deliver(&[&[0, OPTIONS_ACK], accepted.as_bytes()].concat(), 0).await?;
    }
    let (piece_size, mut block) = (PIECE / block_size * block_size, 0u16);
    for offset in (0..size).step_by(piece_size as usize) {
        for data in file.clone().read(offset, piece_size.min(size - offset)).await?.chunks(block_size as usize) {
            block = block.wrapping_add(1);
            client.deliver_data(data, block).await?;
        }
    }
    // Only a short block ends a file.
    if size.is_multiple_of(block_size) {
        client.deliver_data(&[], block.wrapping_add(1)).await?;
    }
    Ok(size)
}

impl Lane {
    fn admit(self: &Arc<Self>, address: SocketAddr) -> Option<Client> {
        let mut clients = self.clients.lock();
        let Entry::Vacant(place) = clients.entry(address) else { return None };
        let (sender, replies) = mpsc::channel(8);
        place.insert(sender);
        Some(Client { lane: self.clone(), address, replies, tries: FIRST_TRIES })
    }

    async fn pass_on_replies(self: Arc<Self>) {
        let mut reply = Reply::default();
        loop {
            if let Ok((4.., from)) = self.socket.recv_from(&mut reply).await
                && let Some(transfer) = self.clients.lock().get(&from)
            {
                // One that is dropped is as good as lost on the way.
                let _ = transfer.try_send(reply);
            }
        }
    }
}

impl Client {
    async fn refuse(&self, code: u8, why: &str) -> Result<u64> {
        self.lane.socket.send_to(&[&[0, ERROR, 0, code], why.as_bytes(), &[0]].concat(), self.address).await?;
        bail!("{why}")
    }

    async fn deliver_data(&mut self, data: &[u8], block: u16) -> Result<()> {
        self.deliver(&[&[0, DATA], &block.to_be_bytes(), data].concat(), block).await
    }

    /// Sends a packet until it is acknowledged. A repeated older acknowledgement resends nothing.
    async fn deliver(&mut self, packet: &[u8], block: u16) -> Result<()> {
        let [high, low] = block.to_be_bytes();
        for _ in 0..self.tries {
            self.lane.socket.send_to(packet, self.address).await?;
            let deadline = Instant::now() + Duration::from_secs(1);
            while let Ok(Some(reply)) = timeout_at(deadline, self.replies.recv()).await {
                ensure!(reply[..2] != [0, ERROR], "the client stopped it, as firmware does after asking the size");
                if reply == [0, ACK, high, low] {
                    self.tries = TRIES;
                    return Ok(());
                }
            }
        }
        bail!("the client stopped answering")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.lane.clients.lock().remove(&self.address);
    }
}
