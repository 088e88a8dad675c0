//! What a platform's resource says of itself, so that the checks across providers need no list of platforms.

use crate::common::*;

/// A value, which may be unknown, and the argument that a finding about it points at.
#[derive(Clone, Debug)]
pub struct Argument {
    pub name: &'static str,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Claim {
    /// No other machine may have it.
    Mac(Argument),
    /// No other machine may have it.
    Address(Argument),
    /// A machine is given it at boot, where it is no secret.
    BootData(Argument),
    /// It writes DNS records, with one value or a collection of them. `None` is unknown.
    Records { name: Option<String>, kind: Option<String>, values: Value },
    /// It is a machine. Its size is some values, each with the words that follow it.
    Machine { size: Vec<(Value, &'static str)>, erased: Erased },
    /// It is yet to see an installation finish, and until then offers an installer to the machine with this `id`.
    Installer { machine: String },
    /// It lets traffic in from a range of addresses, which is null where it comes from other machines.
    Ingress { protocol: Value, ports: [Value; 2], range: Value },
}

/// When all that is on a machine's disk is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Erased {
    /// The disk was there before. The notes of the creation say so.
    OnCreation,
    OnDeletion,
}
