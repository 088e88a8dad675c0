//! Reading keys and certificates, and signing new certificates.

use anyhow::{Context as _, Result, bail};
use jiff::{SignedDuration, Timestamp};
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::EcKey;
use openssl::hash::MessageDigest;
use openssl::pkey::{HasPublic, Id, PKey, PKeyRef, Private};
use openssl::rsa::Rsa;
use openssl::x509::extension::AuthorityKeyIdentifier;
use openssl::x509::{X509, X509Builder, X509NameRef};

use super::pem;

/// Reads a PKCS #1, SEC 1 or PKCS #8 key.
pub fn private_key(text: &str) -> Result<PKey<Private>> {
    let (label, der) = pem::first(text, "PRIVATE KEY")?;
    // Naming the algorithm spares OpenSSL 3 a slow search through its decoders.
    let key = match label {
        "EC PRIVATE KEY" => EcKey::private_key_from_der(&der).and_then(PKey::from_ec_key),
        "RSA PRIVATE KEY" => Rsa::private_key_from_der(&der).and_then(PKey::from_rsa),
        "PRIVATE KEY" => PKey::private_key_from_pkcs8(&der),
        _ => bail!("keys of the form {label} are not supported; use PKCS #1, SEC 1 or PKCS #8"),
    };
    let key = key.ok().with_context(|| format!("its {label} block is damaged"))?;
    algorithm(&key)?;
    Ok(key)
}

/// Reads the first certificate.
pub fn certificate(text: &str) -> Result<X509> {
    decode(&pem::all(text, "CERTIFICATE")?[0])
}

/// Reads every certificate, of which there must be one. Other blocks are left out.
pub fn certificates(text: &str) -> Result<Vec<X509>> {
    pem::all(text, "CERTIFICATE")?.iter().map(decode).collect()
}

fn decode(block: &pem::Block) -> Result<X509> {
    let certificate = X509::from_der(&block.der()?).ok();
    certificate.with_context(|| format!("the CERTIFICATE block at line {} is damaged", block.line))
}

/// Certificates as every program reads them.
pub fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a X509>) -> Result<String> {
    certificates.into_iter().map(|certificate| Ok(pem::encode("CERTIFICATE", &certificate.to_der()?))).collect()
}

/// Whether `issuer`'s key signed the certificate.
pub fn has_signed(issuer: &X509, certificate: &X509) -> bool {
    issuer.public_key().and_then(|key| certificate.verify(&key)).unwrap_or(false)
}

/// An extension's value, such as that of `Basic Constraints`. The library shows those only as text.
pub fn extension(certificate: &X509, name: &str) -> Option<String> {
    let (shown, heading) = (certificate.to_text().ok()?, format!("X509v3 {name}:"));
    let shown = String::from_utf8_lossy(&shown);
    shown.lines().skip_while(|line| !line.trim().starts_with(&heading)).nth(1).map(str::to_owned)
}

/// When the first certificate ends.
pub fn expiry(text: &str) -> Option<Timestamp> {
    timestamp(certificate(text).ok()?.not_after())
}

pub fn algorithm<T>(key: &PKeyRef<T>) -> Result<&'static str> {
    Ok(match key.id() {
        Id::RSA => "RSA",
        Id::EC => "ECDSA",
        Id::ED25519 => "ED25519",
        _ => bail!("only RSA, ECDSA and ED25519 keys are supported"),
    })
}

/// The digest that suits a signing key.
pub fn digest(key: &PKeyRef<Private>) -> MessageDigest {
    match (key.id(), key.bits()) {
        (Id::ED25519, _) => MessageDigest::null(),
        (Id::EC, 384) => MessageDigest::sha384(),
        (Id::EC, 521) => MessageDigest::sha512(),
        _ => MessageDigest::sha256(),
    }
}

/// Starts a certificate with a random serial number.
pub fn start<T: HasPublic>(
    subject: &X509NameRef,
    key: &PKeyRef<T>,
    from: Timestamp,
    to: Timestamp,
) -> Result<X509Builder> {
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::ONE, false)?;
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*serial.to_asn1_integer()?)?;
    builder.set_subject_name(subject)?;
    builder.set_pubkey(key)?;
    builder.set_not_before(&*Asn1Time::from_unix(from.as_second())?)?;
    builder.set_not_after(&*Asn1Time::from_unix(to.as_second())?)?;
    Ok(builder)
}

pub fn is_for<T: HasPublic>(certificate: &X509, key: &PKeyRef<T>) -> bool {
    certificate.public_key().is_ok_and(|own| own.public_eq(key))
}

/// A CA's certificate, and the key that is known to match it.
pub struct Authority {
    pub cert: X509,
    pub key: PKey<Private>,
}

impl Authority {
    /// The certificate may stand anywhere among others.
    pub fn new(cert_pem: &str, key_pem: &str) -> Result<Authority> {
        let certificates = certificates(cert_pem).context("cannot read the CA's certificate")?;
        let key = private_key(key_pem).context("cannot read the CA's private key")?;
        let cert = certificates.into_iter().find(|cert| is_for(cert, &key));
        Ok(Authority { cert: cert.context("the CA's private key does not match the CA's certificate")?, key })
    }

    /// When it expires, if that is within `notice` and within the last quarter of its life.
    pub fn ends_within(&self, notice: SignedDuration, now: Timestamp) -> Option<Timestamp> {
        let (start, end) = (timestamp(self.cert.not_before())?, timestamp(self.cert.not_after())?);
        (end.duration_since(now) <= notice.min(end.duration_since(start) / 4)).then_some(end)
    }

    pub fn sign(&self, mut builder: X509Builder) -> Result<X509> {
        builder.set_issuer_name(self.cert.subject_name())?;
        if self.cert.subject_key_id().is_some() {
            let context = builder.x509v3_context(Some(&self.cert), None);
            builder.append_extension(AuthorityKeyIdentifier::new().keyid(true).build(&context)?)?;
        }
        builder.sign(&self.key, digest(&self.key))?;
        Ok(builder.build())
    }
}

/// Whether the text is a certificate whose time is over.
pub fn has_expired(text: &str, now: Timestamp) -> bool {
    expiry(text).is_some_and(|end| end <= now)
}

pub fn timestamp(time: &Asn1TimeRef) -> Option<Timestamp> {
    let since = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Timestamp::from_second(i64::from(since.days) * 86_400 + i64::from(since.secs)).ok()
}
