//! The messages of the plugin protocol, with the fields that kprov uses. Versions 5 and 6 number them alike, and
//! messages that have the same fields share a struct.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

/// The severity of a [`Finding`] that stops nothing.
pub const WARNING: i32 = 2;
pub const ABILITIES: Option<Abilities> = Some(Abilities { write_only: true });

/// A method's name in version 5 and in version 6.
pub type Method = [&'static str; 2];

pub const SCHEMAS: Method = ["GetSchema", "GetProviderSchema"];
pub const VALIDATE_SETTINGS: Method = ["PrepareProviderConfig", "ValidateProviderConfig"];
pub const VALIDATE_RESOURCE: Method = ["ValidateResourceTypeConfig", "ValidateResourceConfig"];
pub const VALIDATE_DATA: Method = ["ValidateDataSourceConfig", "ValidateDataResourceConfig"];
pub const CONFIGURE: Method = ["Configure", "ConfigureProvider"];
pub const STOP: Method = ["Stop", "StopProvider"];
pub const VALIDATE_EPHEMERAL: Method = ["ValidateEphemeralResourceConfig"; 2];
pub const UPGRADE: Method = ["UpgradeResourceState"; 2];
pub const READ: Method = ["ReadResource"; 2];
pub const PLAN: Method = ["PlanResourceChange"; 2];
pub const APPLY: Method = ["ApplyResourceChange"; 2];
pub const IMPORT: Method = ["ImportResourceState"; 2];
pub const MOVE: Method = ["MoveResourceState"; 2];
pub const READ_DATA: Method = ["ReadDataSource"; 2];
pub const OPEN: Method = ["OpenEphemeralResource"; 2];
pub const RENEW: Method = ["RenewEphemeralResource"; 2];
pub const CLOSE: Method = ["CloseEphemeralResource"; 2];
pub const CALL: Method = ["CallFunction"; 2];

/// A value, in one of two encodings.
#[derive(Clone, Message)]
pub struct Packed {
    #[prost(bytes = "bytes", tag = "1")]
    pub msgpack: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub json: Bytes,
}

#[derive(Clone, Message)]
pub struct Finding {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(string, tag = "3")]
    pub detail: String,
    #[prost(message, optional, tag = "4")]
    pub path: Option<Path>,
}

#[derive(Clone, Message)]
pub struct Path {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Step>,
}

/// Exactly one of them is set.
#[derive(Clone, Message)]
pub struct Step {
    #[prost(string, optional, tag = "1")]
    pub attribute: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub key: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub index: Option<i64>,
}

/// An object as a state has it.
#[derive(Clone, Message)]
pub struct Stored {
    #[prost(bytes = "bytes", tag = "1")]
    pub json: Bytes,
}

/// What kprov tells a plugin that it can do.
#[derive(Clone, Message)]
pub struct Abilities {
    #[prost(bool, tag = "2")]
    pub write_only: bool,
}

