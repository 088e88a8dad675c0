//! What is read from a zone and done to it, wherever it is kept.

use kprov_contract::prelude::*;
use kprov_kit::dns::data::SetKey;

/// What a zone holds for one name and type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub ttl: u32,
    /// Canonical.
    pub values: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// Adds the value if it is missing, and gives the whole set the TTL.
    Add(SetKey, String, u32),
    Remove(SetKey, String),
}

/// One record can't be in the zone, though the others of its update could.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

pub fn alias_conflict<T>(key: &SetKey) -> Result<T> {
    let advice = "a name with a CNAME can have no other record; remove the one that is in the way";
    Err(Conflict(format!("cannot add {key}: {advice}")).into())
}
