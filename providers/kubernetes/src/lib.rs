//! The providers `etcd`, `kubernetes`, `helm` and `release`.

pub mod binaries;
mod codes;
pub mod daemon;
pub mod etcd;
pub mod kubernetes;
pub mod version;

use std::sync::Arc;

pub use codes::{MISSING_KEY, STALE_STATE};
use kprov_contract::Registry;
use kprov_ssh::Pool;

pub fn register(registry: &mut Registry, pool: &Arc<Pool>) {
    let (for_etcd, for_kubernetes) = (pool.clone(), pool.clone());
    registry.add("etcd", move || etcd::Etcd::new(for_etcd.clone()));
    registry.add("kubernetes", move || kubernetes::Kubernetes::new(for_kubernetes.clone()));
    registry.add("helm", || kubernetes::Helm);
    registry.add("release", binaries::Releases::default);
    registry.codes.extend(codes::ALL);
}
