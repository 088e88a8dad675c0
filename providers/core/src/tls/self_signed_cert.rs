//! `tls_self_signed_cert`.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::{AltNames, distinguished_name, x509};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::x509::extension::AuthorityKeyIdentifier;

use super::identity;
use super::{compute, issue};

pub struct SelfSignedCert;

#[async_trait]
impl Resource for SelfSignedCert {
    fn schema(&self) -> Schema {
        let own = Attr::optional("set_authority_key_id", Type::Bool, "Whether to include an authority key identifier.");
        let attributes =
            identity::attributes().into_iter().chain([own.default(false).force_new()]).chain(issue::attributes());
        Schema::new("tls_self_signed_cert", "A certificate signed by its own key, such as a CA's.", attributes)
            .deriving(&["cert_pem"], identity::NAMES)
            .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        identity::plan(draft)?;
        let planned = draft.planned();
        if planned.flag("is_ca_certificate")
            && draft.get("subject").is_wholly_known()
            && identity::fields(planned).is_empty()
        {
            return Err(draft.invalid("subject", "a CA's certificate needs a subject").help("give it a `common_name`"));
        }
        let off = |name| draft.get(name).as_bool() == Some(false);
        if planned.flag("set_authority_key_id") && off("set_subject_key_id") && off("is_ca_certificate") {
            return Err(draft.invalid("set_authority_key_id", "`set_authority_key_id` needs `set_subject_key_id`"));
        }
        issue::plan(draft)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let planned = planned.clone();
        compute(move || sign(&planned)).await
    }
}

fn sign(planned: &Value) -> Result<Value> {
    let key = identity::key(planned.text("private_key_pem"))?;
    let subject = distinguished_name(identity::fields(planned))?;
    let object = issue::issue(planned, &subject, &AltNames::of(planned), &key, |mut builder| {
        builder.set_issuer_name(&subject)?;
        if planned.flag("set_authority_key_id") {
            let id = AuthorityKeyIdentifier::new().keyid(true).build(&builder.x509v3_context(None, None))?;
            builder.append_extension(id)?;
        }
        builder.sign(&key, x509::digest(&key))?;
        Ok(builder.build())
    })?;
    Ok(object.with("key_algorithm", x509::algorithm(&key)?))
}
