//! The providers `etcd`, `kubernetes`, `helm` and `release`.

pub mod binaries;
mod codes;
pub mod daemon;
pub mod etcd;
pub mod kubernetes;
pub mod version;

use std::sync::Arc;

pub use codes::STALE_STATE;
use kprov_contract::Registry;
use kprov_ssh::Pool;

pub fn register(registry: &mut Registry, pool: &Arc<Pool>) {
    registry.add("etcd", {
        let pool = pool.clone();
        move || etcd::Etcd::new(pool.clone())
    });
    registry.add("kubernetes", {
        let pool = pool.clone();
        move || kubernetes::Kubernetes::new(pool.clone())
    });
    registry.add("helm", || kubernetes::Helm);
    registry.add("release", binaries::Releases::default);
    registry.codes.extend(codes::ALL);
}
