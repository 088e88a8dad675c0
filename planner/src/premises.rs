//! What a plan starts from.

use kprov_contract::Premises;

use crate::Options;
use crate::common::*;
use crate::config::{Module, Repeat, ResourceName};

pub(crate) fn premises(root: &Module, state: &State, options: &Options) -> Premises {
    let orphans = state.objects.keys().filter(|key| key.address.data && !may_declare(root, &key.address));
    Premises {
        objects: state.objects.clone(),
        orphans: orphans.cloned().collect(),
        intended: state.intents.keys().cloned().collect(),
        edition: state.edition,
        request: options.request.clone(),
        spares: options.spares.clone(),
        holds_versions: options.holds_versions,
    }
}

/// Whether the address has a block, which takes keys of its type.
fn may_declare(root: &Module, address: &Address) -> bool {
    let suits = |repeat: &Repeat, key: &InstanceKey| match repeat {
        Repeat::Once | Repeat::Enabled(_) => *key == InstanceKey::None,
        Repeat::Count(_) => matches!(key, InstanceKey::Index(_)),
        Repeat::ForEach(_) => matches!(key, InstanceKey::Name(_)),
    };
    let module = address.module.0.iter().try_fold(root, |module, (name, key)| -> Option<&Module> {
        Some(&module.calls.get(name).filter(|call| suits(&call.repeat, key))?.module)
    });
    let block = module.and_then(|module| module.resources.get(&ResourceName::of(address)));
    block.is_some_and(|block| suits(&block.repeat, &address.key))
}
