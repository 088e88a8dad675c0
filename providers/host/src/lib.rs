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
    registry.add("dns", {
        let pool = pool.clone();
        move || dns::Dns::new(pool.clone())
    });
    registry.add("host", {
        let pool = pool.clone();
        move || host::HostProvider::new(pool.clone())
    });
    registry.add("gate", {
        let pool = pool.clone();
        move || gates::Gates(pool.clone())
    });
    provisioners::register(registry);
    registry.codes.extend(codes::ALL);
}
