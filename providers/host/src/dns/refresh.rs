//! Reading records: one connection for each zone, and one query for each set.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use kprov_contract::{Context, Observed};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use kprov_ssh::Pool;

use super::backend::{Backend, Set};
use super::owners::{Owners, Places};
use super::record::{Claim, prunes};

/// Answers in the order of `records`.
pub async fn read(pool: &Pool, records: &[(&Context, &Value)]) -> Vec<Result<Observed>> {
    let Some((ctx, _)) = records.first() else { return Vec::new() };
    let stored = &(Owners::in_state(ctx), Places::in_state(ctx));
    let mut zones: HashMap<_, Vec<_>> = HashMap::new();
    for (at, (_, record)) in records.iter().enumerate() {
        zones.entry(record.text("zone")).or_default().push(at);
    }
    let reads = zones.into_values().map(async |places| {
        let members: Vec<_> = places.iter().map(|at| records[*at].1).collect();
        match read_zone(pool, records[places[0]].0, stored, &members).await {
            Ok(seen) => places.into_iter().zip(seen.into_iter().map(Ok)).collect::<Vec<_>>(),
            Err(error) => places.into_iter().map(|at| (at, Err(anyhow!("{error:#}")))).collect(),
        }
    });
    let reads: Vec<_> = reads.collect();
    join_all(reads).await.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect()
}

async fn read_zone(
    pool: &Pool,
    ctx: &Context,
    (owners, zones): &(Owners, Places),
    records: &[&Value],
) -> Result<Vec<Observed>> {
    let zone = ctx.object_untyped(records[0].text("zone"))?;
    let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (at, record) in records.iter().enumerate() {
        members.entry(Claim::of(record).key).or_default().push(at);
    }
    let sets = Backend::open(pool, ctx, &zone).await?.lookup(members.keys().cloned().collect()).await?;
    let (read, zones): (HashSet<_>, _) = (records.iter().map(|record| Claim::of(record)).collect(), zones.of(&zone));

    let mut seen = vec![Observed::Gone; records.len()];
    for (key, mut places) in members {
        let set = &sets[&key];
        let is_foreign = |value: &&String| {
            let claim = Claim { key: key.clone(), value: (*value).clone() };
            !read.contains(&claim) && !owners.owns(zones, &claim)
        };
        let mut foreign: Vec<_> = set.values.iter().filter(is_foreign).rev().map(String::as_str).collect();
        // The first record that remains lists the foreign values, so it should be one that removes them.
        places.sort_by_key(|at| (!prunes(records[*at]), records[*at].text("id")));
        let found: Vec<_> =
            places.into_iter().filter_map(|at| Some((at, find(records[at], set, &mut foreign)?))).collect();
        for (at, record) in found {
            let listed = Value::strings(foreign.drain(..).rev());
            let listed = if record.attr("value").marks().sensitive && !listed.items().is_empty() {
                listed.sensitive()
            } else {
                listed
            };
            seen[at] =
                Observed::Present(record.with_all([("ttl", i64::from(set.ttl).into()), ("foreign_values", listed)]));
        }
    }
    Ok(seen)
}

/// The record as the set has it. For one that prunes, a foreign value in place of its own is an edit.
fn find(record: &Value, set: &Set, foreign: &mut Vec<&str>) -> Option<Value> {
    if set.values.contains(&Claim::of(record).value) {
        return Some(record.clone());
    }
    let edited = prunes(record).then(|| foreign.pop())??;
    Some(record.with("value", Value::from(edited).marked(record.attr("value").marks())))
}
