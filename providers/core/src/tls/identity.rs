//! Whom a request or a self-signed certificate is for: a key, a subject and other names.

use std::net::IpAddr;

use anyhow::{Context as _, Result};
use kprov_contract::Attr;
use kprov_contract::dynamic::Draft;
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::x509;
use kprov_lang::{Diagnostic, Type, Value};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};

/// A subject's fields, in the order that certificates list them.
const FIELDS: [(&str, Nid, &str); 10] = [
    ("country", Nid::COUNTRYNAME, "`C`."),
    ("province", Nid::STATEORPROVINCENAME, "`ST`."),
    ("locality", Nid::LOCALITYNAME, "`L`."),
    ("street_address", Nid::STREETADDRESS, "`STREET`, once for each line."),
    ("postal_code", Nid::POSTALCODE, "`postalCode`."),
    ("organization", Nid::ORGANIZATIONNAME, "`O`, which Kubernetes reads as the group."),
    ("organizational_unit", Nid::ORGANIZATIONALUNITNAME, "`OU`."),
    ("common_name", Nid::COMMONNAME, "`CN`, which Kubernetes reads as the user."),
    ("serial_number", Nid::SERIALNUMBER, "`serialNumber`."),
    ("email_address", Nid::PKCS9_EMAILADDRESS, "`emailAddress`."),
];

/// The arguments that anyone can read in the request or certificate.
pub const NAMES: &[&str] = &["subject", "dns_names", "ip_addresses", "uris"];

pub fn attributes() -> [Attr; 6] {
    let list = |name, doc| Attr::optional(name, Type::list(Type::String), doc).force_new();
    let fields = FIELDS.map(|(name, nid, doc)| {
        Attr::optional(name, if nid == Nid::STREETADDRESS { Type::list(Type::String) } else { Type::String }, doc)
    });
    [
        Attr::required("private_key_pem", Type::String, "The subject's private key.").sensitive().force_new(),
        Attr::blocks("subject", 0, 1, "The distinguished name. An empty field is the same as none.", fields)
            .force_new(),
        list("dns_names", "The DNS names that it is for."),
        list("ip_addresses", "The IP addresses that it is for."),
        list("uris", "The URIs that it is for."),
        Attr::computed("key_algorithm", Type::String, "`RSA`, `ECDSA` or `ED25519`."),
    ]
}

pub fn plan(draft: &mut Draft) -> Result<(), Diagnostic> {
    type Rule = (&'static str, &'static str, fn(&str) -> bool);
    let rules: [Rule; 3] = [
        ("dns_names", "an ASCII DNS name", |name| !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic())),
        ("ip_addresses", "an IP address", |address| address.parse::<IpAddr>().is_ok()),
        ("uris", "an ASCII URI", |uri| !uri.is_empty() && uri.bytes().all(|b| b.is_ascii_graphic())),
    ];
    for (name, what, valid) in rules {
        let list = draft.get(name);
        if let Some(bad) = list.items().iter().find(|item| !item.is_unknown() && !item.as_str().is_some_and(valid)) {
            return Err(draft.invalid(name, format!("{} is not {what}", bad.clone().marked(list.marks()))));
        }
        if !list.is_unknown() && draft.prior.is_some_and(|prior| prior.attr(name).items() == list.items()) {
            draft.keep_prior(name);
        }
    }
    if draft.get("subject").is_wholly_known()
        && draft.prior.is_some_and(|prior| fields(prior) == fields(draft.planned()))
    {
        draft.keep_prior("subject");
    }
    x509::keep_same_pem(draft, "private_key_pem");
    if let Some(text) = draft.get("private_key_pem").as_str().filter(|_| draft.changes("private_key_pem")) {
        key(text).map_err(|error| draft.invalid("private_key_pem", format!("{error:#}")))?;
    }
    Ok(())
}

pub fn key(text: &str) -> Result<PKey<Private>> {
    x509::private_key(text).context("cannot read `private_key_pem`")
}

/// The fields of an object's subject that aren't empty.
pub fn fields(object: &Value) -> Vec<(Nid, &str)> {
    let Some(subject) = object.attr("subject").items().first() else { return Vec::new() };
    let texts = |name| subject.attr(name).as_str().into_iter().chain(subject.texts(name));
    let fields = FIELDS.iter().flat_map(|(name, nid, _)| texts(name).map(|text| (*nid, text)));
    fields.filter(|(_, text)| !text.is_empty()).collect()
}
