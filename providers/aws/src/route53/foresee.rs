//! What a plan looks up in zones: the values that will be pruned, and whether new names fit.

use std::collections::{HashMap, HashSet};

use kprov_kit::dns::pruning;

use super::listing::{self, list};
use super::name::{Name, Named, fqdn, name_in};
use super::sets;
use super::value::{SetValue, owned, value};
use super::zone::{Zone, ZoneLookup};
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

/// It takes one listing of each zone.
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

/// The change that creates a zone, or the ID of one that exists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place<'a> {
    New(usize),
    Existing(&'a str),
}

pub async fn judge_names<R: Named>(aws: &Aws, outlook: &Outlook<'_>) {
    let (mut new, mut taken, mut domains) = (Vec::new(), HashSet::new(), HashMap::new());
    for (at, change) in outlook.changes_of::<R>() {
        let Some((record, zone)) = change.after().and_then(|it| Some((it, zone_of(it.part())?))) else { continue };
        match change.action {
            Action::Create | Action::Replace { .. } => new.push((at, record, zone)),
            _ => drop(taken.insert((zone, record.known(R::WHOLE_NAME), record.text(R::TYPE)))),
        }
    }
    for (at, record, zone) in new {
        let Some(name) = record.text(Name::NAME) else { continue };
        if !domains.contains_key(&zone) {
            domains.extend([(zone, domain(aws, outlook, at, zone).await)]);
        }
        let Some(domain) = &domains[&zone] else { continue };
        let problem = match (name_in::<R>(name, domain), record.text(R::TYPE)) {
            (Err(error), _) => error.to_string(),
            (Ok(fqdn), Some("CNAME")) if sets::whole(&fqdn) == sets::whole(domain) => {
                "a zone's own name cannot be a CNAME; use an `alias`".into()
            }
            (Ok(fqdn), Some(kind)) if R::IS_WHOLE_SET && !taken.insert((zone, Some(fqdn.clone()), Some(kind))) => {
                format!("another record is the same {kind} set; keep one")
            }
            _ => continue,
        };
        let message = format!("cannot use the name {} in {domain}: {problem}", record.value(Name::NAME));
        outlook.report(at, outlook.plan.changes[at].blame(Diagnostic::error(message)));
    }
}

fn zone_of(record: Partial<'_, Name>) -> Option<Place<'_>> {
    match record.value(Name::ZONE_ID).kind() {
        kprov_lang::Kind::Unknown(unknown) => Some(Place::New(unknown.origin()? as usize)),
        _ => Some(Place::Existing(sets::zone_id(record.text(Name::ZONE_ID)?))),
    }
}

/// A zone that cannot be read is left for apply to report.
async fn domain(aws: &Aws, outlook: &Outlook<'_>, at: usize, zone: Place<'_>) -> Option<String> {
    match zone {
        Place::New(maker) => {
            let maker = outlook.plan.changes.get(maker)?;
            let made = maker.of::<Zone>().and_then(|it| it.after()?.known(Zone::NAME));
            made.or_else(|| maker.of::<ZoneLookup>()?.after()?.known(ZoneLookup::NAME))
        }
        Place::Existing(id) if outlook.is_live().await => {
            listing::domain(aws.api(&outlook.context(at)).ok()?, id).await.ok()
        }
        Place::Existing(_) => None,
    }
}
