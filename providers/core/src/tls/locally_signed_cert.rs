//! `tls_locally_signed_cert`.

use kprov_contract::prelude::*;
use kprov_kit::tls::{AltNames, pem, x509};
use openssl::x509::{X509, X509Req};

use super::issue::{Issuance, NOTICE, describe};
use super::shared::{Tls, compute, keep_same_pem};
use crate::codes::UNUSABLE_CA;

/// A certificate signed by a CA whose key kprov has.
#[derive(Schema)]
#[schema(resource = "tls_locally_signed_cert", role = Logical, refine = shows_its_request)]
pub struct LocallySignedCert {
    /// The request. Only its subject, key, DNS names, addresses and URIs are used.
    #[schema(force_new)]
    pub cert_request_pem: Str,
    /// The CA's certificate.
    #[schema(force_new)]
    pub ca_cert_pem: Str,
    /// The CA's key, which must match its certificate.
    #[schema(sensitive, force_new)]
    pub ca_private_key_pem: Str,
    /// `RSA`, `ECDSA` or `ED25519`.
    pub ca_key_algorithm: Computed<String>,
    #[schema(flatten)]
    pub issuance: Issuance,
}

type Cert = LocallySignedCert;

fn shows_its_request(schema: Schema) -> Schema {
    schema.deriving(&[Issuance::CERT_PEM.name], &[Cert::CERT_REQUEST_PEM.name])
}

impl Resource<Cert> for Tls {
    fn plan(&self, draft: &mut Draft<Cert>) -> Result<(), Diagnostic> {
        let fields @ [request, ca_cert, ca_key] = [Cert::CERT_REQUEST_PEM, Cert::CA_CERT_PEM, Cert::CA_PRIVATE_KEY_PEM];
        fields.into_iter().for_each(|field| keep_same_pem(draft, field));
        if let Some(text) = draft.text(request).filter(|_| draft.changes(request)) {
            request_der(text).map_err(|error| draft.invalid(request, format!("{error:#}")))?;
        }
        if let Some((cert, key)) = draft.known(ca_cert).zip(draft.known(ca_key)) {
            let authority = self.authority(cert, key).map_err(|error| {
                let error = draft.invalid(ca_key, format!("{error:#}")).code(UNUSABLE_CA.name);
                error.help("give a CA's certificate and its own key")
            })?;
            if let Some(end) = authority.ends_within(NOTICE, draft.now) {
                let tense = if end < draft.now { "expired" } else { "expires" };
                let message = format!("the CA certificate {} {tense} at {end}", describe(&authority.cert));
                let help = "rotate the CA: what it signed is valid no longer than it is";
                draft.warn(Diagnostic::warning(message).help(help));
            }
        }
        Issuance::plan(&mut draft.part())
    }

    async fn create(&self, _: &Context, mut cert: Cert) -> Result<Cert> {
        let authority = self.authority(cert.ca_cert_pem.clone(), cert.ca_private_key_pem.clone())?;
        compute(move || {
            let request = X509Req::from_der(&request_der(&cert.cert_request_pem)?);
            let request = request.ok().context("`cert_request_pem` is damaged")?;
            let key = request.public_key()?;
            ensure!(request.verify(&key).unwrap_or(false), "`cert_request_pem` is not signed by its own key");
            cert.issuance.issue(request.subject_name(), &alt_names(&request)?, &key, |built| authority.sign(built))?;
            cert.ca_key_algorithm.set(x509::algorithm(&authority.key)?);
            Ok(cert)
        })
        .await
    }
}

fn request_der(text: &str) -> Result<Vec<u8>> {
    Ok(pem::first(text, "CERTIFICATE REQUEST").context("cannot read `cert_request_pem`")?.1)
}

/// The names that a request asks for. Its other extensions, such as being a CA, are not granted.
fn alt_names(request: &X509Req) -> Result<AltNames> {
    // The library decodes extensions only where a certificate holds them.
    let mut holder = X509::builder()?;
    for extension in request.extensions().into_iter().flatten() {
        holder.append_extension(extension)?;
    }
    Ok(AltNames::in_certificate(&holder.build()))
}
