//! Reading records: one connection for each zone, and one query for each set.

use futures::future::join_all;
use kprov_contract::ReadRequest;
use kprov_contract::prelude::*;
use kprov_ssh::Pool;

use super::backend::Backend;
use super::objects::{Record, SetValue};
use super::owners::{Owners, Places};

type Seen = Vec<Observed<Record>>;

/// A zone is only a way to its records, so it stays as it is. A record that state cannot give fails alone.
pub async fn read_all(pool: &Pool, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
    let mut answers: Vec<_> = requests.iter().map(|request| Ok(Observed::Present(request.prior.clone()))).collect();
    let mut zones: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for (at, stored) in requests.iter().enumerate().filter_map(|(at, request)| Some((at, request.of::<Record>()?))) {
        match stored.decode().and_then(|record| record.owns().map(|_| record)) {
            Ok(record) => zones.entry(stored.text(Record::ZONE)).or_default().extend([(at, record)]),
            Err(error) => answers[at] = Err(error.into()),
        }
    }
    let Some(ctx) = zones.values().next().map(|(places, _)| &requests[places[0]].ctx) else { return answers };
    let stored = &(Owners::in_state(ctx), Places::in_state(ctx));
    let reads = zones
        .into_values()
        .map(async |(places, records)| (read_zone(pool, &requests[places[0]].ctx, stored, records).await, places));
    for (seen, places) in join_all(Vec::from_iter(reads)).await {
        match seen {
            Ok(seen) => places.iter().zip(seen).for_each(|(at, seen)| answers[*at] = Ok(requests[*at].answer(seen))),
            Err(error) => places.iter().for_each(|at| answers[*at] = Err(anyhow!("{error:#}"))),
        }
    }
    answers
}

/// Answers in the order of `records`, which are of one zone.
pub async fn read_zone(pool: &Pool, ctx: &Context, state: &(Owners, Places), records: Vec<Record>) -> Result<Seen> {
    let (zone, mut seen) = (ctx.object(&records[0].zone)?, vec![Observed::Gone; records.len()]);
    let (mut members, mut read) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for (at, record) in records.into_iter().enumerate() {
        let own = record.owns()?;
        members.entry(own.key.clone()).or_default().push((at, record, own.value.clone()));
        read.insert(own);
    }
    let sets = Backend::open(pool, ctx, &zone).await?.lookup(members.keys().cloned().collect()).await?;
    let (owners, zones) = (&state.0, state.1.of(&zone.place()));

    for (key, mut records) in members {
        let set = &sets[&key];
        let values = set.values.iter().rev().map(|value| SetValue { key: key.clone(), value: value.clone() });
        let mut foreign: Vec<_> = values.filter(|it| !read.contains(it) && !owners.owns(zones, it)).collect();
        // The first record that remains lists the foreign values, so it should be one that removes them.
        records.sort_by(|(_, a, _), (_, b, _)| (!a.prunes(), a.id.known()).cmp(&(!b.prunes(), b.id.known())));
        records.retain_mut(|(_, record, own)| {
            // For one that prunes, a foreign value in place of its own is an edit.
            let edited = foreign.pop_if(|_| record.prunes() && !set.values.contains(own));
            edited.map(|edited| record.value.value = edited.value).is_some() || set.values.contains(own)
        });
        for (at, record, _) in records {
            let value: Vec<_> = foreign.drain(..).rev().map(|it| it.value).collect();
            let listed = Marked { sensitive: record.value.sensitive && !value.is_empty(), value };
            seen[at] = Observed::Present(Record { ttl: set.ttl, foreign_values: listed.into(), ..record });
        }
    }
    Ok(seen)
}
