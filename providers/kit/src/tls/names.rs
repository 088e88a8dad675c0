//! The names in a certificate.

use std::net::IpAddr;

use kprov_contract::prelude::*;
use openssl::asn1::Asn1Type;
use openssl::nid::Nid;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Extension, X509Name, X509NameRef};

pub fn distinguished_name<'a>(fields: impl IntoIterator<Item = (Nid, &'a str)>) -> Result<X509Name> {
    let mut name = X509Name::builder()?;
    for (nid, text) in fields {
        // Giving the type also lifts OpenSSL's limit of 64 characters, which `system:node:FQDN` can pass.
        let ty = if text.bytes().all(|b| b.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&b)) {
            Asn1Type::PRINTABLESTRING
        } else if nid == Nid::PKCS9_EMAILADDRESS && text.is_ascii() {
            Asn1Type::IA5STRING
        } else {
            Asn1Type::UTF8STRING
        };
        name.append_entry_by_nid_with_type(nid, text, ty)?;
    }
    Ok(name.build())
}

/// Subject alternative names.
#[derive(Schema, Default)]
pub struct AltNames {
    /// The DNS names that it is for.
    #[schema(rename = "dns_names", optional, force_new)]
    pub dns: Vec<String>,
    /// The IP addresses that it is for.
    #[schema(rename = "ip_addresses", optional, force_new)]
    pub ips: Vec<String>,
    /// The URIs that it is for.
    #[schema(optional, force_new)]
    pub uris: Vec<String>,
}

impl AltNames {
    pub fn in_certificate(certificate: &X509) -> AltNames {
        let mut names = AltNames::default();
        for name in certificate.subject_alt_names().into_iter().flatten() {
            let bytes = name.ipaddress().unwrap_or_default();
            let ip = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            names.dns.extend(name.dnsname().map(String::from));
            names.ips.extend(ip.ok().map(|ip| ip.to_string()));
            names.uris.extend(name.uri().map(String::from));
        }
        names
    }

    pub fn extension(&self, subject: &X509NameRef) -> Result<Option<X509Extension>> {
        if self.dns.is_empty() && self.ips.is_empty() && self.uris.is_empty() {
            return Ok(None);
        }
        let mut names = SubjectAlternativeName::new();
        if subject.entries().next().is_none() {
            names.critical();
        }
        self.dns.iter().fold(&mut names, |names, name| names.dns(name));
        self.ips.iter().fold(&mut names, |names, ip| names.ip(ip));
        self.uris.iter().fold(&mut names, |names, uri| names.uri(uri));
        Ok(Some(names.build(&X509::builder()?.x509v3_context(None, None))?))
    }
}
