//! What looks at a cluster as a whole: the checks of a plan, and the diagnosis of what runs.

mod checks;
mod codes;
pub mod diagnosis;

use kprov_contract::Registry;

/// Everything that this build of kprov offers.
pub fn registry() -> Registry {
    let mut registry = kprov_providers::registry();
    checks::register(&mut registry);
    registry.codes.extend(codes::ALL);
    registry
}
