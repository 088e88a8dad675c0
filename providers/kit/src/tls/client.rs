//! The certificates and keys that users give for kprov's own TLS connections.

use kprov_contract::prelude::*;
use reqwest::{Certificate, Identity};

use super::x509::{self, Authority};

pub fn roots(text: &str) -> Result<Vec<Certificate>> {
    x509::certificates(text)?.iter().map(|root| Ok(Certificate::from_der(&root.to_der()?)?)).collect()
}

/// A client's certificates with its own first, and its key, as every TLS library reads them.
pub fn pair(cert_pem: &str, key_pem: &str) -> Result<(String, String)> {
    let mut chain = x509::certificates(cert_pem).context("cannot read the client's certificate")?;
    let key = x509::private_key(key_pem).context("cannot read the client's key")?;
    let own = chain.iter().position(|certificate| x509::is_for(certificate, &key));
    chain[..=own.context("the client's key does not match its certificate")?].rotate_right(1);
    Ok((x509::to_pem(&chain)?, String::from_utf8(key.private_key_to_pem_pkcs8()?)?))
}

pub fn identity(cert_pem: &str, key_pem: &str) -> Result<Identity> {
    let (chain, key) = pair(cert_pem, key_pem)?;
    Identity::from_pem((chain + &key).as_bytes()).context("cannot use the client's certificate and key")
}

/// Refuses a bundle of CAs' certificates that is given and cannot be read.
pub fn check_roots<R, V>(draft: &Draft<R>, bundle: Field<R, V>) -> Result<(), Diagnostic> {
    judge(draft, bundle, draft.text(bundle).map(roots))
}

/// Refuses a key that is given and is not that of a CA in the bundle.
pub fn check_authority<R, V, W>(draft: &Draft<R>, bundle: Field<R, V>, key: Field<R, W>) -> Result<(), Diagnostic> {
    judge(draft, key, draft.text(bundle).zip(draft.text(key)).map(|(bundle, key)| Authority::new(bundle, key)))
}

/// Refuses a client's certificate and key that are given and cannot be used together.
pub fn check_identity<R, V, W>(draft: &Draft<R>, cert: Field<R, V>, key: Field<R, W>) -> Result<(), Diagnostic> {
    judge(draft, cert, draft.text(cert).zip(draft.text(key)).map(|(cert, key)| identity(cert, key)))
}

fn judge<R, V, T>(draft: &Draft<R>, field: Field<R, V>, outcome: Option<Result<T>>) -> Result<(), Diagnostic> {
    outcome.transpose().map(drop).map_err(|error| draft.invalid(field, format!("invalid `{field}`: {error:#}")))
}
