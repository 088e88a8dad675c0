//! Keys and certificates.

mod bundle;
mod cert_request;
mod chain;
mod identity;
mod issue;
mod locally_signed_cert;
mod private_key;
pub mod rotation;
mod self_signed_cert;
mod signer;

use std::sync::Arc;

pub use issue::NOTICE;
pub use issue::is_extended_use;
use kprov_contract::Plan;
use kprov_contract::dynamic::{DataSource, Resource};
use kprov_contract::{Provider, Registry};
use kprov_lang::Diagnostic;

pub fn register(registry: &mut Registry) {
    registry.add("tls", || Tls);
}

struct Tls;

impl Provider for Tls {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(private_key::PrivateKey),
            Arc::new(cert_request::CertRequest),
            Arc::new(self_signed_cert::SelfSignedCert),
            Arc::new(locally_signed_cert::LocallySignedCert::default()),
            Arc::new(signer::Signer),
        ]
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![Arc::new(bundle::Bundle)]
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        signer::check(plan)
    }
}

/// Runs cryptography off the async threads, on no more threads than there are processors.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    static PROCESSORS: std::sync::LazyLock<tokio::sync::Semaphore> = std::sync::LazyLock::new(|| {
        tokio::sync::Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
    });
    let _turn = PROCESSORS.acquire().await?;
    tokio::task::spawn_blocking(work).await?
}
