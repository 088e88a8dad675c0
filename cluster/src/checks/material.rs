//! What can be said of a key or certificate, from its text or from the resource that will make it.
//!
//! Each question has the answer `None` while it cannot be told.

use kprov_core::tls::{AltNames, CertRequest, Identity, LocallySignedCert as Signed, PrivateKey, is_extended_use};
use openssl::x509::X509;

use crate::prelude::*;

pub struct Usage {
    /// As `allowed_uses` has it.
    pub name: &'static str,
    /// As OpenSSL prints it.
    printed: &'static str,
}

pub const SERVER: Usage = Usage { name: "server_auth", printed: "Web Server Authentication" };
pub const CLIENT: Usage = Usage { name: "client_auth", printed: "Web Client Authentication" };

pub enum Material<'a> {
    Text(Str),
    Pending(Planned<'a>),
}

/// The terms of a pending certificate, whoever signs it.
pub fn issuance(certificate: Planned<'_>) -> Option<Partial<'_, Issuance>> {
    let signed = certificate.of::<Signed>().map(|it| it.object().part());
    signed.or_else(|| Some(certificate.of::<SelfSignedCert>()?.object().part()))
}

impl<'a> Material<'a> {
    pub fn of(look: &Look<'a>, value: &Value) -> Option<Material<'a>> {
        Material::read(look, value, Signer::PUBLIC_PEM)
    }

    /// Like [`Material::of`], where a private key is expected.
    pub fn key(look: &Look<'a>, value: &Value) -> Option<Material<'a>> {
        Material::read(look, value, Signer::PRIVATE_KEY_PEM)
    }

    /// `half` is the argument that stands for a `tls_signer` whose values are unknown.
    fn read(look: &Look<'a>, value: &Value, half: Field<Signer, Str>) -> Option<Material<'a>> {
        if let Some(text) = look.text(value) {
            return Some(Material::Text(text));
        }
        let maker = look.maker(value)?;
        if let Some(signer) = maker.of::<Signer>() {
            return Material::read(look, signer.value(half), half);
        }
        let is_tls = maker.of::<PrivateKey>().is_some() || maker.of::<CertRequest>().is_some();
        (is_tls || issuance(maker).is_some()).then_some(Material::Pending(maker))
    }

    /// Whom a pending certificate is for.
    fn identity(look: &Look<'a>, certificate: Planned<'a>) -> Option<Partial<'a, Identity>> {
        let Some(signed) = certificate.of::<Signed>() else {
            return Some(certificate.of::<SelfSignedCert>()?.object().part());
        };
        Some(look.maker(signed.value(Signed::CERT_REQUEST_PEM))?.of::<CertRequest>()?.object().part())
    }

    /// A certificate's DNS names and addresses.
    pub fn names(&self, look: &Look<'a>) -> Option<Vec<String>> {
        let names = match self {
            Material::Text(text) => AltNames::in_certificate(&x509::certificate(text).ok()?),
            Material::Pending(certificate) => Material::identity(look, *certificate)?.part().decode().ok()?,
        };
        Some([names.dns, names.ips].concat())
    }

    /// A certificate that lists no extended usage allows them all.
    pub fn allows(&self, usage: &Usage) -> Option<bool> {
        match self {
            Material::Text(text) => {
                let usages = x509::extension(&x509::certificate(text).ok()?, "Extended Key Usage");
                Some(usages.is_none_or(|usages| usages.contains(usage.printed) || usages.contains("Any Extended")))
            }
            Material::Pending(certificate) => {
                let uses = issuance(*certificate)?.known(Issuance::ALLOWED_USES)?;
                let extended: Vec<_> = uses.iter().map(|name| &**name).filter(|name| is_extended_use(name)).collect();
                Some(extended.is_empty() || extended.contains(&usage.name) || extended.contains(&"any_extended"))
            }
        }
    }

    /// Whether `key` is this certificate's private key.
    pub fn has_key(&self, look: &Look<'a>, key: &Material<'a>) -> Option<bool> {
        match (self, key) {
            (_, Material::Text(key)) if !key.contains("PRIVATE KEY") => Some(false),
            (_, Material::Pending(key)) if key.of::<PrivateKey>().is_none() => Some(false),
            (Material::Text(text), Material::Text(key)) => {
                let public = x509::certificate(text).ok()?.public_key().ok()?;
                Some(public.public_eq(&*x509::private_key(key).ok()?))
            }
            (Material::Pending(certificate), Material::Pending(key)) => {
                let own = Material::identity(look, *certificate)?.value(Identity::PRIVATE_KEY_PEM);
                Material::key(look, own)?.pending().map(|own| own == *key)
            }
            _ => None,
        }
    }

    /// Whether this certificate, with any chain that follows it, leads to one of `authorities`.
    pub fn is_trusted_by(&self, look: &Look<'a>, authorities: &Material<'a>) -> Option<bool> {
        match (self, authorities) {
            (Material::Text(chain), Material::Text(authorities)) => {
                let (chain, authorities) = (x509::certificates(chain).ok()?, x509::certificates(authorities).ok()?);
                let vouches = |authority: &X509, link: &X509| authority == link || x509::has_signed(authority, link);
                Some(chain.iter().any(|link| authorities.iter().any(|authority| vouches(authority, link))))
            }
            (Material::Pending(certificate), Material::Pending(authority)) => match certificate.of::<Signed>() {
                Some(signed) if certificate != authority => {
                    Material::of(look, signed.value(Signed::CA_CERT_PEM))?.pending().map(|own| own == *authority)
                }
                _ => Some(certificate == authority),
            },
            _ => None,
        }
    }

    fn pending(&self) -> Option<Planned<'a>> {
        if let Material::Pending(maker) = self { Some(*maker) } else { None }
    }
}
