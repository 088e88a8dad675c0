//! Gathers the edits of concurrent steps into batches, one at a time for each zone.

use aws_sdk_route53::types::{Change, ChangeAction, ChangeBatch, ChangeStatus};
use kprov_contract::Interrupted;
use kprov_kit::dns::data::SetKey;
use tokio::sync::{OnceCell, oneshot};

use super::listing::list;
use super::queue::{Edit, Rewrite, Submitted};
use super::sets::Listing;
use crate::prelude::*;

/// A batch's limits. An upsert counts twice.
const BATCH_VALUES: usize = 1000;
const BATCH_CHARACTERS: usize = 32_000;
/// How long the first edit waits for others.
const GATHER: Duration = Duration::from_millis(200);
const ATTEMPTS: u32 = 4;

/// Returns once every Route53 server has the change.
pub async fn write(api: Api<'_>, id: &str, key: SetKey, rewrite: Rewrite) -> Result<()> {
    let (zone, (reply, mut answer)) = (api.aws.queues.of(id), oneshot::channel());
    api.ctx.release_slots();
    zone.edits.lock().push(Edit { key, rewrite, reply });
    let writing = zone.writing.lock().await;
    let submitted = match answer.try_recv() {
        Ok(submitted) => submitted,
        Err(_) => {
            tokio::time::sleep(GATHER).await;
            let edits = std::mem::take(&mut *zone.edits.lock());
            flush(api, id, edits).await;
            answer.await?
        }
    };
    drop(writing);
    let Some(change) = submitted? else { return Ok(()) };
    let look = || async {
        let reply = call!(api, api.route53.get_change().id(&change.id))?;
        let done = reply.change_info().is_some_and(|info| *info.status() == ChangeStatus::Insync);
        Ok(if done { Poll::Ready(()) } else { Poll::Pending("PENDING".into()) })
    };
    change.in_sync.get_or_try_init(|| api.ctx.wait_for("Route53 to be in sync", SETTLE, look)).await.copied()
}

/// The edits of one set, and the change that they come to.
struct Group {
    edits: Vec<Edit>,
    change: Change,
}

/// Answers every edit. After a failure the zone is listed again, and each set is sent by itself, so
/// that one bad record fails alone.
async fn flush(api: Api<'_>, zone: &str, mut edits: Vec<Edit>) {
    let (mut in_doubt, mut alone) = (false, false);
    for attempt in 1..=ATTEMPTS {
        let groups = match list(api, zone).await {
            Ok(listing) => group(edits, &listing, in_doubt, alone),
            Err(error) => return fail(edits, &error),
        };
        edits = Vec::new();
        let was_alone = alone;
        for batch in batches(groups, alone) {
            let result = submit(api, zone, batch.iter().map(|group| group.change.clone()).collect()).await;
            let batch = batch.into_iter().flat_map(|group| group.edits);
            match result {
                Ok(change) => batch.for_each(|edit| drop(edit.reply.send(Ok(Some(change.clone()))))),
                Err(error) => match fault(&error).filter(|fault| attempt < ATTEMPTS && (fault.unsure || !was_alone)) {
                    Some(fault) => {
                        (in_doubt, alone) = (in_doubt || fault.unsure, alone || !fault.unsure);
                        edits.extend(batch);
                    }
                    None => fail(batch, &error),
                },
            }
        }
        if edits.is_empty() {
            return;
        }
    }
}

fn fail(edits: impl IntoIterator<Item = Edit>, error: &anyhow::Error) {
    let copy = || match fault(error) {
        Some(fault) => fault.clone().into(),
        None if error.is::<Interrupted>() => Interrupted.into(),
        None => anyhow!("{error:#}"),
    };
    edits.into_iter().for_each(|edit| drop(edit.reply.send(Err(copy()))));
}

/// Creating fails if someone else got there first. `upsert` is for when the zone has just been
/// listed again and shows that nobody did.
fn group(edits: Vec<Edit>, listing: &Listing, in_doubt: bool, upsert: bool) -> Vec<Group> {
    let mut by_set: BTreeMap<SetKey, Vec<Edit>> = BTreeMap::new();
    edits.into_iter().for_each(|edit| by_set.entry(edit.key.clone()).or_default().push(edit));
    let mut groups = Vec::new();
    for (key, all) in by_set {
        let (old, mut edits) = (listing.get(&key), Vec::new());
        let mut new = old.cloned();
        for edit in all {
            match (edit.rewrite)(new.as_ref(), in_doubt) {
                Ok(rewritten) => {
                    new = rewritten;
                    edits.push(edit);
                }
                Err(refusal) => drop(edit.reply.send(Err(refusal.into()))),
            }
        }
        let (action, set) = match (old, &new) {
            (None, Some(new)) if !upsert => (ChangeAction::Create, new),
            // Sending it again gives a change to wait for, in place of the one whose reply was lost.
            (_, Some(set)) if in_doubt || old != Some(set) => (ChangeAction::Upsert, set),
            (Some(old), None) => (ChangeAction::Delete, old),
            _ => {
                edits.into_iter().for_each(|edit| drop(edit.reply.send(Ok(None))));
                continue;
            }
        };
        match set.request(&key).and_then(|set| Ok(Change::builder().action(action).resource_record_set(set).build()?)) {
            Ok(change) => groups.push(Group { edits, change }),
            Err(error) => fail(edits, &error),
        }
    }
    // A name must be free before a record of another type can take it.
    groups.sort_by_key(|group| *group.change.action() != ChangeAction::Delete);
    groups
}

fn batches(groups: Vec<Group>, alone: bool) -> Vec<Vec<Group>> {
    let (mut batches, mut used) = (Vec::<Vec<Group>>::new(), (0, 0));
    for group in groups {
        let times = if *group.change.action() == ChangeAction::Upsert { 2 } else { 1 };
        let records = group.change.resource_record_set().map_or(&[][..], |set| set.resource_records());
        let characters: usize = records.iter().map(|record| record.value().len()).sum();
        let cost = (times * records.len().max(1), times * characters);
        used = (used.0 + cost.0, used.1 + cost.1);
        match batches.last_mut().filter(|_| !alone && used.0 <= BATCH_VALUES && used.1 <= BATCH_CHARACTERS) {
            Some(batch) => batch.push(group),
            None => {
                batches.push(vec![group]);
                used = cost;
            }
        }
    }
    batches
}

async fn submit(api: Api<'_>, zone: &str, changes: Vec<Change>) -> Result<Arc<Submitted>> {
    let batch = ChangeBatch::builder().set_changes(Some(changes)).build()?;
    let reply = call_once!(api, api.route53.change_resource_record_sets().hosted_zone_id(zone).change_batch(batch))?;
    Ok(Arc::new(Submitted { id: reply.change_info.context("AWS's reply has no change")?.id, in_sync: OnceCell::new() }))
}
