//! What the backends that use a network share.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode, Url};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::Lease;
pub use crate::lock::LOCK_LOST;

pub const LEASE_REMEDY: &str = "wait for it with -lock-timeout; if its holder has died it ends with its lease, or at once with `kprov force-unlock ID`";

const ATTEMPTS: u32 = 7;

/// Its own, so that a lease is renewed however busy the providers are.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("the async runtime can start")
});

/// Blocks until `work` is done. A thread of its own lets it be called from inside another runtime.
pub fn wait<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Renews a lease until it is dropped.
pub struct Heartbeat {
    pub lease: Lease,
    task: JoinHandle<()>,
}

impl Heartbeat {
    /// `renew` says whether the lock is still this run's.
    pub fn start<F>(lease: Lease, renew: impl Fn() -> F + Send + 'static) -> Heartbeat
    where
        F: Future<Output = Result<bool>> + Send,
    {
        let kept = lease.clone();
        let task = RUNTIME.spawn(async move {
            loop {
                tokio::time::sleep(kept.period() / 4).await;
                let sent = SystemTime::now();
                if let Ok(held) = renew().await {
                    kept.set_renewed(held.then_some(sent));
                }
            }
        });
        Heartbeat { lease, task }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Pauses before another attempt, or returns false when there have been enough.
pub async fn back_off(attempts: &mut u32) -> bool {
    *attempts += 1;
    if *attempts < ATTEMPTS {
        tokio::time::sleep(Duration::from_millis(100 << *attempts)).await;
    }
    *attempts < ATTEMPTS
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn http_client() -> reqwest::ClientBuilder {
    // It fails only if a provider is already installed, which is as good.
    let _ = cryptography().install_default();
    // A redirected POST becomes a GET, whose success would pass for the write's.
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(120))
}

pub fn parse_url(name: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| anyhow!("the backend's `{name}` must be an http or https URL"))
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// An earlier attempt was told to slow down.
    pub was_throttled: bool,
}

/// Sends a request, and again after a failure that may pass. It must be safe to repeat.
pub async fn exchange(request: impl Fn() -> Result<RequestBuilder>) -> Result<Reply> {
    let (mut attempts, mut was_throttled) = (0, false);
    loop {
        let request = request()?;
        let attempt = async {
            let response = request.send().await?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok::<_, reqwest::Error>(Reply { status, headers, body: response.bytes().await?.into(), was_throttled })
        };
        let result = attempt.await;
        let status = result.as_ref().map(|reply| reply.status.as_u16());
        was_throttled |= matches!(status, Ok(429));
        if !matches!(status, Err(_) | Ok(408 | 429 | 500 | 502..=504)) || !back_off(&mut attempts).await {
            return Ok(result.map_err(reqwest::Error::without_url)?);
        }
    }
}
