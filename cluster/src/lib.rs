//! What looks at a cluster as a whole: the checks of a plan, the diagnosis of what runs, and operations.

pub mod adoption;
mod checks;
mod codes;
pub mod diagnosis;
mod names;
pub mod operations;
mod prelude;
pub mod progress;
pub mod summary;

use kprov_contract::Registry;

/// Everything that this build of kprov offers.
pub fn registry() -> Registry {
    let mut registry = kprov_providers::registry();
    registry.checks.extend(checks::ALL);
    registry.codes.extend(codes::ALL);
    registry
}
