//! Looks up what the planned values will prune, from one listing of each zone.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use kprov_contract::Action;
use kprov_contract::Outlook;
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::SetKey;
use kprov_kit::dns::pruning::{self, Pruning};
use kprov_lang::Value;

use super::sets;
use super::value::{KIND, claims, value};
use crate::api::{Api, Link};

/// The records of one zone that have a step or stay, each with the index of its change.
type Records<'a> = Vec<(usize, &'a Value)>;

pub async fn pruned_values(link: &Link, pruning: &Pruning, outlook: &Outlook<'_>) {
    let mut zones: BTreeMap<&str, Records> = BTreeMap::new();
    for (at, change) in outlook.changes_of_untyped(KIND) {
        let deleted = change.before.iter().filter(|_| change.removes() && change.action != Action::Forget);
        for record in deleted.chain(&change.after) {
            if ["zone_id", "name", "type"].iter().all(|name| record.attr(name).as_str().is_some()) {
                zones.entry(sets::zone_id(record.text("zone_id"))).or_default().push((at, record));
            }
        }
    }
    let doomed = outlook
        .changes_of_untyped("aws_route53_zone")
        .filter(|(_, change)| change.removes() && change.action != Action::Forget);
    let doomed: HashSet<_> =
        doomed.filter_map(|(_, change)| Some(sets::zone_id(change.before.as_ref()?.text("id")))).collect();
    for (zone, records) in zones {
        // A record that is deleted leaves the other values to whoever keeps the name, unless the zone has to be emptied.
        let prunes = |at: usize, record: &Value| {
            let change = &outlook.plan.changes[at];
            record.flag("prune") && (change.puts() || (change.action == Action::Delete && doomed.contains(zone)))
        };
        let Some((first, _)) = records.iter().find(|(at, record)| prunes(*at, record)) else { continue };
        if !outlook.is_live().await {
            return;
        }
        let ctx = outlook.context(*first);
        if let Err(error) = async { in_zone(link.api(&ctx)?, pruning, outlook, zone, &records, prunes).await }.await {
            outlook.note(*first, pruning::unread(&error));
        }
    }
}

async fn in_zone(
    api: Api<'_>,
    pruning: &Pruning,
    outlook: &Outlook<'_>,
    zone: &str,
    records: &Records<'_>,
    prunes: impl Fn(usize, &Value) -> bool,
) -> Result<()> {
    let (listing, stored) = (sets::list(api, zone).await?, claims(api));
    let mut keys: Vec<SetKey> = Vec::new();
    for (_, record) in records {
        keys.push(sets::key(&record.with("fqdn", sets::fqdn(api, record).await?)));
    }
    let planned: HashSet<_> = keys.iter().zip(records).map(|(key, (_, record))| (key, value(record))).collect();
    for (key, (at, _)) in keys.iter().zip(records).filter(|(_, (at, record))| prunes(*at, record)) {
        // A set that no record in state is part of is someone else's, and is never written to.
        let Some((set, owned)) = listing.get(key).zip(stored.get(&(zone.to_owned(), key.clone()))) else { continue };
        for present in set.values().map(|one| sets::canonical(&key.kind, one)) {
            if !owned.contains(&present) && !planned.contains(&(key, present.clone())) {
                pruning.announce(outlook, *at, zone, key, &present);
            }
        }
    }
    Ok(())
}