#[derive(Clone, Message)]
pub struct Moment {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

/// Each type's schema stays encoded until it is used, since there may be thousands.
#[derive(Clone, Message)]
pub struct Schemas {
    #[prost(message, optional, tag = "1")]
    pub provider: Option<Schema>,
    #[prost(map = "string, bytes", tag = "2")]
    pub resources: HashMap<String, Vec<u8>>,
    #[prost(map = "string, bytes", tag = "3")]
    pub data_sources: HashMap<String, Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub findings: Vec<Finding>,
    #[prost(message, optional, tag = "6")]
    pub manners: Option<Manners>,
    #[prost(map = "string, bytes", tag = "7")]
    pub functions: HashMap<String, Vec<u8>>,
    #[prost(map = "string, bytes", tag = "8")]
    pub ephemerals: HashMap<String, Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct Manners {
    #[prost(bool, tag = "1")]
    pub plans_deletions: bool,
    #[prost(bool, tag = "2")]
    pub schemas_optional: bool,
    #[prost(bool, tag = "3")]
    pub converts: bool,
}

#[derive(Clone, Message)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
}

/// The two protocols number an attribute's last fields differently, so each is decoded twice.
#[derive(Clone, Message)]
pub struct Block {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<NestedBlock>,
    #[prost(string, tag = "4")]
    pub description: String,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub ty: Bytes,
    #[prost(string, tag = "3")]
    pub description: String,
    #[prost(bool, tag = "4")]
    pub required: bool,
    #[prost(bool, tag = "5")]
    pub optional: bool,
    #[prost(bool, tag = "6")]
    pub computed: bool,
    #[prost(bool, tag = "7")]
    pub sensitive: bool,
}

#[derive(Clone, Message)]
pub struct Attribute5 {
    #[prost(bool, tag = "10")]
    pub write_only: bool,
}

#[derive(Clone, Message)]
pub struct Attribute6 {
    #[prost(message, optional, tag = "10")]
    pub objects: Option<Objects>,
    #[prost(bool, tag = "11")]
    pub write_only: bool,
}

#[derive(Clone, Message)]
pub struct Objects {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

#[derive(Clone, Message)]
pub struct NestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
    #[prost(int64, tag = "4")]
    pub min: i64,
    #[prost(int64, tag = "5")]
    pub max: i64,
}

#[derive(Clone, Message)]
pub struct Function {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Parameter>,
    #[prost(message, optional, tag = "2")]
    pub variadic: Option<Parameter>,
    #[prost(message, optional, tag = "3")]
    pub result: Option<Returned>,
}

#[derive(Clone, Message)]
pub struct Parameter {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub ty: Bytes,
    #[prost(bool, tag = "3")]
    pub takes_null: bool,
}

#[derive(Clone, Message)]
pub struct Returned {
    #[prost(bytes = "bytes", tag = "1")]
    pub ty: Bytes,
}

#[derive(Clone, Message)]
pub struct Settings {
    #[prost(message, optional, tag = "1")]
    pub config: Option<Packed>,
}

#[derive(Clone, Message)]
pub struct Configure {
    #[prost(string, tag = "1")]
    pub terraform_version: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<Packed>,
    #[prost(message, optional, tag = "3")]
    pub abilities: Option<Abilities>,
}

/// For validating any type, and for opening an ephemeral one.
#[derive(Clone, Message)]
pub struct Arguments {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<Packed>,
    #[prost(message, optional, tag = "3")]
    pub abilities: Option<Abilities>,
}

#[derive(Clone, Message)]
pub struct Verdict {
    #[prost(message, repeated, tag = "1")]
    pub findings: Vec<Finding>,
}

/// To the validation of settings, an upgrade, and the read of a data source.
#[derive(Clone, Message)]
pub struct Answer {
    #[prost(message, optional, tag = "1")]
    pub value: Option<Packed>,
    #[prost(message, repeated, tag = "2")]
    pub findings: Vec<Finding>,
}

#[derive(Clone, Message)]
pub struct Upgrade {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
    #[prost(message, optional, tag = "3")]
    pub stored: Option<Stored>,
}

#[derive(Clone, Message)]
pub struct Read {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<Packed>,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
    #[prost(message, optional, tag = "5")]
    pub abilities: Option<Abilities>,
}

/// To a read and to a move.
#[derive(Clone, Message)]
pub struct Found {
    #[prost(message, optional, tag = "1")]
    pub value: Option<Packed>,
    #[prost(message, repeated, tag = "2")]
    pub findings: Vec<Finding>,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
}

#[derive(Clone, Message)]
pub struct Apply {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<Packed>,
    #[prost(message, optional, tag = "3")]
    pub planned: Option<Packed>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<Packed>,
    #[prost(bytes = "bytes", tag = "5")]
    pub private: Bytes,
}

#[derive(Clone, Message)]
pub struct Plan {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<Packed>,
    #[prost(message, optional, tag = "3")]
    pub proposed: Option<Packed>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<Packed>,
    #[prost(bytes = "bytes", tag = "5")]
    pub private: Bytes,
    #[prost(message, optional, tag = "7")]
    pub abilities: Option<Abilities>,
}

#[derive(Clone, Message)]
pub struct Planned {
    #[prost(message, optional, tag = "1")]
    pub value: Option<Packed>,
    #[prost(message, repeated, tag = "2")]
    pub replace: Vec<Path>,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
    #[prost(message, repeated, tag = "4")]
    pub findings: Vec<Finding>,
    #[prost(bool, tag = "5")]
    pub is_legacy: bool,
}

#[derive(Clone, Message)]
pub struct Applied {
    #[prost(message, optional, tag = "1")]
    pub value: Option<Packed>,
    #[prost(bytes = "bytes", tag = "2")]
    pub private: Bytes,
    #[prost(message, repeated, tag = "3")]
    pub findings: Vec<Finding>,
}

#[derive(Clone, Message)]
pub struct Import {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(message, optional, tag = "3")]
    pub abilities: Option<Abilities>,
}

#[derive(Clone, Message)]
pub struct Imported {
    #[prost(message, repeated, tag = "1")]
    pub objects: Vec<ImportedObject>,
    #[prost(message, repeated, tag = "2")]
    pub findings: Vec<Finding>,
}

#[derive(Clone, Message)]
pub struct ImportedObject {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<Packed>,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
}

#[derive(Clone, Message)]
pub struct Move {
    #[prost(string, tag = "1")]
    pub source: String,
    #[prost(string, tag = "2")]
    pub from: String,
    #[prost(int64, tag = "3")]
    pub version: i64,
    #[prost(message, optional, tag = "4")]
    pub stored: Option<Stored>,
    #[prost(string, tag = "5")]
    pub to: String,
    #[prost(bytes = "bytes", tag = "6")]
    pub private: Bytes,
}

#[derive(Clone, Message)]
pub struct ReadData {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<Packed>,
    #[prost(message, optional, tag = "4")]
    pub abilities: Option<Abilities>,
}

#[derive(Clone, Message)]
pub struct Opened {
    #[prost(message, repeated, tag = "1")]
    pub findings: Vec<Finding>,
    #[prost(message, optional, tag = "2")]
    pub renew_at: Option<Moment>,
    #[prost(message, optional, tag = "3")]
    pub value: Option<Packed>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub private: Option<Bytes>,
}

/// For renewing an ephemeral resource, and for closing it.
#[derive(Clone, Message)]
pub struct Lease {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub private: Option<Bytes>,
}

#[derive(Clone, Message)]
pub struct Renewed {
    #[prost(message, repeated, tag = "1")]
    pub findings: Vec<Finding>,
    #[prost(message, optional, tag = "2")]
    pub renew_at: Option<Moment>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub private: Option<Bytes>,
}

#[derive(Clone, Message)]
pub struct Call {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub arguments: Vec<Packed>,
}

#[derive(Clone, Message)]
pub struct Called {
    #[prost(message, optional, tag = "1")]
    pub value: Option<Packed>,
    #[prost(message, optional, tag = "2")]
    pub error: Option<Complaint>,
}

#[derive(Clone, Message)]
pub struct Complaint {
    #[prost(string, tag = "1")]
    pub text: String,
}

/// Whose health is asked for.
#[derive(Clone, Message)]
pub struct Service {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// A piece of what a plugin has written to its standard output or error.
#[derive(Clone, Message)]
pub struct Printed {
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}
