//! What the planned records of one name must agree on.

use std::collections::BTreeMap;

use kprov_contract::{Change, Plan};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};

use super::{record, zone};

pub fn record_sets(plan: &Plan) -> Vec<Diagnostic> {
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for change in plan.changes_of_untyped(record::KIND) {
        if let Some(record) = &change.after
            && let Some((name, kind)) = record.attr("fqdn").as_str().zip(record.attr("type").as_str())
        {
            let place = change.related.named("zone").map(zone::place);
            names.entry((place, name)).or_default().push((kind, change, record));
        }
    }
    let mut problems = Vec::new();
    for ((_, name), mut records) in names {
        records.sort_by_key(|(kind, change, _)| (*kind, &change.object));
        problems.extend(records.windows(2).find_map(|pair| {
            let ((_, first, a), (_, second, b)) = (pair[0], pair[1]);
            conflict(name, a, b).map(|problem| locate(problem, first, second))
        }));
    }
    problems
}

fn conflict(name: &str, a: &Value, b: &Value) -> Option<Diagnostic> {
    let (kind, ttls) = (a.text("type"), a.attr("ttl").as_i64().zip(b.attr("ttl").as_i64()));
    let (message, help) = if kind == "CNAME" || b.text("type") == "CNAME" {
        (format!("{name} has a CNAME, so it can have no other record"), "remove one of them")
    } else if kind != b.text("type") {
        return None;
    } else if a.flag("exclusive") || b.flag("exclusive") {
        (format!("{name} {kind} has an exclusive record, and another"), "use `prune` for a set that records share")
    } else {
        let (one, other) = ttls.filter(|(one, other)| one != other)?;
        (format!("{name} {kind} is given the TTLs {one} and {other}"), "give all the records of a set the same `ttl`")
    };
    Some(Diagnostic::error(message).help(help).code("dns-set-conflict"))
}

fn locate(mut problem: Diagnostic, first: &Change, second: &Change) -> Diagnostic {
    problem.message += &format!(": see {} and {}", first.object, second.object);
    problem.span.clone_from(&second.user_span);
    problem
}
