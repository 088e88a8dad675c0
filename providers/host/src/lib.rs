//! The providers `host`, `gate` and `dns`, and the provisioners.

mod codes;
pub mod dns;
pub mod gates;
pub mod host;
mod provisioners;

use std::sync::Arc;

use kprov_contract::Registry;
use kprov_ssh::Pool;

pub fn register(registry: &mut Registry, pool: &Arc<Pool>) {
    let (zones, hosts, gates) = (pool.clone(), pool.clone(), pool.clone());
    registry.add("dns", move || dns::Dns::new(zones.clone()));
    registry.add("host", move || host::HostProvider::new(hosts.clone()));
    registry.stray::<kprov_ssh::SshHost>("host");
    registry.add("gate", move || gates::Gates(gates.clone()));
    provisioners::register(registry);
    registry.codes.extend(codes::ALL);
}
