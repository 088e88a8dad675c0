//! Looks up what the planned values will prune, from one listing of each zone.

use std::collections::HashSet;

use kprov_kit::dns::pruning;

use super::listing::list;
use super::name::{Name, fqdn};
use super::sets;
use super::value::{SetValue, owned, value};
use super::zone::Zone;
use crate::prelude::*;

/// A record that has a step or stays.
struct Entry {
    /// The index of its change.
    at: usize,
    name: Name,
    kind: String,
    value: Option<String>,
    prunes: bool,
}

pub async fn pruned_values(aws: &Aws, outlook: &Outlook<'_>) {
    let is_deleted = |change: &Change| change.removes() && change.action != Action::Forget;
    let doomed = outlook.changes_of::<Zone>().filter(|(_, change)| is_deleted(change));
    let doomed: HashSet<_> = doomed.filter_map(|(_, it)| it.before()?.text(Tagged::ID)).map(sets::zone_id).collect();
    let mut zones: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for (at, change) in outlook.changes_of::<SetValue>() {
        for record in change.before().filter(|_| is_deleted(&change)).into_iter().chain(change.after()) {
            let (Ok(name), Some(kind)) = (record.part::<Name>().decode(), record.known(SetValue::KIND)) else {
                continue;
            };
            // A record that is deleted leaves the other values to whoever keeps the name, unless the zone has to be emptied.
            let empties = change.action == Action::Delete && doomed.contains(name.zone());
            let prunes = record.is(SetValue::PRUNE) && (change.puts() || empties);
            zones.entry(name.zone().into()).or_default().push(Entry { at, name, kind, value: value(record), prunes });
        }
    }
    for (zone, records) in zones {
        let Some(first) = records.iter().find(|record| record.prunes) else { continue };
        if !outlook.is_live().await {
            return;
        }
        let ctx = outlook.context(first.at);
        if let Err(error) = async { in_zone(aws.api(&ctx)?, outlook, &zone, &records).await }.await {
            outlook.note(first.at, pruning::unread(&error));
        }
    }
}

async fn in_zone(api: Api<'_>, outlook: &Outlook<'_>, zone: &str, records: &[Entry]) -> Result<()> {
    let (listing, stored, mut keys) = (list(api, zone).await?, owned(api, |_| true), Vec::new());
    for record in records {
        keys.push(sets::key(&fqdn::<SetValue>(api, &record.name, None).await?, &record.kind));
    }
    let planned: HashSet<_> = keys.iter().zip(records).map(|(key, record)| (key, record.value.as_ref())).collect();
    for (key, record) in keys.iter().zip(records).filter(|(_, record)| record.prunes) {
        // A set that no record in state is part of is someone else's, and is never written to.
        let Some((set, owned)) = listing.get(key).zip(stored.get(&(zone.to_owned(), key.clone()))) else { continue };
        for present in set.values().map(|one| sets::canonical(&key.kind, one)) {
            if !owned.contains(&present) && !planned.contains(&(key, Some(&present))) {
                api.aws.pruning.announce(outlook, record.at, zone, key, &present);
            }
        }
    }
    Ok(())
}
