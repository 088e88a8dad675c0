//! `tls_cert_request`.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::{AltNames, distinguished_name, pem, x509};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::stack::Stack;
use openssl::x509::X509Req;

use super::compute;
use super::identity;

pub struct CertRequest;

#[async_trait]
impl Resource for CertRequest {
    fn schema(&self) -> Schema {
        let results = [
            Attr::computed("cert_request_pem", Type::String, "The request."),
            Attr::computed("id", Type::String, "The SHA-1 of the request."),
        ];
        let doc = "A request for a certificate, for a CA to sign.";
        Schema::new("tls_cert_request", doc, identity::attributes().into_iter().chain(results))
            .deriving(&["cert_request_pem"], identity::NAMES)
            .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        identity::plan(draft)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let planned = planned.clone();
        compute(move || request(&planned)).await
    }
}

fn request(planned: &Value) -> Result<Value> {
    let key = identity::key(planned.text("private_key_pem"))?;
    let subject = distinguished_name(identity::fields(planned))?;
    let mut request = X509Req::builder()?;
    request.set_version(0)?;
    request.set_subject_name(&subject)?;
    request.set_pubkey(&key)?;
    if let Some(names) = AltNames::of(planned).extension(&subject)? {
        let mut extensions = Stack::new()?;
        extensions.push(names)?;
        request.add_extensions(&extensions)?;
    }
    request.sign(&key, x509::digest(&key))?;
    let der = request.build().to_der()?;
    Ok(planned.with_all([
        ("cert_request_pem", pem::encode("CERTIFICATE REQUEST", &der).into()),
        ("key_algorithm", x509::algorithm(&key)?.into()),
        ("id", hex::encode(openssl::sha::sha1(&der)).into()),
    ]))
}
