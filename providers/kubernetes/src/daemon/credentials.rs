//! How kprov proves itself to a cluster, and whom it trusts there.

use anyhow::{Context as _, Result};
use kprov_kit::tls::{client, mint_client_cert};
use reqwest::{Certificate, ClientBuilder, Identity};

#[derive(Clone)]
pub struct Credentials {
    roots: Vec<Certificate>,
    identity: Identity,
}

impl Credentials {
    /// With a certificate for `groups`, which the key of one of the CAs signs now.
    pub fn signed(ca_cert_pem: &str, ca_key_pem: &str, groups: &[&str]) -> Result<Credentials> {
        let (roots, minted) = (roots(ca_cert_pem)?, mint_client_cert(ca_cert_pem, ca_key_pem, "kprov", groups)?);
        Ok(Credentials { roots, identity: client::identity(&minted.cert_pem, &minted.key_pem)? })
    }

    pub fn given(ca_cert_pem: &str, cert_pem: &str, key_pem: &str) -> Result<Credentials> {
        Ok(Credentials { roots: roots(ca_cert_pem)?, identity: client::identity(cert_pem, key_pem)? })
    }

    pub fn client(&self, builder: ClientBuilder) -> Result<reqwest::Client> {
        Ok(builder.tls_certs_only(self.roots.clone()).identity(self.identity.clone()).http1_only().build()?)
    }
}

fn roots(bundle: &str) -> Result<Vec<Certificate>> {
    client::roots(bundle).context("cannot read `ca_cert_pem`")
}
