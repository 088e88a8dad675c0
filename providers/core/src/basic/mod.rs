//! The providers that need no service: `terraform`, `null`, `local` and `random`.

mod data;
mod fixed_settings;
mod local_file;
mod random_id;
mod random_password;
mod stable_index;
mod stored_values;

use std::sync::Arc;

use kprov_contract::Registry;
use kprov_kit::Family;

pub fn register(registry: &mut Registry) {
    use local_file::{LocalFile, ReadFile};

    registry.add("terraform", || {
        Family(
            vec![Arc::new(data::TerraformData), Arc::new(stable_index::StableIndex)],
            vec![Arc::new(stored_values::StoredValues), Arc::new(fixed_settings::FixedSettings)],
        )
    });
    registry.add("null", || Family(vec![Arc::new(data::NullResource)], vec![]));
    registry.add("local", || {
        Family(
            vec![Arc::new(LocalFile { sensitive: false }), Arc::new(LocalFile { sensitive: true })],
            vec![Arc::new(ReadFile { sensitive: false }), Arc::new(ReadFile { sensitive: true })],
        )
    });
    registry.add("random", || {
        Family(vec![Arc::new(random_id::RandomId), Arc::new(random_password::RandomPassword)], vec![])
    });
}
