//! `tls_cert_request`.

use kprov_contract::prelude::*;
use kprov_kit::tls::{AltNames, pem, x509};
use openssl::stack::Stack;
use openssl::x509::X509Req;

use super::identity::Identity;
use super::shared::{Tls, compute};

/// A request for a certificate, for a CA to sign.
#[derive(Schema)]
#[schema(resource = "tls_cert_request", role = Logical)]
pub struct CertRequest {
    #[schema(flatten)]
    pub identity: Identity,
    /// The request.
    #[schema(derived_from(Identity::SUBJECT, AltNames::DNS, AltNames::IPS, AltNames::URIS))]
    pub cert_request_pem: Computed<Str>,
    /// The SHA-1 of the request.
    pub id: Computed<String>,
}

impl Resource<CertRequest> for Tls {
    fn plan(&self, draft: &mut Draft<CertRequest>) -> Result<(), Diagnostic> {
        Identity::plan(&mut draft.part())
    }

    async fn create(&self, _: &Context, planned: CertRequest) -> Result<CertRequest> {
        compute(move || request(planned)).await
    }
}

fn request(mut planned: CertRequest) -> Result<CertRequest> {
    let (key, subject) = planned.identity.open()?;
    let mut request = X509Req::builder()?;
    request.set_version(0)?;
    request.set_subject_name(&subject)?;
    request.set_pubkey(&key)?;
    if let Some(names) = planned.identity.names.extension(&subject)? {
        let mut extensions = Stack::new()?;
        extensions.push(names)?;
        request.add_extensions(&extensions)?;
    }
    request.sign(&key, x509::digest(&key))?;
    let der = request.build().to_der()?;
    planned.cert_request_pem.set(pem::encode("CERTIFICATE REQUEST", &der));
    planned.id.set(hex::encode(openssl::sha::sha1(&der)));
    Ok(planned)
}
