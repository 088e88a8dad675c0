//! How kprov proves itself to a cluster, and whom it trusts there.

use anyhow::{Context as _, Result};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::{client, mint_client_cert};
use kprov_lang::Value;
use reqwest::{Certificate, ClientBuilder, Identity};

#[derive(Clone)]
pub struct Credentials {
    roots: Vec<Certificate>,
    identity: Identity,
}

impl Credentials {
    /// From a cluster's `ca_cert_pem`, with its `client_cert_pem` and `client_key_pem` or else a
    /// certificate for `groups` that its `ca_key_pem` signs now.
    pub fn of(cluster: &Value, groups: &[&str]) -> Result<Credentials> {
        let bundle = cluster.text("ca_cert_pem");
        let roots = client::roots(bundle).context("cannot read `ca_cert_pem`")?;
        let identity = match cluster.attr("ca_key_pem").as_str() {
            Some(key) => {
                let minted = mint_client_cert(bundle, key, "kprov", groups)?;
                client::identity(&minted.cert_pem, &minted.key_pem)?
            }
            None => client::identity(cluster.text("client_cert_pem"), cluster.text("client_key_pem"))?,
        };
        Ok(Credentials { roots, identity })
    }

    pub fn client(&self, builder: ClientBuilder) -> Result<reqwest::Client> {
        Ok(builder.tls_certs_only(self.roots.clone()).identity(self.identity.clone()).http1_only().build()?)
    }
}
