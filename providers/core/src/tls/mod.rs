//! Keys and certificates.

mod cert_request;
mod chain;
mod identity;
mod issue;
mod locally_signed_cert;
mod private_key;
mod public_key;
mod self_signed_cert;
mod shared;
mod signer;

pub use cert_request::CertRequest;
pub use identity::Identity;
pub use issue::{Issuance, NOTICE, is_extended_use};
use kprov_contract::prelude::*;
pub use kprov_kit::tls::{AltNames, Signer, Stage};
pub use locally_signed_cert::LocallySignedCert;
pub use private_key::PrivateKey;
pub use self_signed_cert::SelfSignedCert;
pub(crate) use shared::Tls;

impl Provider for Tls {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; PrivateKey, CertRequest, SelfSignedCert, LocallySignedCert, Signer; chain::Bundle, public_key::PublicKey)
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        signer::check(plan)
    }
}
