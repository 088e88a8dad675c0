//! matchbox's objects and its gRPC messages. Messages with the same fields share one type.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Deserializer, Serialize};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub profile: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub selector: Labels,
    /// A JSON object, or nothing.
    #[prost(bytes = "vec", tag = "5")]
    pub metadata: Vec<u8>,
}

impl Group {
    pub fn metadata(&self) -> serde_json::Result<serde_json::Map<String, serde_json::Value>> {
        if self.metadata.is_empty() {
            return Ok(serde_json::Map::new());
        }
        serde_json::from_slice(&self.metadata).map(Option::unwrap_or_default)
    }
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub name: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub ignition_id: String,
    #[prost(string, tag = "4")]
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub cloud_id: String,
    #[prost(message, optional, tag = "5")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<NetBoot>,
    #[prost(string, tag = "6")]
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub generic_id: String,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct NetBoot {
    #[prost(string, tag = "1")]
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub kernel: String,
    #[prost(string, repeated, tag = "2")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub initrd: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub args: Vec<String>,
}

/// matchbox reads `null` as empty.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(json: D) -> Result<T, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

/// The request of every Get and Delete.
#[derive(Clone, PartialEq, Message)]
pub struct Name {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct OneGroup {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OneProfile {
    #[prost(message, optional, tag = "1")]
    pub profile: Option<Profile>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Profiles {
    #[prost(message, repeated, tag = "1")]
    pub profiles: Vec<Profile>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NamedConfig {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub config: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Config {
    #[prost(bytes = "vec", tag = "1")]
    pub config: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Select {
    #[prost(btree_map = "string, string", tag = "1")]
    pub labels: Labels,
}
