//! What a plan starts from.

use kprov_contract::Premises;
use kprov_state::{Address, InstanceKey, State};

use crate::Options;
use crate::config::{Module, Repeat, ResourceName};

pub(crate) fn premises(root: &Module, state: &State, options: &Options) -> Premises {
    Premises {
        objects: state.objects.clone(),
        orphans: state
            .objects
            .keys()
            .filter(|key| key.address.data && !may_declare(root, &key.address))
            .cloned()
            .collect(),
        intended: state.intents.keys().cloned().collect(),
        edition: state.edition,
        request: options.request.clone(),
    }
}

/// Whether the address has a block, which takes keys of its type.
fn may_declare(root: &Module, address: &Address) -> bool {
    let suits = |repeat: &Repeat, key: &InstanceKey| {
        matches!(
            (repeat, key),
            (Repeat::Once | Repeat::Enabled(_), InstanceKey::None)
                | (Repeat::Count(_), InstanceKey::Index(_))
                | (Repeat::ForEach(_), InstanceKey::Name(_))
        )
    };
    let module = address.module.0.iter().try_fold(root, |module, (name, key)| -> Option<&Module> {
        Some(&module.calls.get(name).filter(|call| suits(&call.repeat, key))?.module)
    });
    let name = ResourceName { data: address.data, kind: address.kind.clone(), name: address.name.clone() };
    module.and_then(|module| module.resources.get(&name)).is_some_and(|block| suits(&block.repeat, &address.key))
}
