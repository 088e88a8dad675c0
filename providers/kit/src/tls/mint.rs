//! Short-lived client certificates for kprov's own connections.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::x509::extension::{BasicConstraints, ExtendedKeyUsage, KeyUsage};

use super::names;
use super::x509::{self, Authority};

/// How far behind this machine's clock a server's may be.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);
/// Long enough for the slowest rollout.
const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

pub struct ClientCert {
    pub cert_pem: String,
    /// A P-256 key in PKCS #8 form.
    pub key_pem: String,
}

/// Makes a new key and a client certificate for it, good for a day.
pub fn mint_client_cert(
    ca_cert_pem: &str,
    ca_key_pem: &str,
    common_name: &str,
    organizations: &[&str],
) -> Result<ClientCert> {
    let authority = Authority::new(ca_cert_pem, ca_key_pem)?;
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let groups = organizations.iter().map(|organization| (Nid::ORGANIZATIONNAME, *organization));
    let subject = names::distinguished_name(groups.chain([(Nid::COMMONNAME, common_name)]))?;
    let now = Timestamp::now();
    let mut builder = x509::start(&subject, &key, now - BACKDATE, now + LIFETIME)?;
    builder.append_extension(KeyUsage::new().critical().digital_signature().build()?)?;
    builder.append_extension(ExtendedKeyUsage::new().client_auth().build()?)?;
    builder.append_extension(BasicConstraints::new().critical().build()?)?;
    Ok(ClientCert {
        cert_pem: String::from_utf8(authority.sign(builder)?.to_pem()?)?,
        key_pem: String::from_utf8(key.private_key_to_pem_pkcs8()?)?,
    })
}
