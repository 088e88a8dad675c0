//! Keys and certificates.

mod bundle;
mod cert_request;
mod chain;
pub(crate) mod client;
pub(crate) mod exposure;
mod identity;
mod issue;
mod locally_signed_cert;
mod mint;
pub(crate) mod openssh;
mod pem;
mod private_key;
pub mod rotation;
mod self_signed_cert;
mod signer;
pub mod x509;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use identity::AltNames;
pub(crate) use issue::NOTICE;
pub(crate) use issue::is_extended_use;
use kprov_lang::Diagnostic;
use kprov_planner::Plan;
use kprov_planner::provider::{DataSource, Provider, Registry, Resource};
pub use mint::{ClientCert, mint_client_cert};

pub fn register(registry: &mut Registry) {
    register_advancing(registry, BTreeSet::new());
}

/// Registers the provider for a run in which the signers with these IDs go to their next stage.
pub fn register_advancing(registry: &mut Registry, signers: BTreeSet<String>) {
    let advancing = Arc::new(signers);
    registry.add("tls", move || Tls(advancing.clone()));
}

struct Tls(Arc<BTreeSet<String>>);

impl Provider for Tls {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(private_key::PrivateKey),
            Arc::new(cert_request::CertRequest),
            Arc::new(self_signed_cert::SelfSignedCert),
            Arc::new(locally_signed_cert::LocallySignedCert::default()),
            Arc::new(signer::Signer { advancing: self.0.clone() }),
        ]
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![Arc::new(bundle::Bundle)]
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        signer::check(plan)
    }
}

/// Whether a local file holds a private key. One that is too large to be about keys is not read.
pub(crate) fn is_key_file(path: &std::path::Path) -> bool {
    std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= 1 << 20)
        && std::fs::read(path).is_ok_and(|bytes| kprov_lang::holds_private_key(&String::from_utf8_lossy(&bytes)))
}

/// Runs cryptography off the async threads, on no more threads than there are processors.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    static PROCESSORS: std::sync::LazyLock<tokio::sync::Semaphore> = std::sync::LazyLock::new(|| {
        tokio::sync::Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))
    });
    let _turn = PROCESSORS.acquire().await?;
    tokio::task::spawn_blocking(work).await?
}
