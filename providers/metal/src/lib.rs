//! Bare metal: the providers `matchbox` and `metal`, and the boot server.

mod codes;
mod matchbox;
mod metal;
pub mod serve;

use std::sync::Arc;

use kprov_contract::Registry;
use kprov_kit::Family;

pub fn register(registry: &mut Registry) {
    registry.add("matchbox", matchbox::Matchbox::default);
    registry.add("metal", || Family(vec![Arc::new(metal::Machine)], Vec::new()));
    registry.codes.extend(codes::ALL);
}
