//! Loss of data needs a waiver that names what is lost.

use kprov_contract::waivers::how_to_consent;

use crate::Mode;
use crate::common::*;
use crate::run::Run;

pub(super) fn check(run: Run, codes: &[Code], changes: &[Change]) -> Vec<Diagnostic> {
    // Naming something in a destroy is consent to its loss, but not to that of what depends on it.
    let targets = if run.options.mode == Mode::Destroy { &run.options.targets[..] } else { &[] };
    for change in changes.iter().filter(|change| targets.iter().any(|target| target.contains(&change.object.address))) {
        let consents = change.effects.disruptions.iter().filter_map(|disruption| disruption.consent.as_ref());
        consents.for_each(|consent| run.world.waivers.grant(&consent.waiver, None));
    }
    let mut errors = Vec::new();
    for change in changes {
        for disruption in &change.effects.disruptions {
            let Some(consent) = disruption.consent.as_ref().filter(|it| !run.world.waivers.claim(&it.waiver)) else {
                continue;
            };
            let help = [renaming(change, changes), Some(consent.remedy.clone()), Some(how_to_consent(&consent.waiver))];
            let mut error = Diagnostic::error(format!("this plan {}", disruption.text))
                .help(help.into_iter().flatten().collect::<Vec<_>>().join("\n"));
            error.code = Code::of_waiver(codes, &consent.waiver).ok().map(|code| code.name);
            errors.push(change.blame(error));
        }
    }
    errors
}

/// The `moved` block that would turn a deletion and a creation into a new name.
fn renaming(deleted: &Change, changes: &[Change]) -> Option<String> {
    let old = Some(&deleted.object.address).filter(|_| deleted.action == Action::Delete)?;
    let created = changes.iter().filter(|change| change.action == Action::Create).map(|change| &change.object.address);
    let same_block = |new: &Address| new.name == old.name && new.key == old.key;
    let new = created.filter(|new| new.kind == old.kind).max_by_key(|new| same_block(new))?;
    let shared = old.module.0.iter().rev().zip(new.module.0.iter().rev()).take_while(|(old, new)| old == new).count();
    let call = |address: &Address| {
        let calls = &address.module.0[..address.module.0.len() - shared];
        calls.iter().map(|(name, key)| format!("module.{name}{key}")).collect::<Vec<_>>().join(".")
    };
    let (from, to) = match (call(old), call(new)) {
        (from, to) if same_block(new) && !from.is_empty() && !to.is_empty() => (from, to),
        _ => (old.to_string(), new.to_string()),
    };
    Some(format!("if you only renamed it, add:\n  moved {{\n    from = {from}\n    to   = {to}\n  }}"))
}
