//! Which key each Secret is under, as etcd has it. The API never shows that.

use kprov_contract::prelude::*;
use kprov_ssh::Pool;

use crate::etcd::Range;
use crate::kubernetes::resources::Cluster;

/// How an API server begins what it has encrypted. The key's name and a colon follow.
const MARK: &[u8] = b"k8s:enc:secretbox:v1:";

/// Stands for however an adopted cluster stored its Secrets, in the clear included. It sorts before every other name.
pub const ADOPTED: &str = "adopted";

pub struct Secret {
    /// `NAMESPACE/NAME`
    pub name: String,
    /// [`ADOPTED`] if it is under none of kprov's.
    pub key: String,
}

pub struct Secrets {
    range: Range,
    folder: String,
}

impl Secrets {
    /// `prefix` is the API servers' `--etcd-prefix`.
    pub async fn open(pool: &Pool, ctx: &Context, cluster: &Cluster, prefix: &str) -> Result<Secrets> {
        let etcd = cluster.etcd_id.as_ref().context("its kubernetes_cluster has no `etcd_id`")?;
        let parts = prefix.split('/').filter(|part| !["", "."].contains(part));
        let folder = format!("/{}", parts.chain(["secrets"]).join("/"));
        Ok(Secrets { range: Range::open(pool, ctx, etcd, &folder).await?, folder })
    }

    pub async fn page(&mut self) -> Result<Option<Vec<Secret>>> {
        let secret = |(path, value): (Vec<u8>, Vec<u8>)| {
            let key = value.strip_prefix(MARK).and_then(|rest| rest.split(|byte| *byte == b':').next());
            let key = key.filter(|key| key.starts_with(b"kprov")).unwrap_or(ADOPTED.as_bytes());
            let name = path.get(self.folder.len() + 1..).unwrap_or_default();
            Secret { name: String::from_utf8_lossy(name).into(), key: String::from_utf8_lossy(key).into() }
        };
        Ok(self.range.page().await?.map(|page| page.into_iter().map(secret).collect()))
    }

    /// The first that is under such a key.
    pub async fn find(mut self, is_wanted: impl Fn(&str) -> bool) -> Result<Option<Secret>> {
        while let Some(page) = self.page().await? {
            if let Some(found) = page.into_iter().find(|secret| is_wanted(&secret.key)) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
