//! Judges the names of new records, which takes the names of their zones.

use std::collections::{HashMap, HashSet};

use super::name::{Name, Named, name_in};
use super::{listing, sets, zone};
use crate::prelude::*;

/// The change that creates a zone, or the ID of one that exists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Zone<'a> {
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

fn zone_of(record: Partial<'_, Name>) -> Option<Zone<'_>> {
    match record.value(Name::ZONE_ID).kind() {
        kprov_lang::Kind::Unknown(unknown) => Some(Zone::New(unknown.origin()? as usize)),
        _ => Some(Zone::Existing(sets::zone_id(record.text(Name::ZONE_ID)?))),
    }
}

/// A zone that cannot be read is left for apply to report.
async fn domain(aws: &Aws, outlook: &Outlook<'_>, at: usize, zone: Zone<'_>) -> Option<String> {
    match zone {
        Zone::New(maker) => {
            let maker = outlook.plan.changes.get(maker)?;
            let made = maker.of::<zone::Zone>().and_then(|it| it.after()?.known(zone::Zone::NAME));
            made.or_else(|| maker.of::<zone::ZoneLookup>()?.after()?.known(zone::ZoneLookup::NAME))
        }
        Zone::Existing(id) if outlook.is_live().await => {
            listing::domain(aws.api(&outlook.context(at)).ok()?, id).await.ok()
        }
        Zone::Existing(_) => None,
    }
}
