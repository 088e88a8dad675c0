//! The resource types of the `dns` provider.

use kprov_contract::prelude::*;
use kprov_kit::dns::data;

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
    pub name: String,
    pub algorithm: Option<String>,
    pub secret: String,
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
