//! The data source `tls_bundle`.

use kprov_contract::prelude::*;
use kprov_kit::tls::x509;

use super::shared::Tls;
use crate::codes::BAD_BUNDLE;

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
