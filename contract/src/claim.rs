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
}
