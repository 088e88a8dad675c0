//! The resource types of the `dns` provider, and what is read from a zone and done to it, wherever it is kept.

use kprov_contract::prelude::*;
use kprov_kit::dns::data::{self, SetKey};

/// An existing zone, and how to change it. Deleting this deletes its `dns_record`s and leaves the zone.
#[derive(Schema, Clone)]
#[schema(resource = "dns_zone", role = Connection)]
pub struct Zone {
    /// The zone's name, such as `example.com`.
    pub name: String,
    /// Its primary server, which takes RFC 2136 updates over TCP.
    pub server: Option<String>,
    /// The server's port.
    #[schema(default = 53, range = 1..=65_535)]
    pub port: u16,
    /// The key that signs requests and answers: its name, its algorithm (`hmac-sha256` by default, `hmac-sha384` or
    /// `hmac-sha512`) and its secret in base64.
    #[schema(sensitive)]
    pub tsig: Option<Tsig>,
    /// Names of SSH hosts. The first that answers reaches the server.
    #[schema(optional)]
    pub via: Vec<String>,
    /// A local zone file to edit instead. It is made if it is missing.
    #[schema(force_new)]
    pub file: Option<String>,
    /// The machine or network that the zone vanishes with.
    #[schema(lives_in)]
    pub machine_id: Option<String>,
    /// What records give as their `zone`.
    pub id: Computed<String>,
}

#[derive(Schema, Clone)]
pub struct Tsig {
    #[schema(required)]
    pub name: Option<String>,
    pub algorithm: Option<String>,
    #[schema(required)]
    pub secret: Option<String>,
}

impl Zone {
    pub(super) fn place(&self) -> String {
        place(Partial::of(&self.to_value()))
    }
}

/// Tells apart zones of the same name, as far as is known: " at 10.0.0.1:53".
pub fn place(zone: Partial<Zone>) -> String {
    match (zone.text(Zone::FILE), zone.text(Zone::SERVER), zone.known(Zone::PORT)) {
        (Some(file), ..) => format!(" in {file}"),
        (_, Some(server), Some(port)) => format!(" at {server}:{port}"),
        _ => String::new(),
    }
}

/// One value of a record set. Records with the same name and type make up one set.
#[derive(Schema, Clone)]
#[schema(resource = "dns_record")]
pub struct Record {
    /// The `id` of a `dns_zone`.
    #[schema(lives_in)]
    pub zone: Ref<Zone>,
    /// Its whole name, a name relative to the zone, or `@`.
    pub name: String,
    /// Its type.
    #[schema(rename = "type", one_of = data::TYPES, force_new)]
    pub kind: String,
    /// An address, a whole name, `PRIORITY WEIGHT PORT TARGET` for SRV, or TXT's text without quotes.
    pub value: Marked<String>,
    /// How many seconds it may be cached. A set has one TTL.
    #[schema(default = 300, range = 0..=i32::MAX.into())]
    pub ttl: u32,
    /// Whether to remove values of the set that no record in state owns. The plan lists them.
    #[schema(default = false)]
    pub prune: bool,
    /// Like `prune`, and the plan fails if another record is in the set.
    #[schema(default = false)]
    pub exclusive: bool,
    /// Its whole name, in lower case and without a final dot.
    #[schema(derived_from(name))]
    pub fqdn: Computed<String>,
    /// Values of the set that no record in state owns. One record of the set lists them.
    pub foreign_values: Computed<Marked<Vec<String>>>,
    /// Names this record in state.
    pub id: Computed<String>,
}

impl Record {
    pub(super) fn owns(&self) -> Result<SetValue, Diagnostic> {
        Ok(SetValue::new(set_key(self.fqdn.get()?, &self.kind), &self.value))
    }

    /// Whether it removes the values of its set that no record owns.
    pub(super) fn prunes(&self) -> bool {
        self.prune || self.exclusive
    }
}

/// [`Record::prunes`], as far as is known.
pub fn prunes(record: Partial<Record>) -> bool {
    record.is(Record::PRUNE) || record.is(Record::EXCLUSIVE)
}

fn set_key(fqdn: &str, kind: &str) -> SetKey {
    SetKey { name: format!("{fqdn}."), kind: kind.into() }
}

pub fn set_of(record: Partial<Record>) -> Option<SetKey> {
    Some(set_key(record.text(Record::FQDN)?, record.text(Record::KIND)?))
}

/// A set, and one of its values in canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SetValue {
    pub key: SetKey,
    pub value: String,
}

impl SetValue {
    fn new(key: SetKey, value: &str) -> SetValue {
        // A value that was edited by hand need not be one that kprov would write.
        SetValue { value: data::value(&key.kind, value).unwrap_or_else(|_| value.into()), key }
    }

    pub fn of(record: Partial<Record>) -> Option<SetValue> {
        Some(SetValue::new(set_of(record)?, record.text(Record::VALUE)?))
    }
}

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
