//! Changes to state that the user makes by hand, with no plan.

use anyhow::{Result, bail, ensure};
use kprov_contract::plugin::Source;
use kprov_state::Store;

use crate::Selector;
use crate::common::*;
use crate::moves::{self, Moves};

/// The objects and unfinished creations that any selector covers, or with none, all. Each must cover something.
pub fn select(state: &State, selectors: &[Selector]) -> Result<BTreeSet<ObjectKey>> {
    let all = || state.objects.keys().cloned().chain(state.intents.keys().cloned().map(ObjectKey::from));
    if let Some(missing) = selectors.iter().find(|selector| !all().any(|key| selector.contains(&key.address))) {
        let names: Vec<_> = all().map(|key| key.to_string()).collect();
        let error =
            Diagnostic::error(format!("the state has no {missing}")).help("`kprov state list` shows what it has");
        bail!(error.suggesting(&missing.to_string(), names.iter().map(String::as_str)));
    }
    Ok(all().filter(|key| selectors.is_empty() || selectors.iter().any(|s| s.contains(&key.address))).collect())
}

pub fn rename(store: &mut Store, from: &Selector, to: &Selector) -> Result<Moves> {
    let state = store.state();
    let taken: BTreeSet<_> = select(state, &[])?.into_iter().map(|key| key.address).collect();
    let sources = select(state, std::slice::from_ref(from))?.into_iter().map(|key| key.address);
    let moves: Moves = sources.filter_map(|old| from.moved(to, 0, &old).map(|new| (old, new))).collect();
    ensure!(!moves.is_empty(), "{from} cannot become {to}: move an instance, a resource or a module to one like it");
    for (old, new) in &moves {
        ensure!((old.data, &old.kind) == (new.data, &new.kind), "{old} cannot become {new}, which has another type");
        ensure!(!taken.contains(new), "the state already has {new}");
    }
    store.commit(&moves::records(state, &moves)).map(|()| moves)
}

pub fn forget(store: &mut Store, within: &[Selector]) -> Result<BTreeSet<ObjectKey>> {
    let keys = select(store.state(), within)?;
    let records = keys.iter().flat_map(|key| [Record::Remove(key.clone()), Record::Abandon(key.address.clone())]);
    store.commit(&records.collect::<Vec<_>>()).map(|()| keys)
}

/// Says of each object from one plugin that it is from another. Gives their addresses.
pub fn replace_provider(store: &mut Store, from: &Source, to: &Source) -> Result<Vec<ObjectKey>> {
    let (mut edited, from, to) =
        (store.state().clone(), Some(from.to_string().into()), Some(Str::from(to.to_string())));
    let mut changed = Vec::new();
    for (key, object) in edited.objects.iter_mut().filter(|(_, object)| object.source == from) {
        Arc::make_mut(object).source = to.clone();
        changed.push(key.clone());
    }
    for (address, intent) in edited.intents.iter_mut().filter(|(_, intent)| intent.object.source == from) {
        Arc::make_mut(intent).object.source = to.clone();
        changed.push(address.clone().into());
    }
    ensure!(
        !changed.is_empty(),
        "nothing in the state is from {}; `kprov providers` lists the plugins",
        from.unwrap_or_default()
    );
    store.commit(&store.state().records_towards(&edited)).map(|()| changed)
}
