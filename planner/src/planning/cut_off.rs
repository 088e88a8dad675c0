//! Creations that were cut off, and that their plugins cannot look up. Only the user can say what became of them.

use kprov_contract::code::CUT_OFF;

use crate::Plan;
use crate::common::*;

/// Closes the intents that an import or a waiver settles, and refuses the plan for any other that it concerns.
pub(super) fn settle(plan: &Plan, open: &[&Address], prelude: &mut Vec<Record>) -> Option<Diagnostic> {
    let current = plan.changes.iter().take_while(|_| !open.is_empty()).filter(|change| change.object.deposed.is_none());
    let changes: HashMap<_, _> = current.map(|change| (&change.object.address, change)).collect();
    // Its block may have been renamed since.
    let put_kinds: HashSet<_> =
        changes.iter().filter(|(_, change)| change.puts()).map(|(address, _)| &address.kind).collect();
    let is_whole = plan.options().targets.is_empty() && plan.options().imports.is_empty();
    let waiver = |address: &Address| CUT_OFF.waiver(&address.to_string());
    let mut doubts = Vec::new();
    for &address in open {
        let change = changes.get(address);
        if change.is_some_and(|change| change.imported.is_some())
            || plan.inner.world.waivers.claim_by_name(&waiver(address))
        {
            prelude.push(Record::Abandon(address.clone()));
        } else if is_whole || put_kinds.contains(&address.kind) {
            doubts.push(address);
        }
    }
    let first = *doubts.first()?;
    let error = CUT_OFF.finding(format!(
        "an earlier run was cut off while it created {}, and a plugin cannot look that up",
        doubts.iter().join(", ")
    ));
    let error = error.help(format!(
        "look on the platform. If it exists, adopt it with `kprov import '{first}' ID`, or delete it\n\
         once it doesn't, go on with {}",
        doubts.iter().map(|address| format!("-waive={}", waiver(address))).join(" ")
    ));
    Some(changes.get(first).iter().fold(error, |error, change| change.place(error)))
}
