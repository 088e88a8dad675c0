//! The providers `host`, `gate` and `dns`, and the provisioners.

pub mod codes;
pub mod dns;
pub mod gates;
pub mod host;
mod provisioners;

use std::sync::Arc;

use kprov_contract::Registry;
use kprov_ssh::Pool;
use provisioners::{File, LocalExec, RemoteExec};

pub fn register(registry: &mut Registry, pool: &Arc<Pool>) {
    let (zones, hosts, gates) = (pool.clone(), pool.clone(), pool.clone());
    registry.add("dns", move || dns::Dns::new(zones.clone()));
    registry.add("host", move || host::HostProvider::new(hosts.clone()));
    registry.stray::<kprov_ssh::SshHost>("host");
    registry.add("gate", move || gates::Gates(gates.clone()));
    registry.provisioners.extend([Arc::new(File) as _, Arc::new(LocalExec) as _, Arc::new(RemoteExec) as _]);
    registry.codes.extend(codes::ALL);
}
