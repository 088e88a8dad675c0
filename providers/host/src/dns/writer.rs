//! Changing records. All the steps that are waiting share one update of their zone, which is read back.

use std::sync::OnceLock;

use kprov_contract::prelude::*;
use kprov_kit::dns::data::SetKey;
use kprov_kit::dns::pruning::Pruning;
use kprov_ssh::Pool;
use tokio::sync::oneshot;

use super::backend::Backend;
use super::objects::{Conflict, Edit, Record, Set, SetValue, Zone, alias_conflict};
use super::owners::{Owners, Places};

/// One record's step.
struct Write {
    id: String,
    key: SetKey,
    before: Option<SetValue>,
    /// With its TTL.
    after: Option<(SetValue, u32)>,
    prunes: bool,
    /// For one that prunes, the record whose diff showed what it removes.
    prior: Option<Value>,
}

/// The most records in one message to a server. A file takes any number, since each update rewrites all of it.
const PER_MESSAGE: usize = 128;
/// A file is rewritten once no record has arrived for this long.
const LULL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Dns {
    pub(super) pool: Arc<Pool>,
    pub(super) pruning: Pruning,
    /// From state before the first write, and then from the writes, which state shows only later.
    owners: OnceLock<Mutex<Owners>>,
    /// Those in state before the first write, and those written to since.
    places: OnceLock<Mutex<Places>>,
    /// By the place of the zone.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// By the ID of the zone.
    waiting: Mutex<HashMap<String, Vec<Waiting>>>,
}

type Waiting = (Write, oneshot::Sender<Result<()>>);

impl Dns {
    pub fn new(pool: Arc<Pool>) -> Dns {
        Dns { pool, ..Dns::default() }
    }

    pub(super) async fn write(&self, ctx: &Context, before: Option<&Record>, after: Option<&Record>) -> Result<()> {
        let (record, prunes) = (after.or(before).expect("a write has a side"), after.is_some_and(Record::prunes));
        let (id, zone, own) = (&*record.zone, ctx.object(&record.zone)?, record.owns()?);
        let write = Write {
            id: record.id.get()?.clone(),
            key: own.key.clone(),
            before: before.map(Record::owns).transpose()?,
            after: after.map(|record| (own, record.ttl)),
            prunes,
            prior: before.filter(|_| prunes).map(Shape::to_value),
        };
        let owners = self.owners.get_or_init(|| Mutex::new(Owners::in_state(ctx)));
        let (sender, outcome) = oneshot::channel();
        let first = {
            let mut waiting = self.waiting.lock();
            let queue = waiting.entry(id.to_owned()).or_default();
            queue.push((write, sender));
            queue.len() == 1
        };
        // The first in a queue writes for all who have joined it by its turn. The others hold no slot meanwhile.
        if first {
            let place = zone.place();
            let turn = self.turns.lock().entry(place.clone()).or_default().clone();
            let _held = turn.lock().await;
            if zone.file.is_some() {
                self.gather(id).await;
            }
            let (writes, senders): (Vec<_>, Vec<_>) = self.waiting.lock().remove(id).into_iter().flatten().unzip();
            let outcomes = match Backend::open(&self.pool, ctx, &zone).await {
                Ok(backend) => {
                    let (zones, pruning) = (self.zones_at(ctx, &zone, id), &self.pruning);
                    Update { backend, owners, zone: id, zones, pruning, place }.write_all(&writes).await
                }
                Err(error) => failed(&writes, &error),
            };
            senders.into_iter().zip(outcomes).for_each(|(sender, outcome)| drop(sender.send(outcome)));
        } else {
            ctx.release_slots();
        }
        outcome.await.context("the zone's update was cut short")?
    }

    /// A zone's server can change during apply. Its file can't.
    fn zones_at(&self, ctx: &Context, zone: &Zone, id: &str) -> Vec<String> {
        let mut places = self.places.get_or_init(|| Mutex::new(Places::in_state(ctx))).lock();
        if zone.file.is_none() {
            *places = Places::in_state(ctx);
        }
        let place = zone.place();
        places.add(&place, id);
        places.of(&place).to_vec()
    }

    /// Waits while steps are still joining a queue.
    async fn gather(&self, id: &str) {
        let (queued, mut seen) = (|| self.waiting.lock().get(id).map_or(0, Vec::len), 0);
        while queued() > seen {
            seen = queued();
            tokio::time::sleep(LULL).await;
        }
    }
}

fn failed(writes: &[Write], error: &anyhow::Error) -> Vec<Result<()>> {
    writes.iter().map(|_| Err(anyhow!("{error:#}"))).collect()
}

