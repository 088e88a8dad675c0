//! What a `tls_signer` is, for the families that ask whom a cluster trusts.

use kprov_contract::prelude::*;

/// A CA or signing key that changes only by `kprov rotate`, in stages: trust both, reissue, drop the old.
/// Any other plan that would change it fails.
#[derive(Schema)]
#[schema(resource = "tls_signer", role = Logical)]
pub struct Signer {
    /// What `kprov rotate` calls it.
    pub name: String,
    /// The CA certificate or public key that should be in use. A CA's issuers may be with it, and a private key is left out.
    pub public_pem: Str,
    /// Its private key.
    #[schema(sensitive)]
    pub private_key_pem: Str,
    /// `stable`, or during a rotation `trusting` or `reissuing`.
    pub stage: Computed<Stage>,
    /// The certificate or public key that signs now.
    pub signing_public_pem: Computed<Str>,
    /// The key that signs now.
    #[schema(sensitive)]
    pub signing_private_key_pem: Computed<Str>,
    /// What to trust now, the signing one first.
    pub trusted_pems: Computed<Vec<Str>>,
    /// The certificates above the trusted ones, for clients that need a root.
    pub issuer_pems: Computed<Vec<Str>>,
    /// Names this signer in state.
    pub id: Computed<String>,
}

/// How far a signer is in changing from one key to another.
#[derive(Choice, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// One key signs, and only it is trusted.
    Stable,
    /// The old key signs, and both are trusted.
    Trusting,
    /// The new key signs, and both are trusted.
    Reissuing,
}

impl Signer {
    /// Whether it is a CA, and not a bare key.
    pub fn is_authority(signer: Partial<Signer>) -> bool {
        signer.text(Signer::SIGNING_PUBLIC_PEM).is_some_and(|text| text.contains("BEGIN CERTIFICATE"))
    }

    /// Whether it is between the first stage of a rotation and the last.
    pub fn is_rotating(signer: Partial<Signer>) -> bool {
        matches!(signer.known(Signer::STAGE), Some(Stage::Trusting | Stage::Reissuing))
    }
}
