//! The way to a plugin: the line that it announces itself with, and gRPC over TLS in which each side knows the other.

use std::pin::Pin;

use anyhow::{Context as _, Result, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use kprov_kit::tls::{distinguished_name, x509};
use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use openssl::x509::extension::ExtendedKeyUsage;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_openssl::SslStream;
use tonic::transport::{Channel, Endpoint};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Protocol {
    Five = 5,
    Six = 6,
}

impl Protocol {
    pub fn of(number: u8) -> Option<Protocol> {
        [Protocol::Five, Protocol::Six].into_iter().find(|protocol| *protocol as u8 == number)
    }
}

/// kprov's side, for one process. The plugin takes no connection that is made with another key.
pub struct Identity {
    key: PKey<Private>,
    pub certificate: X509,
}

impl Identity {
    pub fn new() -> Result<Identity> {
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
        let (name, now) = (distinguished_name([(Nid::COMMONNAME, "kprov")])?, Timestamp::now());
        let margin = SignedDuration::from_hours(24);
        let mut builder = x509::start(&name, &key, now - margin, now + margin)?;
        builder.set_issuer_name(&name)?;
        builder.append_extension(ExtendedKeyUsage::new().client_auth().build()?)?;
        builder.sign(&key, x509::digest(&key))?;
        Ok(Identity { key, certificate: builder.build() })
    }
}

#[derive(Debug)]
pub struct Greeting {
    pub protocol: Protocol,
    is_tcp: bool,
    address: String,
    certificate: Vec<u8>,
}

impl Greeting {
    /// `None` for a line that is no greeting at all.
    pub fn parse(line: &str) -> Option<Result<Greeting>> {
        let ["1", version, network, address, ref rest @ ..] = line.trim().split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let read = || {
            let protocol = version.parse().ok().and_then(Protocol::of);
            let protocol = protocol.with_context(|| {
                format!("it speaks version {version} of the protocol, and kprov speaks 5 and 6; use a later one")
            })?;
            let ["grpc", certificate, ..] = rest[..] else {
                bail!("it doesn't offer gRPC with TLS; use a later version of it")
            };
            let certificate = STANDARD_NO_PAD.decode(certificate.trim_end_matches('=')).unwrap_or_default();
            ensure!(!certificate.is_empty(), "it doesn't offer TLS; use a later version of it");
            Ok(Greeting { protocol, is_tcp: network == "tcp", address: address.into(), certificate })
        };
        Some(read())
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Plugins have keys on the curve P-521, which only OpenSSL of kprov's libraries knows.
async fn secure(greeting: &Greeting, identity: &Identity) -> Result<SslStream<Box<dyn Socket>>> {
    let socket: Box<dyn Socket> = match greeting.is_tcp {
        true => Box::new(TcpStream::connect(&greeting.address).await?),
        false => Box::new(UnixStream::connect(&greeting.address).await?),
    };
    let (mut context, announced) = (SslContext::builder(SslMethod::tls_client())?, greeting.certificate.clone());
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_certificate(&identity.certificate)?;
    context.set_private_key(&identity.key)?;
    context.set_alpn_protos(b"\x02h2")?;
    context.set_read_ahead(true);
    context.set_verify_callback(SslVerifyMode::PEER, move |_, shown| {
        shown.current_cert().and_then(|certificate| certificate.to_der().ok()).is_some_and(|der| der == announced)
    });
    let mut stream = SslStream::new(Ssl::new(&context.build())?, socket)?;
    Pin::new(&mut stream).connect().await?;
    Ok(stream)
}

/// One connection, which is never made again.
pub async fn connect(greeting: &Greeting, identity: &Identity) -> Result<Channel> {
    let mut stream = Some(secure(greeting, identity).await.context("cannot connect to it")?);
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            stream.take().map(TokioIo::new).ok_or_else(|| std::io::Error::other("the connection has ended")),
        )
    });
    Ok(Endpoint::from_static("http://localhost").connect_with_connector(connector).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_must_offer_a_known_protocol_and_tls() {
        let error = |line| Greeting::parse(line).unwrap().unwrap_err().to_string();
        assert!(Greeting::parse("Starting | up").is_none());
        assert!(error("1|4|unix|/s|netrpc").contains("version 4"));
        assert!(error("1|5|unix|/s|grpc|").contains("doesn't offer TLS"));
        assert_eq!(Greeting::parse("1|6|unix|/s|grpc|AAAA|true\n").unwrap().unwrap().protocol, Protocol::Six);
    }
}
