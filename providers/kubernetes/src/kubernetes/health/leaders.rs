//! Whether a controller manager and a scheduler lead. Their renewals also show that the API takes writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::Value as Json;

use crate::kubernetes::client::{Api, escape};
use crate::kubernetes::string;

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
pub async fn confirm<'a>(api: &Api<'_>, leases: impl IntoIterator<Item = &'a str>, wanted: Evidence) -> Result<()> {
    let watches: Vec<_> = leases.into_iter().map(|lease| confirm_one(api, lease, wanted)).collect();
    try_join_all(watches).await.map(drop)
}

async fn confirm_one(api: &Api<'_>, lease: &str, wanted: Evidence) -> Result<()> {
    let (namespace, name) = lease.split_once('/').unwrap_or(("kube-system", lease));
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", escape(namespace), escape(name));
    let (first, start) = (api.get(&path).await?.unwrap_or_default(), Instant::now());
    // By another clock than the holder's a live lease may seem expired, so that is watched too.
    if wanted == Evidence::Unexpired && is_held(&first) && !has_expired(&first) {
        return Ok(());
    }
    loop {
        tokio::time::sleep(PAUSE).await;
        let next = api.get(&path).await?.unwrap_or_default();
        if is_held(&next) && next["spec"]["renewTime"] != first["spec"]["renewTime"] {
            return Ok(());
        }
        ensure!(start.elapsed() < WATCH, "no {name} leads: nothing renews the lease {lease}");
    }
}

fn is_held(lease: &Json) -> bool {
    !string(lease, "/spec/holderIdentity").is_empty()
}

fn has_expired(lease: &Json) -> bool {
    let lasts = lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or_default();
    let renewed = string(lease, "/spec/renewTime").parse::<Timestamp>();
    !renewed.is_ok_and(|renewed| Timestamp::now().duration_since(renewed).as_secs().abs() < lasts)
}
