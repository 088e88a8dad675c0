//! What both kinds of certificate share: uses, validity and renewal.

use jiff::{SignedDuration, Timestamp};
use kprov_contract::prelude::*;
use kprov_kit::tls::{AltNames, pem, x509};
use openssl::pkey::{HasPublic, PKeyRef};
use openssl::x509::extension::{BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectKeyIdentifier};
use openssl::x509::{X509, X509Builder, X509NameRef};

/// A thousand years.
const MOST_HOURS: i64 = 8_766_000;
/// How long before its end a certificate is near expiry, unless that is over a quarter of its life.
pub const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

type SetUsage = fn(&mut KeyUsage) -> &mut KeyUsage;

const KEY_USES: [(&str, SetUsage); 9] = [
    ("digital_signature", KeyUsage::digital_signature),
    ("content_commitment", KeyUsage::non_repudiation),
    ("key_encipherment", KeyUsage::key_encipherment),
    ("data_encipherment", KeyUsage::data_encipherment),
    ("key_agreement", KeyUsage::key_agreement),
    ("cert_signing", KeyUsage::key_cert_sign),
    ("crl_signing", KeyUsage::crl_sign),
    ("encipher_only", KeyUsage::encipher_only),
    ("decipher_only", KeyUsage::decipher_only),
];

const EXTENDED_USES: [(&str, &str); 14] = [
    ("any_extended", "2.5.29.37.0"),
    ("server_auth", "1.3.6.1.5.5.7.3.1"),
    ("client_auth", "1.3.6.1.5.5.7.3.2"),
    ("code_signing", "1.3.6.1.5.5.7.3.3"),
    ("email_protection", "1.3.6.1.5.5.7.3.4"),
    ("ipsec_end_system", "1.3.6.1.5.5.7.3.5"),
    ("ipsec_tunnel", "1.3.6.1.5.5.7.3.6"),
    ("ipsec_user", "1.3.6.1.5.5.7.3.7"),
    ("timestamping", "1.3.6.1.5.5.7.3.8"),
    ("ocsp_signing", "1.3.6.1.5.5.7.3.9"),
    ("microsoft_server_gated_crypto", "1.3.6.1.4.1.311.10.3.3"),
    ("netscape_server_gated_crypto", "2.16.840.1.113730.4.1"),
    ("microsoft_commercial_code_signing", "1.3.6.1.4.1.311.2.1.22"),
    ("microsoft_kernel_code_signing", "1.3.6.1.4.1.311.61.1.1"),
];

pub fn is_extended_use(name: &str) -> bool {
    EXTENDED_USES.iter().any(|(extended, _)| *extended == name)
}

#[derive(Schema)]
pub struct Issuance {
    /// How long it is valid for.
    #[schema(force_new, range = 0..=MOST_HOURS)]
    pub validity_period_hours: i64,
    /// How long before its end a plan replaces it.
    #[schema(default = 0, range = 0..=MOST_HOURS)]
    pub early_renewal_hours: i64,
    /// Key usages and extended key usages, such as `digital_signature`, `key_encipherment`, `cert_signing`,
    /// `server_auth` and `client_auth`.
    #[schema(force_new)]
    pub allowed_uses: Vec<Str>,
    /// Whether it may sign other certificates.
    #[schema(default = false, force_new)]
    pub is_ca_certificate: bool,
    /// How many CAs may follow this one in a chain; -1 for any number.
    #[schema(force_new, range = -1..=255)]
    pub max_path_length: Option<i64>,
    /// Whether to include a subject key identifier. A CA always has one.
    #[schema(default = false, force_new)]
    pub set_subject_key_id: bool,
    /// The certificate.
    pub cert_pem: Computed<Str>,
    /// Forces a replacement once the time to renew has come.
    pub ready_for_renewal: Computed<bool>,
    /// When it becomes valid, in RFC 3339 form.
    pub validity_start_time: Computed<String>,
    /// When it expires, in RFC 3339 form.
    pub validity_end_time: Computed<String>,
    /// Its serial number, in decimal.
    pub id: Computed<String>,
}

