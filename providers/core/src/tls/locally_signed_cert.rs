//! `tls_locally_signed_cert`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::x509::{self, Authority};
use kprov_kit::tls::{AltNames, pem};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::x509::{X509, X509Req};

use super::{compute, issue};
use crate::codes::UNUSABLE_CA;

#[derive(Default)]
pub struct LocallySignedCert {
    /// By certificate and key. A few CAs sign everything, and reading one costs more than signing.
    authorities: Mutex<HashMap<[String; 2], Arc<Authority>>>,
}

impl LocallySignedCert {
    fn authority(&self, object: &Value) -> Result<Arc<Authority>> {
        let texts = ["ca_cert_pem", "ca_private_key_pem"].map(|name| object.text(name).to_owned());
        let mut authorities = self.authorities.lock().expect("no holder panics");
        if let Some(known) = authorities.get(&texts) {
            return Ok(known.clone());
        }
        let authority = Arc::new(Authority::new(&texts[0], &texts[1])?);
        authorities.insert(texts, authority.clone());
        Ok(authority)
    }
}

#[async_trait]
impl Resource for LocallySignedCert {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::required(name, Type::String, doc).force_new();
        let own = [
            text("cert_request_pem", "The request. Only its subject, key, DNS names, addresses and URIs are used."),
            text("ca_cert_pem", "The CA's certificate."),
            text("ca_private_key_pem", "The CA's key, which must match its certificate.").sensitive(),
            Attr::computed("ca_key_algorithm", Type::String, "`RSA`, `ECDSA` or `ED25519`."),
        ];
        let doc = "A certificate signed by a CA whose key kprov has.";
        Schema::new("tls_locally_signed_cert", doc, own.into_iter().chain(issue::attributes()))
            .deriving(&["cert_pem"], &["cert_request_pem"])
            .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        for name in ["cert_request_pem", "ca_cert_pem", "ca_private_key_pem"] {
            x509::keep_same_pem(draft, name);
        }
        if let Some(text) = draft.get("cert_request_pem").as_str().filter(|_| draft.changes("cert_request_pem")) {
            request_der(text).map_err(|error| draft.invalid("cert_request_pem", format!("{error:#}")))?;
        }
        if !draft.get("ca_cert_pem").is_unknown() && !draft.get("ca_private_key_pem").is_unknown() {
            let authority = self.authority(draft.planned()).map_err(|error| {
                draft
                    .invalid("ca_private_key_pem", format!("{error:#}"))
                    .code(UNUSABLE_CA.name)
                    .help("give a CA's certificate and its own key")
            })?;
            if let Some(end) = authority.ends_within(issue::NOTICE, draft.now) {
                let tense = if end < draft.now { "expired" } else { "expires" };
                let message = format!("the CA certificate {} {tense} at {end}", issue::describe(&authority.cert));
                draft.warn(
                    Diagnostic::warning(message).help("rotate the CA: what it signed is valid no longer than it is"),
                );
            }
        }
        issue::plan(draft)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let (authority, planned) = (self.authority(planned)?, planned.clone());
        compute(move || {
            let request = X509Req::from_der(&request_der(planned.text("cert_request_pem"))?);
            let request = request.ok().context("`cert_request_pem` is damaged")?;
            let key = request.public_key()?;
            ensure!(request.verify(&key).unwrap_or(false), "`cert_request_pem` is not signed by its own key");
            let names = alt_names(&request)?;
            let object = issue::issue(&planned, request.subject_name(), &names, &key, |cert| authority.sign(cert))?;
            Ok(object.with("ca_key_algorithm", x509::algorithm(&authority.key)?))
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
