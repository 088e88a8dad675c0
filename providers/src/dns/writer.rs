//! Changing records. Steps that run together share one update of their zone, which is read back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use kprov_lang::Value;
use kprov_planner::provider::Context;
use tokio::sync::oneshot;

use super::backend::{Backend, Edit, Set, alias_conflict};
use super::data::SetKey;
use super::pruning::Pruning;
use super::record::{Claim, claims, prunes};
use super::zone;
use crate::attrs::Attrs;
use crate::ssh::Pool;

/// One record's step. It has at least one side.
pub struct Write {
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Write {
    fn record(&self) -> &Value {
        self.after.as_ref().or(self.before.as_ref()).expect("a write has a side")
    }
}

pub struct Writer {
    pool: Arc<Pool>,
    pruning: Arc<Pruning>,
    /// By the place of the zone.
    queues: Mutex<HashMap<String, Arc<Queue>>>,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Vec<(Write, oneshot::Sender<Result<()>>)>>,
    turn: tokio::sync::Mutex<Written>,
}

/// What records own by writes that state may not show yet, by record ID.
type Written = HashMap<String, Option<Claim>>;

/// Whether a write may prune a value of a set.
type MayPrune<'a> = &'a (dyn Fn(&Write, &SetKey, &str) -> bool + Sync);

impl Writer {
    pub fn new(pool: Arc<Pool>, pruning: Arc<Pruning>) -> Writer {
        Writer { pool, pruning, queues: Mutex::default() }
    }

    pub async fn write(&self, ctx: &Context, write: Write) -> Result<()> {
        let id = write.record().text("zone").to_owned();
        let zone = ctx.object(&id)?;
        let queue = self.queues.lock().expect("no holder panics").entry(zone::place(&zone)).or_default().clone();
        let (sender, outcome) = oneshot::channel();
        queue.waiting.lock().expect("no holder panics").push((write, sender));

        // Whoever has the turn writes for all who are waiting.
        let mut written = queue.turn.lock().await;
        let mut same_zone = |(write, _): &mut (Write, _)| write.record().text("zone") == id;
        let (writes, senders): (Vec<_>, Vec<_>) =
            queue.waiting.lock().expect("no holder panics").extract_if(.., &mut same_zone).unzip();
        if !writes.is_empty() {
            let place = zone::place(&zone);
            let may_prune = |write: &Write, key: &SetKey, value: &str| {
                write.after.as_ref().is_some_and(prunes)
                    && self.pruning.allows(&place, key, value, write.before.as_ref())
            };
            let outcomes = match Backend::open(&self.pool, ctx, &zone).await {
                Ok(mut backend) => {
                    write_all(&mut backend, &claims(ctx, &zone), &mut written, &writes, &may_prune).await
                }
                Err(error) => writes.iter().map(|_| Err(anyhow!("{error:#}"))).collect(),
            };
            senders.into_iter().zip(outcomes).for_each(|(sender, outcome)| drop(sender.send(outcome)));
        }
        drop(written);
        outcome.await.context("the zone's update was cut short")?
    }
}

async fn write_all(
    backend: &mut Backend,
    stored: &HashMap<String, Claim>,
    written: &mut Written,
    writes: &[Write],
    may_prune: MayPrune<'_>,
) -> Vec<Result<()>> {
    written.retain(|id, claim| stored.get(id) != claim.as_ref());
    match commit(backend, stored, written, writes, may_prune).await {
        Ok(()) => writes.iter().map(|_| Ok(())).collect(),
        Err(error) if writes.len() == 1 => vec![Err(error)],
        // One bad record fails the whole update, so find out which it was.
        Err(_) => {
            let mut outcomes = Vec::new();
            for write in writes.chunks(1) {
                outcomes.push(commit(backend, stored, written, write, may_prune).await);
            }
            outcomes
        }
    }
}

async fn commit(
    backend: &mut Backend,
    stored: &HashMap<String, Claim>,
    written: &mut Written,
    writes: &[Write],
    may_prune: MayPrune<'_>,
) -> Result<()> {
    let mut owners = written.clone();
    owners.extend(writes.iter().map(|write| (write.record().text("id").into(), write.after.as_ref().map(Claim::of))));
    let unchanged = stored.iter().filter(|(id, _)| !owners.contains_key(*id)).map(|(_, claim)| claim);
    let owned: HashSet<_> = unchanged.chain(owners.values().flatten()).collect();

    let keys: BTreeSet<_> = writes.iter().map(|write| Claim::of(write.record()).key).collect();
    let edits = edits(writes, &owned, &backend.lookup(keys.clone()).await?, may_prune)?;
    backend.apply(edits.clone()).await?;

    let sets = backend.lookup(keys).await?;
    for edit in &edits {
        match edit {
            // Servers accept a record that conflicts with a CNAME, and drop it.
            Edit::Add(key, value, _) if !sets[key].values.contains(value) => return alias_conflict(key),
            Edit::Add(key, _, ttl) => {
                ensure!(sets[key].ttl == *ttl, "{key} has the TTL {} instead of {ttl} after its update", sets[key].ttl);
            }
            Edit::Remove(key, value) => {
                ensure!(!sets[key].values.contains(value), "the server kept a deleted value of {key}")
            }
        }
    }
    *written = owners;
    Ok(())
}

/// Removals, then additions. A value that any record owns is never removed, so steps cannot race.
fn edits(
    writes: &[Write],
    owned: &HashSet<&Claim>,
    sets: &HashMap<SetKey, Set>,
    may_prune: MayPrune,
) -> Result<Vec<Edit>> {
    let (mut removals, mut additions) = (BTreeSet::new(), Vec::new());
    for write in writes {
        let Claim { key, value } = Claim::of(write.record());
        let (set, old) = (&sets[&key], write.before.as_ref().map(|before| Claim::of(before).value));
        for present in &set.values {
            let unwanted = old.as_ref() == Some(present) || may_prune(write, &key, present);
            if unwanted && !owned.contains(&Claim { key: key.clone(), value: present.clone() }) {
                removals.insert((key.clone(), present.clone()));
            }
        }
        if let Some(record) = &write.after {
            let ttl = u32::try_from(record.int("ttl"))?;
            let in_the_way = |other: &&String| **other != value && !removals.contains(&(key.clone(), (*other).clone()));
            if let Some(other) = set.values.iter().filter(|_| key.kind == "CNAME").find(in_the_way) {
                bail!("{key} already points to {other}; remove that record, or set `exclusive = true` to take it over");
            }
            if !set.values.contains(&value) || set.ttl != ttl {
                additions.push(Edit::Add(key, value, ttl));
            }
        }
    }
    Ok(removals.into_iter().map(|(key, value)| Edit::Remove(key, value)).chain(additions).collect())
}