impl Issuance {
    pub(super) fn plan(draft: &mut Draft<Issuance>) -> Result<(), Diagnostic> {
        // While it is unknown, only a certificate that has expired is sure to be due.
        let early = draft.known(Self::EARLY_RENEWAL_HOURS).unwrap_or(0);
        let known = || KEY_USES.iter().map(|(name, _)| *name).chain(EXTENDED_USES.iter().map(|(name, _)| *name));
        if let Some(bad) = draft.planned().texts(Self::ALLOWED_USES).find(|name| !known().any(|known| known == *name)) {
            let error = draft.invalid(Self::ALLOWED_USES, format!("{bad:?} is not a use of a key"));
            let all = format!("the uses are {}", known().collect::<Vec<_>>().join(", "));
            return Err(error.help(all).suggesting(bad, known()));
        }
        if draft.known(Self::VALIDITY_PERIOD_HOURS).is_some_and(|hours| early >= hours) {
            let message =
                "every apply will replace this certificate, because it is due for renewal as soon as it is issued";
            warn(draft, message, "make `early_renewal_hours` less than `validity_period_hours`");
        }
        draft.set(Self::READY_FOR_RENEWAL, false);

        let Some(prior) = draft.prior() else { return Ok(()) };
        let Some(Ok(end)) = prior.text(Self::VALIDITY_END_TIME).map(str::parse::<Timestamp>) else { return Ok(()) };
        let left = end.duration_since(draft.now);
        if left <= SignedDuration::from_hours(early) {
            let tense = if left.is_negative() { "expired" } else { "expires" };
            draft.replace_because(format!("it is due for renewal: it {tense} at {end}"));
        } else if let Some(hours) = prior.known(Self::VALIDITY_PERIOD_HOURS)
            && left <= NOTICE.min(SignedDuration::from_hours(hours) / 4)
            && let Some(Ok(cert)) = prior.text(Self::CERT_PEM).map(x509::certificate)
        {
            let help = "raise `early_renewal_hours`, or renew it now with `-replace`";
            warn(draft, &format!("the certificate {} expires at {end}", describe(&cert)), help);
        }
        Ok(())
    }

    /// Builds the planned certificate, has `sign` finish it, and fills in the object.
    pub(super) fn issue<T: HasPublic>(
        &mut self,
        subject: &X509NameRef,
        names: &AltNames,
        key: &PKeyRef<T>,
        sign: impl FnOnce(X509Builder) -> Result<X509>,
    ) -> Result<()> {
        let start = Timestamp::from_second(Timestamp::now().as_second())?;
        let end = start.checked_add(SignedDuration::from_hours(self.validity_period_hours))?;
        let mut builder = x509::start(subject, key, start, end)?;

        let allowed = |name: &str| self.allowed_uses.iter().any(|allowed| **allowed == *name);
        if KEY_USES.iter().any(|(name, _)| allowed(name)) {
            let mut usage = KeyUsage::new();
            KEY_USES.iter().filter(|(name, _)| allowed(name)).fold(usage.critical(), |usage, (_, set)| set(usage));
            builder.append_extension(usage.build()?)?;
        }
        if EXTENDED_USES.iter().any(|(name, _)| allowed(name)) {
            let mut usage = ExtendedKeyUsage::new();
            EXTENDED_USES.iter().filter(|(name, _)| allowed(name)).fold(&mut usage, |usage, (_, oid)| usage.other(oid));
            builder.append_extension(usage.build()?)?;
        }

        let mut constraints = BasicConstraints::new();
        if self.is_ca_certificate {
            ensure!(subject.entries().next().is_some(), "a CA's certificate needs a subject: give it a `common_name`");
            constraints.ca();
            if let Some(length) = self.max_path_length.and_then(|length| length.try_into().ok()) {
                constraints.pathlen(length);
            }
        }
        builder.append_extension(constraints.critical().build()?)?;
        if self.is_ca_certificate || self.set_subject_key_id {
            let id = SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?;
            builder.append_extension(id)?;
        }
        if let Some(names) = names.extension(subject)? {
            builder.append_extension(names)?;
        }

        let cert = sign(builder)?;
        self.cert_pem.set(pem::encode("CERTIFICATE", &cert.to_der()?));
        self.validity_start_time.set(start.to_string());
        self.validity_end_time.set(end.to_string());
        self.id.set(cert.serial_number().to_bn()?.to_dec_str()?.to_string());
        Ok(())
    }
}

fn warn(draft: &mut Draft<Issuance>, message: &str, help: &str) {
    let warning = draft.at(Issuance::EARLY_RENEWAL_HOURS, Diagnostic::warning(message).help(help));
    draft.warn(warning);
}

/// Completes "the certificate".
pub fn describe(cert: &X509) -> String {
    match cert.subject_name().entries_by_nid(openssl::nid::Nid::COMMONNAME).next() {
        Some(name) => format!("of {:?}", String::from_utf8_lossy(name.data().as_slice())),
        None => "with no common name".into(),
    }
}
