//! The gRPC API's certificates, under the names that matchbox gives them.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;

use jiff::{SignedDuration, Timestamp};
use kprov_contract::prelude::*;
use kprov_kit::atomic::AtomicFile;
use kprov_kit::tls::AltNames;
use kprov_kit::tls::x509::{self, Authority};
use kprov_state::Owner;
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAlternativeName, SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509Builder, X509Name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::Log;

const LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

/// Makes whichever of the CA, server and client certificates are missing, and never replaces one.
/// A directory that has a server certificate and no CA key is the user's own, and is only read.
pub fn load_or_generate(dir: &Path, host: &str, extra_names: &[String], log: &Log) -> Result<ServerConfig> {
    let read = |name: &str| {
        fs::read_to_string(dir.join(name)).with_context(|| format!("cannot read {}", dir.join(name).display()))
    };
    let has = |name: &str| dir.join(name).exists();
    let (own, node) = ([host, "localhost", "127.0.0.1", "::1"], rustix::system::uname());
    let names = own.into_iter().chain(node.nodename().to_str().ok()).chain(extra_names.iter().map(String::as_str));
    let names: Vec<_> = names.filter(|name| !["", "0.0.0.0", "::"].contains(name)).collect();

    if !has("ca.crt") && !has("server.crt") {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.with_context(|| format!("cannot create {}", dir.display()))?;
        let (mut builder, key) = start("kprov boot server CA")?;
        builder.append_extension(BasicConstraints::new().critical().ca().build()?)?;
        builder.append_extension(KeyUsage::new().critical().key_cert_sign().build()?)?;
        builder.append_extension(SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?)?;
        builder.sign(&key, x509::digest(&key))?;
        save(dir, "ca", &builder.build(), &key, log)?;
    }
    for role in ["server", "client"].into_iter().filter(|role| has("ca.key") && !has(&format!("{role}.crt"))) {
        let authority = Authority::new(&read("ca.crt")?, &read("ca.key")?)?;
        let (mut builder, key) = start(&format!("kprov boot {role}"))?;
        if role == "server" {
            let mut alternatives = SubjectAlternativeName::new();
            names.iter().fold(&mut alternatives, |all, name| match name.parse::<IpAddr>() {
                Ok(_) => all.ip(name),
                Err(_) => all.dns(name),
            });
            builder.append_extension(alternatives.build(&builder.x509v3_context(None, None))?)?;
            builder.append_extension(ExtendedKeyUsage::new().server_auth().build()?)?;
        } else {
            builder.append_extension(ExtendedKeyUsage::new().client_auth().build()?)?;
        }
        save(dir, role, &authority.sign(builder)?, &key, log)?;
    }

    let server = read("server.crt")?;
    let AltNames { dns, ips, .. } =
        AltNames::in_certificate(&x509::certificate(&server).context("cannot read server.crt")?);
    let lists = |it: &String| dns.contains(it) || it.parse().is_ok_and(|ip: IpAddr| ips.contains(&ip.to_string()));
    if let Some(name) = extra_names.iter().find(|name| !lists(name)) {
        bail!("{} does not name {name}; delete it to have a new one made", dir.join("server.crt").display());
    }
    mutual_tls(&server, &read("server.key")?, &read("ca.crt")?)
        .with_context(|| format!("cannot use the TLS certificates in {}", dir.display()))
}

fn mutual_tls(chain: &str, key: &str, ca: &str) -> Result<ServerConfig> {
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(ca).context("ca.crt")?);
    let crypto = CryptoProvider::get_default().context("TLS is not set up")?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto.clone()).build().context("ca.crt")?;
    // The parser's error may quote the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("server.key holds no PEM private key")?;
    let chain = certificates(chain).context("server.crt")?;
    let config = ServerConfig::builder_with_provider(crypto.clone()).with_safe_default_protocol_versions()?;
    let mut config = config.with_client_cert_verifier(clients).with_single_cert(chain, key)?;
    config.alpn_protocols.push(b"h2".to_vec());
    Ok(config)
}

/// A new key, and a certificate for it that names itself as issuer until an authority signs it.
fn start(common_name: &str) -> Result<(X509Builder, PKey<Private>)> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
    let (subject, now) = (subject.build(), Timestamp::now());
    let mut builder = x509::start(&subject, &key, now - SignedDuration::from_hours(1), now + LIFETIME)?;
    builder.set_issuer_name(&subject)?;
    Ok((builder, key))
}

/// The certificate is written last, since it marks the pair as made.
fn save(dir: &Path, name: &str, certificate: &X509, key: &PKey<Private>, log: &Log) -> Result<()> {
    let (key, certificate) = (key.private_key_to_pem_pkcs8()?, certificate.to_pem()?);
    for (extension, pem, mode) in [("key", key, 0o600), ("crt", certificate, 0o644)] {
        let file = AtomicFile::new(dir.join(name).with_extension(extension));
        let hidden = if extension == "key" { file.keep_from_git(Path::new("."), Owner::User) } else { Ok(()) };
        let written = hidden.and_then(|()| file.write(&pem, mode, File::sync_all));
        written.with_context(|| format!("cannot write {}", file.path.display()))?;
    }
    log.say(format!("generated {name}.crt and {name}.key"));
    Ok(())
}
