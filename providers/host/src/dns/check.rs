//! What the planned records of one name must agree on.

use kprov_contract::prelude::*;

use super::objects::{Record, place};

pub fn record_sets(plan: &Plan) -> Vec<Diagnostic> {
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
