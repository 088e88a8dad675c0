//! `tls_private_key`.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::tls::{openssh, pem};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;

use super::compute;

pub struct PrivateKey;

#[async_trait]
impl Resource for PrivateKey {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::computed(name, Type::String, doc);
        Schema::new(
            "tls_private_key",
            "A new private key, kept in state. The OpenSSH forms are empty for the curve P224, which SSH lacks.",
            [
                Attr::required("algorithm", Type::String, "The kind of key.")
                    .one_of(&["RSA", "ECDSA", "ED25519"])
                    .force_new(),
                Attr::optional("rsa_bits", Type::Number, "An RSA key's size, from 1024 to 16384.")
                    .default(2048)
                    .force_new(),
                Attr::optional("ecdsa_curve", Type::String, "An ECDSA key's curve.")
                    .one_of(&["P224", "P256", "P384", "P521"])
                    .default("P224")
                    .force_new(),
                text("private_key_pem", "The key as PKCS #1 (RSA), SEC 1 (ECDSA) or PKCS #8 (ED25519).").sensitive(),
                text("private_key_pem_pkcs8", "The key as PKCS #8.").sensitive(),
                text("private_key_openssh", "The key in OpenSSH's format.").sensitive(),
                text("public_key_pem", "The public key."),
                text("public_key_openssh", "The public key as a line of `authorized_keys`."),
                text("public_key_fingerprint_md5", "OpenSSH's MD5 fingerprint."),
                text("public_key_fingerprint_sha256", "OpenSSH's SHA-256 fingerprint."),
                text("id", "The SHA-1 of the public key."),
            ],
        )
        .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if draft.planned().text("algorithm") == "RSA" {
            whole_number(draft, "rsa_bits", 1024..=16_384)?;
        }
        Ok(())
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let planned = planned.clone();
        compute(move || generate(&planned)).await
    }
}

fn generate(planned: &Value) -> Result<Value> {
    let (key, traditional) = match planned.text("algorithm") {
        "RSA" => {
            let rsa = Rsa::generate(u32::try_from(planned.int("rsa_bits"))?)?;
            let text = pem::encode("RSA PRIVATE KEY", &rsa.private_key_to_der()?);
            (PKey::from_rsa(rsa)?, Some(text))
        }
        "ECDSA" => {
            let curve = match planned.text("ecdsa_curve") {
                "P256" => Nid::X9_62_PRIME256V1,
                "P384" => Nid::SECP384R1,
                "P521" => Nid::SECP521R1,
                _ => Nid::SECP224R1,
            };
            let ec = EcKey::generate(&*EcGroup::from_curve_name(curve)?)?;
            let text = pem::encode("EC PRIVATE KEY", &ec.private_key_to_der()?);
            (PKey::from_ec_key(ec)?, Some(text))
        }
        _ => (PKey::generate_ed25519()?, None),
    };
    let pkcs8 = pem::encode("PRIVATE KEY", &key.private_key_to_pkcs8()?);
    let (public, ssh) = (key.public_key_to_der()?, openssh::forms(&key)?);
    Ok(planned.with_all([
        ("private_key_pem", traditional.as_deref().unwrap_or(&pkcs8).into()),
        ("private_key_pem_pkcs8", pkcs8.into()),
        ("private_key_openssh", ssh.private.into()),
        ("public_key_pem", pem::encode("PUBLIC KEY", &public).into()),
        ("public_key_openssh", ssh.public.into()),
        ("public_key_fingerprint_md5", ssh.md5.into()),
        ("public_key_fingerprint_sha256", ssh.sha256.into()),
        ("id", hex::encode(openssl::sha::sha1(&public)).into()),
    ]))
}
