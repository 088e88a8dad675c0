//! What apply stores before its first step.

use crate::common::*;
use crate::refresh::Priors;
use crate::{Mode, Plan};

pub(super) fn write(plan: &mut Plan, state: &State, priors: &Priors, used: Barriers, errors: &mut Vec<Diagnostic>) {
    let new = used.into_iter().filter(|(name, members)| state.barriers.get(name) != Some(members));
    let mut prelude: Vec<_> = new.map(|(name, members)| Record::Barrier(name, members)).collect();
    plan.inner.unchecked = settle_intents(plan, priors, &mut prelude, errors);
    record_refresh(plan, priors, state, &mut prelude);
    record_answers(plan, state, &mut prelude);
    if plan.changes.iter().any(|change| change.puts() || change.removes()) {
        prelude.push(Record::Edition(state.edition.saturating_add(1)));
    }
    plan.inner.prelude.extend(prelude);
}

/// Closes the intents that are no longer needed. Gives those that apply must look up again.
fn settle_intents(
    plan: &Plan,
    priors: &Priors,
    prelude: &mut Vec<Record>,
    errors: &mut Vec<Diagnostic>,
) -> HashSet<Address> {
    let mut unchecked = HashSet::new();
    if priors.intents.is_empty() || plan.mode == Mode::RefreshOnly {
        return unchecked;
    }
    let changes = plan.changes.iter().zip(&plan.inner.instances);
    let creating =
        changes.filter(|(it, one)| one.excluded || matches!(it.action, Action::Create | Action::Replace { .. }));
    let creates: HashSet<_> = creating.map(|(change, _)| &change.object.address).collect();
    let kept = plan.changes.iter().filter(|change| !change.removes());
    let lasting: HashSet<_> = kept.filter_map(|change| change.before.as_ref()?.attr("id").as_str()).collect();
    let (known, cut_off): (Vec<_>, Vec<_>) =
        priors.intents.iter().partition(|(_, (kind, ..))| kind.resource().can_recover());
    errors.extend(super::cut_off::settle(
        plan,
        &cut_off.into_iter().map(|(address, _)| address).collect_vec(),
        prelude,
    ));
    for (address, (kind, intent, doubt)) in known {
        let outlived = kind.container_id(&intent.object.attributes).is_some_and(|id| !lasting.contains(id));
        match (doubt.as_ref().filter(|_| !outlived), creates.contains(address)) {
            (None, true) => {}
            (None, false) => prelude.push(Record::Abandon(address.clone())),
            (Some(_), true) => {
                unchecked.insert(address.clone());
                // It may have been upgraded, and apply looks up what state holds.
                prelude.extend((kind.schema.version > 0).then(|| Record::Intend(address.clone(), intent.clone())));
            }
            (Some(doubt), false) => {
                let error = Diagnostic::error(format!(
                    "an earlier run began to create {address}, and kprov cannot tell whether it exists: {doubt}"
                ));
                errors.push(error.help("fix that and try again, or delete it by hand and run `kprov state rm` on it"));
            }
        }
    }
    unchecked
}

/// Stores the answers of the data sources that are remembered, and drops those of blocks that have gone.
fn record_answers(plan: &Plan, state: &State, prelude: &mut Vec<Record>) {
    let mut declared = HashSet::new();
    for (change, _) in plan.changes.iter().zip(&plan.inner.instances).filter(|(_, one)| one.kind.is_remembered()) {
        declared.insert(&change.object);
        let stored = state.objects.get(&change.object).map(|object| &object.attributes);
        let news = change.after.as_ref().filter(|answer| answer.is_wholly_known() && stored != Some(answer));
        prelude.extend(news.map(|answer| change.remembering(answer)));
    }
    let options = &plan.inner.options;
    // A read that waits may take over one of those, and must still find it if this apply fails.
    let waits = plan.changes.iter().any(|change| change.action == Action::Read && declared.contains(&change.object));
    if !waits && plan.mode != Mode::RefreshOnly && options.targets.is_empty() && options.imports.is_empty() {
        let gone = state.objects.keys().filter(|key| key.address.data && !declared.contains(key));
        prelude.extend(gone.cloned().map(Record::Remove));
    }
}

/// Records what refresh found, and the new edges of objects that are otherwise unchanged.
fn record_refresh(plan: &Plan, priors: &Priors, state: &State, prelude: &mut Vec<Record>) {
    let unchanged: HashMap<_, _> = (plan.changes.iter().zip(&plan.inner.instances))
        .filter(|(change, instance)| !change.acts() && !instance.excluded)
        .map(|(change, instance)| (&change.object, (change, instance)))
        .collect();
    let exists = |key| priors.objects.get(key).is_some_and(|prior| prior.found.is_some());
    prelude.extend(state.objects.keys().filter(|key| !key.address.data && !exists(key)).cloned().map(Record::Remove));
    for (key, prior) in &priors.objects {
        let Some(found) = &prior.found else {
            // It was adopted from an intent, and then turned out to be gone.
            prelude.extend((!state.objects.contains_key(key)).then(|| Record::Abandon(key.address.clone())));
            continue;
        };
        let object = match unchanged.get(key) {
            Some((change, instance)) => {
                let attributes = change.after.as_ref().unwrap_or(found).clone();
                instance.object(change, attributes, prior.stored.private.clone(), &change.effects)
            }
            None => Object { attributes: found.clone(), ..(*prior.stored).clone() },
        };
        let same = |stored: &Arc<Object>| {
            **stored == object && stored.attributes.sensitive_paths() == object.attributes.sensitive_paths()
        };
        let adopted = key.deposed.is_none()
            && state.intents.contains_key(&key.address)
            && !priors.intents.contains_key(&key.address);
        if adopted || !state.objects.get(key).is_some_and(same) {
            prelude.push(Record::Put(key.clone(), Arc::new(object)));
            // Storing an object closes its address's intent, which may be that of its replacement.
            let open = priors.intents.get(&key.address).filter(|_| key.deposed.is_none());
            let abandoned = |record: &Record| matches!(record, Record::Abandon(address) if *address == key.address);
            if let Some((_, intent, _)) = open.filter(|_| !prelude.iter().any(abandoned)) {
                prelude.push(Record::Intend(key.address.clone(), intent.clone()));
            }
        }
    }
}
