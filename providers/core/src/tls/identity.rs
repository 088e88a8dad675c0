//! Whom a request or a self-signed certificate is for: a key, a subject and other names.

use std::net::IpAddr;

use kprov_contract::prelude::*;
use kprov_kit::tls::{AltNames, distinguished_name, x509};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509Name;

use super::shared::keep_same_pem;

#[derive(Schema)]
pub struct Identity {
    /// The subject's private key.
    #[schema(sensitive, force_new)]
    pub private_key_pem: Str,
    /// The distinguished name. An empty field is the same as none.
    #[schema(force_new)]
    pub subject: Block<Subject>,
    #[schema(flatten)]
    pub names: AltNames,
    /// `RSA`, `ECDSA` or `ED25519`.
    pub key_algorithm: Computed<String>,
}

#[derive(Schema)]
pub struct Subject {
    /// `C`.
    pub country: Option<Str>,
    /// `ST`.
    pub province: Option<Str>,
    /// `L`.
    pub locality: Option<Str>,
    /// `STREET`, once for each line.
    #[schema(optional)]
    pub street_address: Vec<Str>,
    /// `postalCode`.
    pub postal_code: Option<Str>,
    /// `O`, which Kubernetes reads as the group.
    pub organization: Option<Str>,
    /// `OU`.
    pub organizational_unit: Option<Str>,
    /// `CN`, which Kubernetes reads as the user.
    pub common_name: Option<Str>,
    /// `serialNumber`.
    pub serial_number: Option<Str>,
    /// `emailAddress`.
    pub email_address: Option<Str>,
}

impl Subject {
    /// Those that aren't empty, in the order that certificates list them.
    pub fn fields(block: &Block<Subject>) -> Vec<(Nid, &str)> {
        let Some(subject) = &block.0 else { return Vec::new() };
        let all = [
            (Nid::COUNTRYNAME, subject.country.as_slice()),
            (Nid::STATEORPROVINCENAME, subject.province.as_slice()),
            (Nid::LOCALITYNAME, subject.locality.as_slice()),
            (Nid::STREETADDRESS, subject.street_address.as_slice()),
            (Nid::POSTALCODE, subject.postal_code.as_slice()),
            (Nid::ORGANIZATIONNAME, subject.organization.as_slice()),
            (Nid::ORGANIZATIONALUNITNAME, subject.organizational_unit.as_slice()),
            (Nid::COMMONNAME, subject.common_name.as_slice()),
            (Nid::SERIALNUMBER, subject.serial_number.as_slice()),
            (Nid::PKCS9_EMAILADDRESS, subject.email_address.as_slice()),
        ];
        let fields = all.into_iter().flat_map(|(nid, texts)| texts.iter().map(move |text| (nid, &**text)));
        fields.filter(|(_, text)| !text.is_empty()).collect()
    }
}

impl Identity {
    pub(super) fn plan(draft: &mut Draft<Identity>) -> Result<(), Diagnostic> {
        let is_ascii: fn(&str) -> bool = |text| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
        for (field, what, valid) in [
            (AltNames::DNS, "an ASCII DNS name", is_ascii),
            (AltNames::IPS, "an IP address", |address| address.parse::<IpAddr>().is_ok()),
            (AltNames::URIS, "an ASCII URI", is_ascii),
        ] {
            let list = draft.value(field);
            if let Some(bad) = list.items().iter().find(|it| !it.is_unknown() && !it.as_str().is_some_and(valid)) {
                return Err(draft.invalid(field, format!("{} is not {what}", bad.clone().marked(list.marks()))));
            }
            if !list.is_unknown() && draft.prior().is_some_and(|prior| prior.value(field).items() == list.items()) {
                draft.keep_prior(field);
            }
        }
        if let Some(prior) = draft.prior()
            && let (Ok(old), Ok(new)) = (Self::SUBJECT.read(prior.whole()), draft.require(Self::SUBJECT))
            && Subject::fields(&old) == Subject::fields(&new)
        {
            draft.keep_prior(Self::SUBJECT);
        }
        keep_same_pem(draft, Self::PRIVATE_KEY_PEM);
        if let Some(text) = draft.text(Self::PRIVATE_KEY_PEM).filter(|_| draft.changes(Self::PRIVATE_KEY_PEM)) {
            key(text).map_err(|error| draft.invalid(Self::PRIVATE_KEY_PEM, format!("{error:#}")))?;
        }
        Ok(())
    }

    /// Its key and subject. It fills in `key_algorithm`.
    pub(super) fn open(&mut self) -> Result<(PKey<Private>, X509Name)> {
        let key = key(&self.private_key_pem)?;
        self.key_algorithm.set(x509::algorithm(&key)?);
        Ok((key, distinguished_name(Subject::fields(&self.subject))?))
    }
}

fn key(text: &str) -> Result<PKey<Private>> {
    x509::private_key(text).context("cannot read `private_key_pem`")
}
