//! The providers that need no service: `terraform`, `null`, `local`, `random`, `tls` and `ct`.

mod basic;
mod codes;
mod ct_config;
pub mod tls;

use std::sync::Arc;

use kprov_contract::Registry;
use kprov_kit::Family;

pub fn register(registry: &mut Registry) {
    basic::register(registry);
    registry.add("tls", tls::Tls::default);
    registry.add("ct", || Family(Vec::new(), vec![Arc::new(ct_config::CtConfig)]));
    registry.codes.extend(codes::ALL);
}
