//! Shares out file descriptors, so that peers can never take those that the server needs to answer them.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::net::UdpSocket;

/// The threads that read and write files. Each has one open at a time.
pub const FILE_THREADS: usize = 32;
/// For those threads, the listeners, TFTP's sockets, gRPC's own seats and Flatcar's downloads.
const RESERVED: usize = 128;
/// It bounds memory, since a connection holds up to 200 KiB.
const MOST_CONNECTIONS: usize = 4096;
const ENOUGH: usize = RESERVED + 2 * MOST_CONNECTIONS;
/// Room for a packet from each of a few thousand machines.
const UDP_BUFFER: usize = 4 << 20;

pub struct Budget {
    pub connections: usize,
    /// How many downloads may keep their file open.
    pub files: usize,
}

impl Budget {
    /// Raises the process's soft limit as far as is useful and allowed, and divides it.
    pub fn claim() -> Budget {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let useful = |limit: Option<u64>| limit.unwrap_or(u64::MAX).min(ENOUGH as u64);
        let (had, wanted) = (useful(current), useful(maximum));
        let raised = had < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
        let limit = if raised { wanted } else { had } as usize;
        let free = limit.saturating_sub(RESERVED).max(limit / 4);
        let connections = (free - free / 16).min(MOST_CONNECTIONS);
        Budget { connections, files: free - connections }
    }
}

/// Lets a socket hold a burst of requests, and replies to peers that don't answer ARP. What the system
/// won't grant costs only retransmissions.
pub fn widen(socket: &UdpSocket) {
    let _ = SockRef::from(socket).set_recv_buffer_size(UDP_BUFFER);
    let _ = SockRef::from(socket).set_send_buffer_size(UDP_BUFFER);
    // Root may exceed net.core.rmem_max.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(socket, UDP_BUFFER);
}
