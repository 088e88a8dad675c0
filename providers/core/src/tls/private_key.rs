//! `tls_private_key`.

use kprov_contract::prelude::*;
use kprov_contract::whole_number;
use kprov_kit::tls::{openssh, pem};
use kprov_lang::Number;
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;

use super::shared::{Tls, compute};

/// A new private key, kept in state. The OpenSSH forms are empty for the curve P224, which SSH lacks.
#[derive(Schema)]
#[schema(resource = "tls_private_key", role = Logical)]
pub struct PrivateKey {
    /// The kind of key.
    #[schema(force_new)]
    pub algorithm: Algorithm,
    /// An RSA key's size, from 1024 to 16384.
    #[schema(default = 2048, force_new)]
    pub rsa_bits: Number,
    /// An ECDSA key's curve.
    #[schema(default = "P224", force_new)]
    pub ecdsa_curve: Curve,
    /// The key as PKCS #1 (RSA), SEC 1 (ECDSA) or PKCS #8 (ED25519).
    #[schema(sensitive)]
    pub private_key_pem: Computed<Str>,
    /// The key as PKCS #8.
    #[schema(sensitive)]
    pub private_key_pem_pkcs8: Computed<Str>,
    /// The key in OpenSSH's format.
    #[schema(sensitive)]
    pub private_key_openssh: Computed<Str>,
    /// The public key.
    pub public_key_pem: Computed<Str>,
    /// The public key as a line of `authorized_keys`.
    pub public_key_openssh: Computed<Str>,
    /// OpenSSH's MD5 fingerprint.
    pub public_key_fingerprint_md5: Computed<Str>,
    /// OpenSSH's SHA-256 fingerprint.
    pub public_key_fingerprint_sha256: Computed<Str>,
    /// The SHA-1 of the public key.
    pub id: Computed<String>,
}

#[derive(Choice, Clone, Copy, PartialEq)]
#[choice(case = "SCREAMING_SNAKE_CASE")]
pub enum Algorithm {
    Rsa,
    Ecdsa,
    Ed25519,
}

#[derive(Choice, Clone, Copy, PartialEq)]
#[choice(case = "SCREAMING_SNAKE_CASE")]
pub enum Curve {
    P224,
    P256,
    P384,
    P521,
}

impl Resource<PrivateKey> for Tls {
    fn plan(&self, draft: &mut Draft<PrivateKey>) -> Result<(), Diagnostic> {
        let bits = PrivateKey::RSA_BITS;
        if draft.known(PrivateKey::ALGORITHM) == Some(Algorithm::Rsa) {
            whole_number(draft.value(bits), bits.name, 1024..=16_384).map_err(|error| draft.at(bits, error))?;
        }
        Ok(())
    }

    async fn create(&self, _: &Context, planned: PrivateKey) -> Result<PrivateKey> {
        compute(move || generate(planned)).await
    }
}

fn generate(mut planned: PrivateKey) -> Result<PrivateKey> {
    let (key, traditional) = match planned.algorithm {
        Algorithm::Rsa => {
            let rsa = Rsa::generate(planned.rsa_bits.as_i64().context("`rsa_bits` is not whole")?.try_into()?)?;
            let text = pem::encode("RSA PRIVATE KEY", &rsa.private_key_to_der()?);
            (PKey::from_rsa(rsa)?, Some(text))
        }
        Algorithm::Ecdsa => {
            let curve = match planned.ecdsa_curve {
                Curve::P224 => Nid::SECP224R1,
                Curve::P256 => Nid::X9_62_PRIME256V1,
                Curve::P384 => Nid::SECP384R1,
                Curve::P521 => Nid::SECP521R1,
            };
            let ec = EcKey::generate(&*EcGroup::from_curve_name(curve)?)?;
            let text = pem::encode("EC PRIVATE KEY", &ec.private_key_to_der()?);
            (PKey::from_ec_key(ec)?, Some(text))
        }
        Algorithm::Ed25519 => (PKey::generate_ed25519()?, None),
    };
    let pkcs8 = pem::encode("PRIVATE KEY", &key.private_key_to_pkcs8()?);
    let (public, ssh) = (key.public_key_to_der()?, openssh::forms(&key)?);
    planned.private_key_pem.set(traditional.as_deref().unwrap_or(&pkcs8));
    planned.private_key_pem_pkcs8.set(pkcs8);
    planned.private_key_openssh.set(ssh.private);
    planned.public_key_pem.set(pem::encode("PUBLIC KEY", &public));
    planned.public_key_openssh.set(ssh.public);
    planned.public_key_fingerprint_md5.set(ssh.md5);
    planned.public_key_fingerprint_sha256.set(ssh.sha256);
    planned.id.set(hex::encode(openssl::sha::sha1(&public)));
    Ok(planned)
}
