//! Which rotations take the worth out of private keys that may be in other hands.

use kprov_contract::prelude::*;
use openssl::pkey::{PKey, Public};

use super::signer::Signer;
use super::{pem, x509};

/// The public halves of the private keys among these texts, and the certificates for those keys.
pub fn public_parts<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> BTreeSet<String> {
    let keys: Vec<_> = texts.clone().filter_map(|text| x509::private_key(text).ok()).collect();
    let certificates = texts.filter_map(|text| x509::certificate(text).ok());
    let usable = certificates.filter(|certificate| keys.iter().any(|key| x509::is_for(certificate, key)));
    let public = keys.iter().filter_map(|key| Some(pem::encode("PUBLIC KEY", &key.public_key_to_der().ok()?)));
    public.chain(usable.filter_map(|certificate| x509::to_pem([&certificate]).ok())).collect()
}

/// The commands that end the signers' trust in the holder of these [`public_parts`].
pub fn remedies<'a>(parts: &[&str], signers: impl Iterator<Item = Partial<'a, Signer>>) -> Vec<String> {
    let keys: Vec<_> = parts.iter().filter_map(|part| public_key(part)).collect();
    let certificates: Vec<_> = parts.iter().filter_map(|part| x509::certificate(part).ok()).collect();
    let admits = |trusted: &str| {
        let issued = |ca| certificates.iter().any(|certificate| x509::has_signed(&ca, certificate));
        public_key(trusted).is_some_and(|own| keys.iter().any(|key| key.public_eq(&own)))
            || x509::certificate(trusted).is_ok_and(issued)
    };
    let admitting = signers.filter(|signer| signer.texts(Signer::TRUSTED_PEMS).any(admits));
    let (authorities, bare): (Vec<_>, Vec<_>) = admitting.partition(|signer| Signer::is_authority(*signer));
    let names = Vec::from_iter(BTreeSet::from_iter(authorities.iter().filter_map(|signer| signer.text(Signer::NAME))));
    let ca = (!names.is_empty()).then(|| format!("kprov rotate ca {}", names.join(" ")));
    ca.into_iter().chain((!bare.is_empty()).then(|| "kprov rotate service-account-key".into())).collect()
}

fn public_key(text: &str) -> Option<PKey<Public>> {
    match x509::certificate(text) {
        Ok(certificate) => certificate.public_key().ok(),
        Err(_) => PKey::public_key_from_der(&pem::first(text, "PUBLIC KEY").ok()?.1).ok(),
    }
}
