//! The OpenPGP signature on a release's list of checksums.

use anyhow::{Context as _, Result, bail};
use pgp::composed::{Deserializable as _, DetachedSignature, SignedPublicKey};
use pgp::packet::SignatureType;
use pgp::types::KeyDetails as _;

/// Gives the ID of the key that signed. One that has since expired counts, as in OpenTofu, since releases outlive keys.
pub fn verify<'a>(document: &[u8], signature: &[u8], keys: impl Iterator<Item = &'a str>) -> Result<String> {
    let signature = DetachedSignature::from_reader_single(signature).ok().context("its signature is damaged")?.0;
    for armoured in keys {
        let (key, _) =
            SignedPublicKey::from_string(armoured).ok().context("the registry's signing key for it is damaged")?;
        let is_revoked = |signatures: &[pgp::packet::Signature]| {
            signatures.iter().any(|it| it.typ() == Some(SignatureType::SubkeyRevocation))
        };
        let mut subkeys = key
            .public_subkeys
            .iter()
            .filter(|it| !is_revoked(&it.signatures) && it.verify_bindings(&key.primary_key).is_ok());
        if signature.verify(&key.primary_key, document).is_ok()
            || subkeys.any(|it| signature.verify(&it.key, document).is_ok())
        {
            let id = key.legacy_key_id().to_string().to_uppercase();
            if !key.details.revocation_signatures.is_empty() {
                bail!("it is signed by the key {id}, which is revoked");
            }
            return Ok(id);
        }
    }
    bail!(
        "the signature on its checksums is not one by a key that the registry has for it, so they are damaged or forged"
    )
}
