//! The data source `tls_bundle`.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::x509;
use kprov_lang::{Type, Value};

use crate::codes::BAD_BUNDLE;

pub struct Bundle;

#[async_trait]
impl DataSource for Bundle {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required("pem", Type::String, "One or more certificates, however they were saved."),
            Attr::computed("cert_pem", Type::String, "The certificates, without any key or other text."),
        ];
        Schema::new("tls_bundle", "Checks certificates that are to be delivered.", attributes)
            .deriving(&["cert_pem"], &["pem"])
    }

    fn reads_only_state(&self) -> bool {
        true
    }

    async fn read(&self, _ctx: &Context, config: &Value) -> Result<Value> {
        let certificates = x509::certificates(config.text("pem")).map_err(|error| {
            BAD_BUNDLE.finding(format!("cannot read the certificates: {error:#}")).help("give one or more in PEM form")
        })?;
        Ok(config.with("cert_pem", x509::to_pem(&certificates)?))
    }
}
