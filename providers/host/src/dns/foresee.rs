//! Looks up what the planned records will prune: one connection for each zone, and one query for each set.

use std::collections::{BTreeMap, HashMap, HashSet};

use kprov_contract::Outlook;
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::pruning::{self, Pruning};
use kprov_lang::Value;
use kprov_ssh::Pool;

use super::backend::Backend;
use super::owners::{Owners, Places};
use super::record::{Claim, KIND, prunes};
use super::zone;

pub async fn pruned_values(pool: &Pool, pruning: &Pruning, outlook: &Outlook<'_>) {
    let (mut zones, mut planned) = (BTreeMap::<_, (&Value, Vec<_>)>::new(), HashMap::<_, HashSet<_>>::new());
    for (at, change) in outlook.changes_of_untyped(KIND) {
        let Some((record, zone)) = change.after.as_ref().zip(change.related.named("zone")) else { continue };
        let (place, claim) = (zone::place(zone), Claim::of(record));
        if change.puts() && prunes(record) && record.attr("fqdn").as_str().is_some() && is_known(zone) {
            let pruners = &mut zones.entry((place.clone(), zone.text("name"))).or_insert((zone, Vec::new())).1;
            pruners.push((at, claim.key.clone()));
        }
        planned.entry(place).or_default().insert(claim);
    }
    if zones.is_empty() || !outlook.is_live().await {
        return;
    }
    let mut stored = None;
    for ((place, _), (zone, pruners)) in zones {
        let ctx = outlook.context(pruners[0].0);
        let keys = pruners.iter().map(|(_, key)| key.clone()).collect();
        let sets = match async { Backend::open(pool, &ctx, zone).await?.lookup(keys).await }.await {
            Ok(sets) => sets,
            Err(error) => {
                outlook.note(pruners[0].0, pruning::unread(&error));
                continue;
            }
        };
        let (owners, places) = stored.get_or_insert_with(|| (Owners::in_state(&ctx), Places::in_state(&ctx)));
        let mut unannounced = HashMap::new();
        for (at, key) in &pruners {
            let foreign: &mut Vec<_> = unannounced.entry(key).or_insert_with(|| {
                let claims = sets[key].values.iter().map(|value| Claim { key: key.clone(), value: value.clone() });
                claims
                    .filter(|claim| !owners.owns(places.of(zone), claim) && !planned[&place].contains(claim))
                    .collect()
            });
            // A refresh takes a value that was edited by hand for the record's own, and the diff shows that.
            let replaced = outlook.plan.changes[*at].before.as_ref().map(Claim::of);
            for claim in foreign.extract_if(.., |claim| replaced.as_ref() != Some(claim)) {
                pruning.announce(outlook, *at, &place, key, &claim.value);
            }
        }
    }
}

/// A zone on a machine that is yet to be made holds nothing.
fn is_known(zone: &Value) -> bool {
    ["name", "server", "port", "tsig", "via", "file", "machine_id"].iter().all(|name| zone.attr(name).is_wholly_known())
}
