//! Where a zone's records are kept.

use kprov_contract::prelude::*;
use kprov_kit::dns::data::{self, SetKey};
use kprov_ssh::Pool;

use super::objects::{Edit, Set, Zone};
use super::server::Server;
use super::zone_file::ZoneFile;

pub enum Backend {
    Server(Box<Server>),
    File(ZoneFile),
}

impl Backend {
    pub async fn open(pool: &Pool, ctx: &Context, zone: &Zone) -> Result<Backend> {
        let origin = data::name(&zone.name)?;
        Ok(match &zone.file {
            Some(file) => Backend::File(ZoneFile { path: ctx.dir().join(file), origin }),
            None => Backend::Server(Box::new(Server::connect(&pool.dialer(ctx, &zone.via)?, origin, zone).await?)),
        })
    }

    /// Answers for every key, with an empty set where there is certainly no record.
    pub async fn lookup(&mut self, keys: BTreeSet<SetKey>) -> Result<HashMap<SetKey, Set>> {
        match self {
            Backend::Server(server) => server.lookup(keys).await,
            Backend::File(file) => file.clone().lookup(keys).await,
        }
    }

    /// Makes all of the edits, in order, or none.
    pub async fn apply(&mut self, edits: Vec<Edit>) -> Result<()> {
        match self {
            _ if edits.is_empty() => Ok(()),
            Backend::Server(server) => server.apply(&edits).await,
            Backend::File(file) => file.clone().apply(edits).await,
        }
    }
}
