//! What both kinds of certificate share: uses, validity and renewal.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kprov_contract::Attr;
use kprov_contract::dynamic::Draft;
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::tls::{AltNames, pem, x509};
use kprov_lang::{Diagnostic, Severity, Type, Value};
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

pub fn attributes() -> [Attr; 11] {
    let switch = |name, doc| Attr::optional(name, Type::Bool, doc).default(false).force_new();
    [
        Attr::required("validity_period_hours", Type::Number, "How long it is valid for.").force_new(),
        Attr::optional("early_renewal_hours", Type::Number, "How long before its end a plan replaces it.").default(0),
        Attr::required(
            "allowed_uses",
            Type::list(Type::String),
            "Key usages and extended key usages, such as `digital_signature`, `key_encipherment`, `cert_signing`, \
             `server_auth` and `client_auth`.",
        )
        .force_new(),
        switch("is_ca_certificate", "Whether it may sign other certificates."),
        Attr::optional(
            "max_path_length",
            Type::Number,
            "How many CAs may follow this one in a chain; -1 for any number.",
        )
        .force_new(),
        switch("set_subject_key_id", "Whether to include a subject key identifier. A CA always has one."),
        Attr::computed("cert_pem", Type::String, "The certificate."),
        Attr::computed("ready_for_renewal", Type::Bool, "Forces a replacement once the time to renew has come."),
        Attr::computed("validity_start_time", Type::String, "When it becomes valid, in RFC 3339 form."),
        Attr::computed("validity_end_time", Type::String, "When it expires, in RFC 3339 form."),
        Attr::computed("id", Type::String, "Its serial number, in decimal."),
    ]
}

pub fn plan(draft: &mut Draft) -> Result<(), Diagnostic> {
    let hours = whole_number(draft, "validity_period_hours", 0..=MOST_HOURS)?;
    let early = whole_number(draft, "early_renewal_hours", 0..=MOST_HOURS)?.unwrap_or(0);
    whole_number(draft, "max_path_length", -1..=255)?;
    let known = || KEY_USES.iter().map(|(name, _)| *name).chain(EXTENDED_USES.iter().map(|(name, _)| *name));
    if let Some(bad) = draft.planned().texts("allowed_uses").find(|name| !known().any(|known| known == *name)) {
        let all = format!("the uses are {}", known().collect::<Vec<_>>().join(", "));
        return Err(draft
            .invalid("allowed_uses", format!("{bad:?} is not a use of a key"))
            .help(all)
            .suggesting(bad, known()));
    }
    if hours.is_some_and(|hours| early >= hours) {
        let message =
            "every apply will replace this certificate, because it is due for renewal as soon as it is issued";
        warn(draft, message, "make `early_renewal_hours` less than `validity_period_hours`");
    }
    draft.set("ready_for_renewal", false);

    let Some(prior) = draft.prior else { return Ok(()) };
    let Ok(end) = prior.text("validity_end_time").parse::<Timestamp>() else { return Ok(()) };
    let left = end.duration_since(draft.now);
    if left <= SignedDuration::from_hours(early) {
        let tense = if left.is_negative() { "expired" } else { "expires" };
        draft.replace(format!("it is due for renewal: it {tense} at {end}"));
    } else if left <= NOTICE.min(SignedDuration::from_hours(prior.int("validity_period_hours")) / 4)
        && let Ok(cert) = x509::certificate(prior.text("cert_pem"))
    {
        let help = "raise `early_renewal_hours`, or renew it now with `-replace`";
        warn(draft, &format!("the certificate {} expires at {end}", describe(&cert)), help);
    }
    Ok(())
}

fn warn(draft: &mut Draft, message: &str, help: &str) {
    let mut warning = draft.invalid("early_renewal_hours", message).help(help);
    warning.severity = Severity::Warning;
    draft.warn(warning);
}

/// Completes "the certificate".
pub fn describe(cert: &X509) -> String {
    match cert.subject_name().entries_by_nid(openssl::nid::Nid::COMMONNAME).next() {
        Some(name) => format!("of {:?}", String::from_utf8_lossy(name.data().as_slice())),
        None => "with no common name".into(),
    }
}

/// Builds the planned certificate, has `sign` finish it, and fills in the object.
pub fn issue<T: HasPublic>(
    planned: &Value,
    subject: &X509NameRef,
    names: &AltNames,
    key: &PKeyRef<T>,
    sign: impl FnOnce(X509Builder) -> Result<X509>,
) -> Result<Value> {
    let start = Timestamp::from_second(Timestamp::now().as_second())?;
    let end = start.checked_add(SignedDuration::from_hours(planned.int("validity_period_hours")))?;
    let mut builder = x509::start(subject, key, start, end)?;

    let allowed = |name: &str| planned.texts("allowed_uses").any(|allowed| allowed == name);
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

    let is_ca = planned.flag("is_ca_certificate");
    let mut constraints = BasicConstraints::new();
    if is_ca {
        ensure!(subject.entries().next().is_some(), "a CA's certificate needs a subject: give it a `common_name`");
        constraints.ca();
        if let Some(length) = planned.attr("max_path_length").as_i64().and_then(|length| length.try_into().ok()) {
            constraints.pathlen(length);
        }
    }
    builder.append_extension(constraints.critical().build()?)?;
    if is_ca || planned.flag("set_subject_key_id") {
        let id = SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?;
        builder.append_extension(id)?;
    }
    if let Some(names) = names.extension(subject)? {
        builder.append_extension(names)?;
    }

    let cert = sign(builder)?;
    Ok(planned.with_all([
        ("cert_pem", pem::encode("CERTIFICATE", &cert.to_der()?).into()),
        ("validity_start_time", start.to_string().into()),
        ("validity_end_time", end.to_string().into()),
        ("id", cert.serial_number().to_bn()?.to_dec_str()?.to_string().into()),
    ]))
}