/// One turn at one zone.
struct Update<'a> {
    backend: Backend,
    owners: &'a Mutex<Owners>,
    /// The ID of the `dns_zone` that the writes name.
    zone: &'a str,
    /// The IDs of every `dns_zone` at the place.
    zones: Vec<String>,
    pruning: &'a Pruning,
    place: String,
}

impl Update<'_> {
    async fn write_all(&mut self, writes: &[Write]) -> Vec<Result<()>> {
        let is_file = matches!(self.backend, Backend::File(_));
        let mut open: Vec<_> = writes.chunks(if is_file { usize::MAX } else { PER_MESSAGE }).rev().collect();
        let (owners, zone, mut outcomes) = (self.owners, self.zone, Vec::new());
        let set = |write: &Write, claim| owners.lock().set(zone, &write.id, claim);
        while let Some(writes) = open.pop() {
            let before: Vec<_> = writes.iter().map(|write| set(write, write.after.clone().map(|it| it.0))).collect();
            let Err(error) = self.commit(writes).await else {
                outcomes.extend(writes.iter().map(|_| Ok(())));
                continue;
            };
            writes.iter().zip(before).rev().for_each(|(write, claim)| drop(set(write, claim)));
            match writes.split_at(writes.len() / 2) {
                ([], _) => outcomes.push(Err(error)),
                _ if is_file && !error.is::<Conflict>() => outcomes.extend(failed(writes, &error)),
                // One bad record fails the whole update, so find out which it was.
                (first, second) => open.extend([second, first]),
            }
        }
        outcomes
    }

    async fn commit(&mut self, writes: &[Write]) -> Result<()> {
        let keys: BTreeSet<_> = writes.iter().map(|write| write.key.clone()).collect();
        let sets = self.backend.lookup(keys.clone()).await?;
        let edits = self.edits(writes, &sets)?;
        self.backend.apply(edits.clone()).await?;

        let sets = self.backend.lookup(keys).await?;
        for edit in &edits {
            match edit {
                // Servers accept a record that conflicts with a CNAME, and drop it.
                Edit::Add(key, value, _) if !sets[key].values.contains(value) => return alias_conflict(key),
                Edit::Add(key, _, ttl) if sets[key].ttl != *ttl => {
                    bail!("{key} has the TTL {} instead of {ttl} after its update", sets[key].ttl)
                }
                Edit::Remove(key, value) if sets[key].values.contains(value) => {
                    bail!("the server kept a deleted value of {key}")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Removals, then additions.
    fn edits(&self, writes: &[Write], sets: &HashMap<SetKey, Set>) -> Result<Vec<Edit>> {
        let (removals, mut additions) = (self.removals(writes, sets), Vec::new());
        for (SetValue { key, value }, ttl) in writes.iter().filter_map(|write| write.after.clone()) {
            let set = &sets[&key];
            let in_the_way = |other: &&String| **other != value && !removals.contains(&(key.clone(), (*other).clone()));
            if let Some(other) = set.values.iter().take_while(|_| key.kind == "CNAME").find(in_the_way) {
                let advice = "remove that record, or set `exclusive = true` to take it over";
                bail!(Conflict(format!("{key} already points to {other}; {advice}")));
            }
            if !set.values.contains(&value) || set.ttl != ttl {
                additions.push(Edit::Add(key, value, ttl));
            }
        }
        Ok(removals.into_iter().map(|(key, value)| Edit::Remove(key, value)).chain(additions).collect())
    }

    /// A value that any record owns is never removed, so steps cannot race.
    fn removals(&self, writes: &[Write], sets: &HashMap<SetKey, Set>) -> BTreeSet<(SetKey, String)> {
        let (owners, mut removals) = (self.owners.lock(), BTreeSet::new());
        let unowned = |(key, set): (&SetKey, &Set)| -> BTreeSet<String> {
            let owned = |value: &String| owners.owns(&self.zones, &SetValue { key: key.clone(), value: value.clone() });
            set.values.iter().filter(|value| !owned(value)).cloned().collect()
        };
        let mut unowned: HashMap<_, _> = sets.iter().map(|(key, set)| (key, unowned((key, set)))).collect();
        for SetValue { key, value } in writes.iter().filter_map(|write| write.before.as_ref()) {
            removals.extend(unowned.get_mut(key).and_then(|values| values.take(value)).map(|it| (key.clone(), it)));
        }
        for Write { key, prior, .. } in writes.iter().filter(|write| write.prunes) {
            let Some(values) = unowned.get_mut(key) else { continue };
            let allowed = |value: &String| self.pruning.allows(&self.place, key, value, prior.as_ref());
            removals.extend(values.extract_if(.., allowed).map(|value| (key.clone(), value)));
        }
        removals
    }
}
