//! Which certificates a vSphere server may present.

use kprov_contract::prelude::*;
use openssl::sha::{sha1, sha256};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

pub enum Trust {
    System,
    CaFile(PathBuf),
    Thumbprint(Vec<u8>),
    Anything,
}

impl Trust {
    pub fn thumbprint(text: &str) -> Result<Trust> {
        let digest = hex::decode(text.trim().replace([':', ' '], "")).ok().filter(|it| matches!(it.len(), 20 | 32));
        let rule = "a thumbprint must be a SHA-256 or SHA-1 in hexadecimal, such as `AB:12:…`";
        digest.map(Trust::Thumbprint).context(rule)
    }

    pub fn client(&self) -> Result<reqwest::Client> {
        let builder = reqwest::Client::builder().http1_only().redirect(reqwest::redirect::Policy::none());
        let builder = match self {
            Trust::System => builder,
            Trust::CaFile(path) => {
                let pem = std::fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
                let roots = kprov_kit::tls::client::roots(&String::from_utf8_lossy(&pem));
                let roots =
                    roots.with_context(|| format!("the CA file {} holds no PEM certificate", path.display()))?;
                builder.tls_certs_only(roots)
            }
            Trust::Thumbprint(digest) => {
                let provider = CryptoProvider::get_default().context("TLS is not set up")?;
                let config =
                    ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
                let pin = Pin { digest: digest.clone(), algorithms: provider.signature_verification_algorithms };
                let config = config.dangerous().with_custom_certificate_verifier(Arc::new(pin));
                builder.tls_backend_preconfigured(config.with_no_client_auth())
            }
            Trust::Anything => builder.tls_danger_accept_invalid_certs(true),
        };
        Ok(builder.connect_timeout(Duration::from_secs(20)).build()?)
    }
}

/// Accepts one certificate, from a server that proves that it holds the key.
#[derive(Debug)]
struct Pin {
    digest: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer,
        _chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.digest == sha256(cert) || self.digest == sha1(cert) {
            return Ok(ServerCertVerified::assertion());
        }
        Err(Error::General(format!("the certificate has another thumbprint: {}", hex::encode_upper(sha256(cert)))))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
