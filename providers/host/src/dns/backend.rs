//! Where a zone's records are kept.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::{self, SetKey};
use kprov_lang::Value;
use kprov_ssh::Pool;

use super::server::Server;
use super::zone_file::ZoneFile;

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

pub enum Backend {
    Server(Box<Server>),
    File(ZoneFile),
}

impl Backend {
    pub async fn open(pool: &Pool, ctx: &Context, zone: &Value) -> Result<Backend> {
        let origin = data::name(zone.text("name"))?;
        Ok(match zone.attr("file").as_str() {
            Some(file) => Backend::File(ZoneFile { path: ctx.dir().join(file), origin }),
            None => {
                let via: Vec<_> = zone.texts("via").map(String::from).collect();
                Backend::Server(Box::new(Server::connect(&pool.dialer_untyped(ctx, None, &via)?, origin, zone).await?))
            }
        })
    }

    /// Answers for every key, with an empty set where there is certainly no record.
    pub async fn lookup(&mut self, keys: BTreeSet<SetKey>) -> Result<HashMap<SetKey, Set>> {
        match self {
            Backend::Server(server) => server.lookup(keys).await,
            Backend::File(file) => {
                let file = file.clone();
                tokio::task::spawn_blocking(move || file.lookup(keys)).await?
            }
        }
    }

    /// Makes all of the edits, in order, or none.
    pub async fn apply(&mut self, edits: Vec<Edit>) -> Result<()> {
        match self {
            _ if edits.is_empty() => Ok(()),
            Backend::Server(server) => server.apply(&edits).await,
            Backend::File(file) => {
                let file = file.clone();
                tokio::task::spawn_blocking(move || file.apply(&edits)).await?
            }
        }
    }
}

/// One record can't be in the zone, though the others of its update could.
#[derive(Debug)]
pub struct Conflict(pub String);

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Conflict {}

pub fn alias_conflict<T>(key: &SetKey) -> Result<T> {
    let advice = "a name with a CNAME can have no other record; remove the one that is in the way";
    Err(Conflict(format!("cannot add {key}: {advice}")).into())
}
