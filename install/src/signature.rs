//! The OpenPGP signature on a release's list of checksums.

use anyhow::{Context as _, Result, bail};
use itertools::Itertools as _;
use pgp::composed::{Deserializable as _, DetachedSignature, SignedPublicKey};
use pgp::packet::SignatureType;
use pgp::types::KeyDetails as _;

/// Gives the ID of the key that signed. One that has since expired counts, as in OpenTofu, since releases outlive keys.
pub fn verify<'a>(document: &[u8], signature: &[u8], keys: impl Iterator<Item = &'a str>) -> Result<String> {
    let signatures =
        DetachedSignature::from_reader_many(signature).and_then(|(all, _)| all.collect::<Result<Vec<_>, _>>());
    let signatures = signatures.ok().filter(|all| !all.is_empty()).context("its signature is damaged")?;
    let read =
        |armoured| SignedPublicKey::from_string_many(armoured).and_then(|(all, _)| all.collect::<Result<Vec<_>, _>>());
    let keys =
        keys.map(read).collect::<Result<Vec<_>, _>>().ok().context("the registry's signing key for it is damaged")?;
    for (key, signature) in keys.iter().flatten().cartesian_product(&signatures) {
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
