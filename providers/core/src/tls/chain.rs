//! Certificates as users give them: a CA's, and the data source `tls_bundle`.

use jiff::Timestamp;
use kprov_contract::prelude::*;
use kprov_kit::tls::x509::{self, Authority};
use openssl::x509::X509;

use super::issue::describe;
use super::shared::Tls;
use crate::codes::BAD_BUNDLE;

/// A CA's certificate, which may come with its issuers and its key, in any order.
pub struct Chain {
    /// The certificate that the key belongs to.
    pub own: X509,
    /// Its issuer first.
    pub issuers: Vec<X509>,
}

impl Chain {
    pub fn new(cert_pem: &str, key_pem: &str) -> Result<Chain> {
        let mut links = vec![Authority::new(cert_pem, key_pem)?.cert];
        let mut rest = x509::certificates(cert_pem)?;
        let mut at = 0;
        // A CA that is cross-signed has several issuers.
        while let Some(link) = links.get(at).cloned() {
            for issuer in rest.extract_if(.., |other| *other == link || x509::has_signed(other, &link)) {
                links.extend(Some(issuer).filter(|issuer| !links.contains(issuer)));
            }
            at += 1;
        }
        if let Some(stray) = rest.first() {
            bail!("the certificate {} is not among the issuers of the CA {}", describe(stray), describe(&links[0]));
        }
        Ok(Chain { own: links.remove(0), issuers: links })
    }

    /// Fails unless what it signs from now on would be accepted.
    pub fn check(&self, now: Timestamp) -> Result<()> {
        let name = describe(&self.own);
        // A version 1 certificate has no extensions, and is taken for a CA.
        let is_ca = x509::extension(&self.own, "Basic Constraints")
            .map_or(self.own.version() == 0, |it| it.contains("CA:TRUE"));
        ensure!(is_ca, "the certificate {name} is not a CA's: its basic constraints lack CA:TRUE");
        let may_sign = x509::extension(&self.own, "Key Usage").is_none_or(|usages| usages.contains("Certificate Sign"));
        ensure!(may_sign, "the certificate {name} may not sign others: its key usage lacks keyCertSign");
        let serves_both = x509::extension(&self.own, "Extended Key Usage").is_none_or(|usages| {
            usages.contains("Any Extended") || (usages.contains("Web Server") && usages.contains("Web Client"))
        });
        ensure!(serves_both, "the certificate {name} has an extended key usage without both serverAuth and clientAuth");
        for link in [&self.own].into_iter().chain(&self.issuers) {
            let (name, [start, end]) = (describe(link), [link.not_before(), link.not_after()].map(x509::timestamp));
            let (start, end) = start.zip(end).context("a certificate's dates are damaged")?;
            ensure!(now.as_second() <= end.as_second(), "the certificate {name} expired at {end}");
            // One that this very apply has made is later than the plan.
            ensure!(start <= now.max(Timestamp::now()), "the certificate {name} is not valid until {start}");
        }
        Ok(())
    }
}

/// Checks certificates that are to be delivered.
#[derive(Schema)]
#[schema(data = "tls_bundle")]
pub struct Bundle {
    /// One or more certificates, however they were saved.
    pub pem: Str,
    /// The certificates, without any key or other text.
    #[schema(derived_from(pem))]
    pub cert_pem: Computed<Str>,
}

impl DataSource<Bundle> for Tls {
    const READS_ONLY_STATE: bool = true;

    async fn read(&self, _: &Context, mut bundle: Bundle) -> Result<Bundle> {
        let certificates = x509::certificates(&bundle.pem).map_err(|error| {
            BAD_BUNDLE.finding(format!("cannot read the certificates: {error:#}")).help("give one or more in PEM form")
        })?;
        bundle.cert_pem.set(x509::to_pem(&certificates)?);
        Ok(bundle)
    }
}
