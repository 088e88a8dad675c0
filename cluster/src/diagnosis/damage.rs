//! What tells a cause from its consequences.
//!
//! Each finding says which pieces of the cluster it breaks, and which would explain it if they were broken. The state's
//! graph cannot say that alone: a kubelet waits for every etcd member, and works without one of them.

use std::collections::HashMap;

use kprov_state::Address;

/// Hosts go by their names, and clusters by their IDs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    /// Every finding breaks this.
    Anything,
    /// Every finding breaks the object that it is about.
    Object(Address),
    /// A DNS name, in its zone.
    Record(String),
    /// A DNS name, as some machine resolves it.
    Name(String),
    /// SSH at an address and port, which may be others' bastion.
    Door(String, u16),
    Host(String),
    /// Anything on a host that its node may need.
    OnHost(String),
    /// That of any host.
    OnSomeHost,
    /// What commands set up on a host, such as its firewall.
    Groundwork(String),
    Clock(String),
    /// A certificate that only the state has, such as an administrator's.
    Credentials,
    /// The certificates in state that have expired, and that this command renews.
    Expiry(&'static str),

    /// A host, and a systemd unit there.
    Unit(String, String),
    /// The etcd member on a host.
    Member(String),
    SomeMember(String),
    Alarm(String),
    Quorum(String),
    /// The API server on a host.
    Server(String),
    SomeServer(String),
    /// All of a cluster's API servers.
    Api(String),
    Endpoint(String),
    /// What turns a workload into pods: the leaders, and admission.
    Controllers(String),
    PodNetwork(String),
    ClusterDns(String),
    /// One Kubernetes object of an add-on.
    Part(Address, String),
}

impl Piece {
    pub fn record(name: &str) -> Piece {
        Piece::Record(plain(name))
    }

    pub fn name(name: &str) -> Piece {
        Piece::Name(plain(name))
    }
}

fn plain(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// The pieces that are known to be broken, each with the number of the finding that is its first cause.
#[derive(Default)]
pub struct Damage(HashMap<Piece, usize>);

impl Damage {
    pub fn has(&self, piece: &Piece) -> bool {
        self.0.contains_key(piece)
    }

    pub fn cause_of(&self, pieces: &[Piece]) -> Option<usize> {
        pieces.iter().find_map(|piece| self.0.get(piece).copied())
    }

    pub fn add(&mut self, pieces: impl IntoIterator<Item = Piece>, cause: usize) {
        for piece in pieces.into_iter().chain([Piece::Anything]) {
            self.0.entry(piece).or_insert(cause);
        }
    }
}
