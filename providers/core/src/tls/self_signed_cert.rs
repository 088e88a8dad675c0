//! `tls_self_signed_cert`.

use kprov_contract::prelude::*;
use kprov_kit::tls::{AltNames, x509};
use openssl::x509::extension::AuthorityKeyIdentifier;

use super::identity::{Identity, Subject};
use super::issue::Issuance;
use super::shared::{Tls, compute};

/// A certificate signed by its own key, such as a CA's.
#[derive(Schema)]
#[schema(resource = "tls_self_signed_cert", role = Logical, refine = shows_its_names)]
pub struct SelfSignedCert {
    #[schema(flatten)]
    pub identity: Identity,
    /// Whether to include an authority key identifier.
    #[schema(default = false, force_new)]
    pub set_authority_key_id: bool,
    #[schema(flatten)]
    pub issuance: Issuance,
}

fn shows_its_names(schema: Schema) -> Schema {
    const NAMES: &[&str] = &[Identity::SUBJECT.name, AltNames::DNS.name, AltNames::IPS.name, AltNames::URIS.name];
    schema.deriving(&[Issuance::CERT_PEM.name], NAMES)
}

impl Resource<SelfSignedCert> for Tls {
    fn plan(&self, draft: &mut Draft<SelfSignedCert>) -> Result<(), Diagnostic> {
        Identity::plan(&mut draft.part())?;
        if draft.is(Issuance::IS_CA_CERTIFICATE)
            && draft.require(Identity::SUBJECT).is_ok_and(|subject| Subject::fields(&subject).is_empty())
        {
            let error = draft.invalid(Identity::SUBJECT, "a CA's certificate needs a subject");
            return Err(error.help("give it a `common_name`"));
        }
        let (own, off) = (SelfSignedCert::SET_AUTHORITY_KEY_ID, |flag| draft.known(flag) == Some(false));
        if draft.is(own) && off(Issuance::SET_SUBJECT_KEY_ID) && off(Issuance::IS_CA_CERTIFICATE) {
            return Err(draft.invalid(own, "`set_authority_key_id` needs `set_subject_key_id`"));
        }
        Issuance::plan(&mut draft.part())
    }

    async fn create(&self, _: &Context, planned: SelfSignedCert) -> Result<SelfSignedCert> {
        compute(move || sign(planned)).await
    }
}

fn sign(mut planned: SelfSignedCert) -> Result<SelfSignedCert> {
    let (key, subject) = planned.identity.open()?;
    planned.issuance.issue(&subject, &planned.identity.names, &key, |mut builder| {
        builder.set_issuer_name(&subject)?;
        if planned.set_authority_key_id {
            let id = AuthorityKeyIdentifier::new().keyid(true).build(&builder.x509v3_context(None, None))?;
            builder.append_extension(id)?;
        }
        builder.sign(&key, x509::digest(&key))?;
        Ok(builder.build())
    })?;
    Ok(planned)
}
