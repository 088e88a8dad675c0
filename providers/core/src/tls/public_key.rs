//! `tls_public_key`.

use kprov_contract::prelude::*;
use kprov_kit::tls::{openssh, pem, x509};

use super::shared::Tls;

/// The public half of a private key. The OpenSSH forms are empty for the curve P224, which SSH lacks.
#[derive(Schema)]
#[schema(data = "tls_public_key")]
pub struct PublicKey {
    /// The private key in PEM form.
    #[schema(sensitive)]
    private_key_pem: Option<Str>,
    /// The private key in OpenSSH's form, in place of `private_key_pem`.
    #[schema(sensitive)]
    private_key_openssh: Option<Str>,
    /// `RSA`, `ECDSA` or `ED25519`.
    algorithm: Computed<Str>,
    /// The public key.
    public_key_pem: Computed<Str>,
    /// The public key as a line of `authorized_keys`.
    public_key_openssh: Computed<Str>,
    /// OpenSSH's MD5 fingerprint.
    public_key_fingerprint_md5: Computed<Str>,
    /// OpenSSH's SHA-256 fingerprint.
    public_key_fingerprint_sha256: Computed<Str>,
    /// The SHA-1 of the public key.
    id: Computed<String>,
}

impl DataSource<PublicKey> for Tls {
    fn is_pure(&self, _: Partial<PublicKey>) -> bool {
        true
    }

    async fn read(&self, _: &Context, mut found: PublicKey) -> Result<PublicKey> {
        let key = match (&found.private_key_pem, &found.private_key_openssh) {
            (Some(text), None) => x509::private_key(text)
                .and_then(|key| Ok(key.public_key_to_der()?))
                .context("cannot read `private_key_pem`")?,
            (None, Some(text)) => openssh::public_der(text).context("cannot read `private_key_openssh`")?,
            _ => bail!("set exactly one of `private_key_pem` and `private_key_openssh`"),
        };
        let public = openssl::pkey::PKey::public_key_from_der(&key)?;
        let ssh = openssh::public_forms(&public)?;
        found.algorithm.set(x509::algorithm(&public)?);
        found.public_key_pem.set(pem::encode("PUBLIC KEY", &key));
        found.public_key_openssh.set(ssh.public);
        found.public_key_fingerprint_md5.set(ssh.md5);
        found.public_key_fingerprint_sha256.set(ssh.sha256);
        found.id.set(hex::encode(openssl::sha::sha1(&key)));
        Ok(found)
    }
}
