//! Bare metal: the providers `matchbox` and `metal`, and the boot server.

mod codes;
mod matchbox;
mod metal;
pub mod serve;

use kprov_contract::prelude::*;

pub fn register(registry: &mut kprov_contract::Registry) {
    registry.add("matchbox", matchbox::Matchbox::default);
    registry.add("metal", || offers!(Arc::new(metal::Metal); metal::Machine));
    registry.codes.extend(codes::ALL);
}
