//! A key in etcd that says whose data it is. A snapshot has nothing else that does, whoever took it.

use std::sync::LazyLock;

use kprov_contract::prelude::*;
use regex::bytes::Regex;

use super::client::Client;
use super::objects::Cluster;

const KEY: &str = "/kprov/cluster";

static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)kprov-etcd-cluster id=([!-~]{1,64}) ca=([0-9a-f]{32}) name=([!-~]{0,64}) \.")
        .expect("it is valid")
});

#[derive(PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("etcd {name} with the ID {id}")]
pub struct Origin {
    id: String,
    /// A digest of its CA and its data's key. A cluster that is founded again with both has another ID, and can read
    /// the old data.
    ca: String,
    name: String,
}

impl Origin {
    pub fn of(cluster: &Cluster) -> Result<Origin> {
        let keys = format!("{}{}", cluster.ca_cert_pem, cluster.data_key_digest.as_deref().unwrap_or_default());
        let ca = kprov_kit::digest::of_bytes(keys.as_bytes())[..32].to_owned();
        let name = cluster.name.chars().filter(char::is_ascii_graphic).take(64).collect();
        Ok(Origin { id: cluster.id.get()?.clone(), ca, name })
    }

    pub fn all_in(bytes: &[u8]) -> impl Iterator<Item = Origin> {
        VALUE.captures_iter(bytes).map(|found| {
            let [id, ca, name] = found.extract().1.map(|text| String::from_utf8_lossy(text).into_owned());
            Origin { id, ca, name }
        })
    }

    /// Several clusters may share a CA, so it counts only together with the name.
    pub fn is_kin(&self, other: &Origin) -> bool {
        self.id == other.id || (self.ca == other.ca && self.name == other.name)
    }

    /// Writes nothing if the key says so already.
    pub(super) async fn record(&self, client: &Client) -> Result<()> {
        let Origin { id, ca, name } = self;
        client.ensure(KEY, &format!("kprov-etcd-cluster id={id} ca={ca} name={name} .")).await
    }
}
