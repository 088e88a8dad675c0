//! What the provider's resources share.

use std::sync::LazyLock;

use kprov_contract::prelude::*;
use kprov_kit::tls::pem;
use kprov_kit::tls::x509::Authority;
use tokio::sync::Semaphore;

#[derive(Default)]
pub struct Tls {
    /// By certificate and key. A few CAs sign everything, and reading one costs more than signing.
    authorities: Mutex<HashMap<[Str; 2], Arc<Authority>>>,
}

impl Tls {
    pub fn authority(&self, cert_pem: Str, key_pem: Str) -> Result<Arc<Authority>> {
        let texts = [cert_pem, key_pem];
        let mut authorities = self.authorities.lock();
        if let Some(known) = authorities.get(&texts) {
            return Ok(known.clone());
        }
        let authority = Arc::new(Authority::new(&texts[0], &texts[1])?);
        authorities.insert(texts, authority.clone());
        Ok(authority)
    }
}

/// Runs cryptography off the async threads, on no more threads than there are processors.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static PROCESSORS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
    let _turn = PROCESSORS.acquire().await?;
    tokio::task::spawn_blocking(work).await?
}

/// Makes it no change when an argument holds the same PEM blocks as before, saved another way.
pub fn keep_same_pem<R>(draft: &mut Draft<R>, field: Field<R, Str>) {
    let blocks = |object: Partial<R>| {
        pem::blocks(object.text(field)?).ok()?.iter().map(|block| block.der().ok()).collect::<Option<Vec<_>>>()
    };
    if let Some(prior) = draft.prior().filter(|_| draft.changes(field))
        && blocks(draft.planned()).is_some_and(|now| Some(now) == blocks(prior))
    {
        draft.keep_prior(field);
    }
}
