//! What changing an instance's arguments takes.

use base64::prelude::*;

use super::schema::{Instance, RootVolume};
use crate::prelude::*;

/// The most user data that EC2 takes, before base64.
const USER_DATA_BYTES: usize = 16 * 1024;

pub fn user_data(instance: Partial<Instance>) -> Result<Vec<u8>, base64::DecodeError> {
    let plain = || Ok(instance.text(Instance::USER_DATA).map_or(Vec::new(), Vec::from));
    instance.text(Instance::USER_DATA_BASE64).given().map_or_else(plain, |text| BASE64_STANDARD.decode(text))
}

pub fn volume_size(instance: Partial<Instance>) -> Option<i32> {
    instance.items(Instance::ROOT_BLOCK_DEVICE).first()?.known(RootVolume::VOLUME_SIZE)
}

/// Whether `ignition_digest` lets the instance keep the user data that it booted with.
fn keeps_user_data(draft: &Draft<Instance>) -> bool {
    draft.prior().zip(draft.text(Instance::IGNITION_DIGEST)).is_some_and(|(prior, wanted)| {
        kprov_ignition::answers_to(wanted, prior.text(Instance::IGNITION_DIGEST), &user_data(prior).unwrap_or_default())
    })
}

pub fn plan(draft: &mut Draft<Instance>) -> Result<(), Diagnostic> {
    let [plain, encoded] = [Instance::USER_DATA, Instance::USER_DATA_BASE64];
    let name = if draft.value(encoded).is_null() { plain } else { encoded };
    if !draft.value(encoded).is_null() && !draft.value(plain).is_null() {
        return Err(draft.invalid(name, "`user_data` and `user_data_base64` are both set").help("remove one"));
    }
    if keeps_user_data(draft) {
        [plain, encoded].into_iter().for_each(|name| draft.keep_prior(name));
        draft.keep_prior(Instance::IGNITION_DIGEST);
    }
    let data =
        user_data(draft.planned()).map_err(|_| draft.invalid(name, "this is not base64").help("use `base64encode`"))?;
    if data.len() > USER_DATA_BYTES {
        let message = format!("the user data is {} bytes, and EC2 takes at most {USER_DATA_BYTES}", data.len());
        let error = draft.invalid(name, message).code("user-data-size");
        return Err(error.help("compress it with `base64gzip`, or deliver large files with `host_file`"));
    }

    draft.set(Instance::INSTANCE_STATE, "running");
    let mut reboots = false;
    if let Some(prior) = draft.prior() {
        let new_data = draft.value(name).is_unknown() || user_data(prior) != Ok(data);
        let shrinks = volume_size(draft.planned()).zip(volume_size(prior)).is_some_and(|(new, old)| new < old);
        let stops = new_data || draft.changes(Instance::INSTANCE_TYPE);
        let is_spot = !draft.items(Instance::INSTANCE_MARKET_OPTIONS).is_empty();
        let is_running = prior.text(Instance::INSTANCE_STATE) == Some("running");
        if new_data && (is_spot || draft.is(Instance::USER_DATA_REPLACE_ON_CHANGE)) {
            draft.replace(name);
        } else if shrinks {
            draft.replace_because("its root volume cannot shrink");
        } else if stops && is_spot {
            draft.replace(Instance::INSTANCE_TYPE);
        } else if stops && is_running {
            let id = Tagged::ID.read::<String>(prior.whole())?;
            draft.disrupts(Disruption::new(Harm::MachineDown, format!("stops and starts the instance {id}")));
        }
        reboots = stops || !is_running;
        if reboots {
            [Instance::PUBLIC_IP, Instance::PUBLIC_DNS].into_iter().for_each(|name| draft.set_unknown(name));
        }
    }
    for fact in draft.require(Instance::PROVIDES)? {
        draft.provides(Provision::shared(fact).triggering(reboots));
    }
    Ok(())
}
