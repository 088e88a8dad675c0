//! Whether a controller manager and a scheduler lead. Their renewals also show that the API takes writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::kubernetes::client::Api;
use crate::kubernetes::replies::LeaseSpec;

/// A leader renews several times in this.
const WATCH: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(250);

/// What shows that a lease's holder is alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// The lease has not run out. This takes no time.
    Unexpired,
    /// It is renewed while kprov watches. A leader that was just stopped leaves a lease that looks valid.
    Renewed,
}

/// Each lease is `NAMESPACE/NAME`.
pub async fn confirm<'a>(api: &Api<'_>, leases: impl IntoIterator<Item = &'a String>, wanted: Evidence) -> Result<()> {
    let watches: Vec<_> = leases.into_iter().map(|lease| confirm_one(api, lease, wanted)).collect();
    try_join_all(watches).await.map(drop)
}

async fn confirm_one(api: &Api<'_>, lease: &str, wanted: Evidence) -> Result<()> {
    let (namespace, name) = lease.split_once('/').unwrap_or(("kube-system", lease));
    let (first, start) = (api.lease(namespace, name).await?, Instant::now());
    // By another clock than the holder's a live lease may seem expired, so that is watched too.
    if wanted == Evidence::Unexpired && !first.holder_identity.is_empty() && !has_expired(&first) {
        return Ok(());
    }
    loop {
        tokio::time::sleep(PAUSE).await;
        let next = api.lease(namespace, name).await?;
        if !next.holder_identity.is_empty() && next.renew_time != first.renew_time {
            return Ok(());
        }
        ensure!(start.elapsed() < WATCH, "no {name} leads: nothing renews the lease {lease}");
    }
}

fn has_expired(lease: &LeaseSpec) -> bool {
    let age = lease.renew_time.map(|renewed| Timestamp::now().duration_since(renewed).as_secs().abs());
    age.is_none_or(|age| age >= lease.lease_duration_seconds)
}
