//! The providers that need no service: `terraform`, `null`, `local`, `random`, `time`, `tls` and `ct`.

pub mod basic;
mod codes;
pub mod tls;

pub use basic::local_file::{LocalFile, LocalSensitiveFile};

pub fn register(registry: &mut kprov_contract::Registry) {
    basic::register(registry);
    registry.add("tls", tls::Tls::default);
    registry.codes.extend(codes::ALL);
}
