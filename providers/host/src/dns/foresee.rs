//! What a plan finds about its records as a whole.

use kprov_contract::prelude::*;
use kprov_kit::dns::pruning::{self, Pruning};
use kprov_ssh::Pool;

use super::backend::Backend;
use super::objects::{Record, SetValue, place, prunes, set_of};
use super::owners::{Owners, Places};

/// What the planned records of one name must agree on, and don't.
pub fn conflicts(plan: &Plan) -> Vec<Diagnostic> {
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (change, record) in plan.changes_of::<Record>().filter_map(|change| Some((change, change.after()?))) {
        let Some((name, kind)) = record.text(Record::FQDN).zip(record.text(Record::KIND)) else { continue };
        names.entry((change.related(Record::ZONE).map(place), name)).or_default().push((kind, change.0, record));
    }
    let mut problems = Vec::new();
    for ((_, name), mut records) in names {
        records.sort_by_key(|(kind, change, _)| (*kind, &change.object));
        problems.extend(records.windows(2).find_map(|pair| conflict(name, pair[0], pair[1])));
    }
    problems
}

/// A record, with its type and its change.
type Planned<'a> = (&'a str, &'a Change, Partial<'a, Record>);

fn conflict(name: &str, (kind, first, a): Planned, (other_kind, second, b): Planned) -> Option<Diagnostic> {
    let (message, help) = if kind == "CNAME" || other_kind == "CNAME" {
        (format!("{name} has a CNAME, so it can have no other record"), "remove one of them")
    } else if kind != other_kind {
        return None;
    } else if a.is(Record::EXCLUSIVE) || b.is(Record::EXCLUSIVE) {
        (format!("{name} {kind} has an exclusive record, and another"), "use `prune` for a set that records share")
    } else {
        let (one, other) = a.known(Record::TTL).zip(b.known(Record::TTL)).filter(|(one, other)| one != other)?;
        (format!("{name} {kind} is given the TTLs {one} and {other}"), "give all the records of a set the same `ttl`")
    };
    let problem = Diagnostic::error(format!("{message}: see {} and {}", first.object, second.object));
    Some(second.user_span.iter().fold(problem.help(help).code("dns-set-conflict"), Diagnostic::at))
}

/// Looks up what the planned records will prune: one connection for each zone, and one query for each set.
pub async fn pruned_values(pool: &Pool, pruning: &Pruning, outlook: &Outlook<'_>) {
    let (mut zones, mut planned) = (BTreeMap::new(), HashMap::<_, HashSet<_>>::new());
    for (at, change) in outlook.changes_of::<Record>() {
        let Some((record, zone)) = change.after().zip(change.related(Record::ZONE)) else { continue };
        let place = place(zone);
        // A zone that isn't wholly known is on a machine that is yet to be made, and holds nothing.
        if change.puts()
            && prunes(record)
            && let Some((key, zone)) = set_of(record).zip(zone.decode().ok())
        {
            let (_, pruners) = zones.entry((place.clone(), zone.name.clone())).or_insert((zone, Vec::new()));
            pruners.push((at, key, change.before()));
        }
        planned.entry(place).or_default().extend(SetValue::of(record));
    }
    if zones.is_empty() || !outlook.is_live().await {
        return;
    }
    let mut stored = None;
    for ((place, _), (zone, pruners)) in zones {
        let ctx = outlook.context(pruners[0].0);
        let keys = pruners.iter().map(|(_, key, _)| key.clone()).collect();
        let sets = match async { Backend::open(pool, &ctx, &zone).await?.lookup(keys).await }.await {
            Ok(sets) => sets,
            Err(error) => {
                outlook.note(pruners[0].0, pruning::unread(&error));
                continue;
            }
        };
        let (owners, places) = stored.get_or_insert_with(|| (Owners::in_state(&ctx), Places::in_state(&ctx)));
        let mut unannounced = HashMap::new();
        for (at, key, before) in &pruners {
            let foreign: &mut Vec<_> = unannounced.entry(key).or_insert_with(|| {
                let values = sets[key].values.iter().map(|value| SetValue { key: key.clone(), value: value.clone() });
                values.filter(|it| !owners.owns(places.of(&place), it) && !planned[&place].contains(it)).collect()
            });
            // A refresh takes a value that was edited by hand for the record's own, and the diff shows that.
            let replaced = before.and_then(SetValue::of);
            for claim in foreign.extract_if(.., |claim| replaced.as_ref() != Some(claim)) {
                pruning.announce(outlook, *at, &place, key, &claim.value);
            }
        }
    }
}
