//! What a translation or a validation gives.

use serde_json::Value as Json;

/// The oldest spec that kprov emits, as the minor number of `3.N.0`. Every matchbox that knows
/// Ignition 3 serves it.
pub const PORTABLE_SPEC: u8 = 3;

/// A valid Ignition config.
#[derive(Debug)]
pub struct Config {
    pub json: Json,
    /// The `N` of its spec version `3.N.0`.
    pub spec: u8,
    /// Likely mistakes, such as keys that Ignition would ignore.
    pub warnings: Vec<String>,
}
