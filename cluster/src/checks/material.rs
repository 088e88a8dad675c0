//! What can be said of a key or certificate, from its text or from the resource that will make it.
//!
//! Each question has the answer `None` while it cannot be told.

use kprov_contract::{Look, Planned};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::{AltNames, x509};
use kprov_lang::{Str, Value};
use openssl::x509::X509;

const KEY: &str = "tls_private_key";
const REQUEST: &str = "tls_cert_request";
const SELF_SIGNED: &str = "tls_self_signed_cert";
const SIGNED: &str = "tls_locally_signed_cert";

#[derive(Clone, Copy)]
pub enum Usage {
    Server,
    Client,
}

impl Usage {
    /// As `allowed_uses` has it.
    pub fn name(self) -> &'static str {
        match self {
            Usage::Server => "server_auth",
            Usage::Client => "client_auth",
        }
    }
}

pub enum Material<'a> {
    Text(Str),
    Pending(Planned<'a>),
}

impl<'a> Material<'a> {
    pub fn of(look: &Look<'a>, value: &Value) -> Option<Material<'a>> {
        Material::read(look, value, "public_pem")
    }

    /// Like [`Material::of`], where a private key is expected.
    pub fn key(look: &Look<'a>, value: &Value) -> Option<Material<'a>> {
        Material::read(look, value, "private_key_pem")
    }

    /// `half` is the argument that stands for a `tls_signer` whose values are unknown.
    fn read(look: &Look<'a>, value: &Value, half: &str) -> Option<Material<'a>> {
        if let Some(text) = look.text(value) {
            return Some(Material::Text(text));
        }
        let maker = look.maker(value)?;
        match maker.kind() {
            "tls_signer" => Material::read(look, maker.object.attr(half), half),
            KEY | REQUEST | SELF_SIGNED | SIGNED => Some(Material::Pending(maker)),
            _ => None,
        }
    }

    /// The resource that says whom a pending certificate is for.
    fn identity(look: &Look<'a>, certificate: Planned<'a>) -> Option<Planned<'a>> {
        match certificate.kind() {
            SELF_SIGNED => Some(certificate),
            _ => look.maker(certificate.object.attr("cert_request_pem")).filter(|maker| maker.kind() == REQUEST),
        }
    }

    /// A certificate's DNS names and addresses.
    pub fn names(&self, look: &Look<'a>) -> Option<Vec<String>> {
        let names = match self {
            Material::Text(text) => AltNames::in_certificate(&x509::certificate(text).ok()?),
            Material::Pending(certificate) => {
                let identity = Material::identity(look, *certificate)?.object;
                let known = ["dns_names", "ip_addresses"].iter().all(|list| identity.attr(list).is_wholly_known());
                known.then(|| AltNames::of(identity))?
            }
        };
        Some([names.dns, names.ips].concat())
    }

    /// A certificate that lists no extended usage allows them all.
    pub fn allows(&self, usage: Usage) -> Option<bool> {
        match self {
            Material::Text(text) => {
                let usages = x509::extension(&x509::certificate(text).ok()?, "Extended Key Usage");
                let wanted = match usage {
                    Usage::Server => "Web Server Authentication",
                    Usage::Client => "Web Client Authentication",
                };
                Some(usages.is_none_or(|usages| usages.contains(wanted) || usages.contains("Any Extended")))
            }
            Material::Pending(certificate) => {
                certificate.object.attr("allowed_uses").is_wholly_known().then_some(())?;
                let extended: Vec<_> = certificate
                    .object
                    .texts("allowed_uses")
                    .filter(|name| kprov_core::tls::is_extended_use(name))
                    .collect();
                Some(extended.is_empty() || extended.contains(&usage.name()) || extended.contains(&"any_extended"))
            }
        }
    }

    /// Whether `key` is this certificate's private key.
    pub fn has_key(&self, look: &Look<'a>, key: &Material<'a>) -> Option<bool> {
        match (self, key) {
            (_, Material::Text(key)) if !key.contains("PRIVATE KEY") => Some(false),
            (_, Material::Pending(key)) if key.kind() != KEY => Some(false),
            (Material::Text(text), Material::Text(key)) => {
                let public = x509::certificate(text).ok()?.public_key().ok()?;
                Some(public.public_eq(&*x509::private_key(key).ok()?))
            }
            (Material::Pending(certificate), Material::Pending(key)) => {
                let own = Material::identity(look, *certificate)?.object.attr("private_key_pem");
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
            (Material::Pending(certificate), Material::Pending(authority)) => match certificate.kind() {
                SIGNED if certificate != authority => {
                    Material::of(look, certificate.object.attr("ca_cert_pem"))?.pending().map(|own| own == *authority)
                }
                _ => Some(certificate == authority),
            },
            _ => None,
        }
    }

    fn pending(&self) -> Option<Planned<'a>> {
        match self {
            Material::Text(_) => None,
            Material::Pending(maker) => Some(*maker),
        }
    }
}
