//! The providers that are only a list of types: `terraform`, `null`, `local`, `random`, `time` and `ct`.

mod ct_config;
mod data;
mod fixed_settings;
pub mod local_file;
mod provider;
mod random;
mod remote_state;
mod sleep;
pub mod spares;
mod stable_index;
mod stored_values;

use kprov_contract::prelude::*;
use local_file::{LocalFile, LocalSensitiveFile, ReadFile, ReadSensitiveFile};
use provider::Basic;

pub fn register(registry: &mut kprov_contract::Registry) {
    registry.add("terraform", || {
        offers!(Arc::new(Basic); data::TerraformData, stable_index::StableIndex;
            stored_values::StoredValues, fixed_settings::FixedSettings, spares::RolloutSpares, remote_state::RemoteState)
    });
    registry.stray::<stable_index::StableIndex>("terraform");
    registry.stray::<stored_values::StoredValues>("terraform");
    registry.stray::<fixed_settings::FixedSettings>("terraform");
    registry.stray::<spares::RolloutSpares>("terraform");
    registry.add("null", || offers!(Arc::new(Basic); data::NullResource));
    registry.add("local", || offers!(Arc::new(Basic); LocalFile, LocalSensitiveFile; ReadFile, ReadSensitiveFile));
    registry.add(
        "random",
        || offers!(Arc::new(Basic); random::RandomId, random::Password, random::RandomString, random::Integer),
    );
    registry.add("time", || offers!(Arc::new(Basic); sleep::Sleep));
    registry.add("ct", || offers!(Arc::new(Basic); ; ct_config::CtConfig));
}
