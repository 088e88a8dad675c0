//! Judges the names of new records, which takes the names of their zones.

use std::collections::{HashMap, HashSet};

use kprov_contract::Action;
use kprov_contract::Outlook;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Kind, Value};

use super::sets;
use crate::api::Link;

/// The change that creates a zone, or the ID of one that exists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Zone<'a> {
    New(usize),
    Existing(&'a str),
}

pub async fn whole_names(link: &Link, outlook: &Outlook<'_>) {
    let changes =
        outlook.changes_of_untyped("aws_route53_record").chain(outlook.changes_of_untyped(super::value::KIND));
    let records = changes.filter_map(|(at, change)| Some((at, change.action, change.after.as_ref()?)));
    let (new, staying): (Vec<_>, Vec<_>) =
        records.partition(|(_, action, _)| matches!(action, Action::Create | Action::Replace { .. }));
    let is_whole_set = |record: &Value| record.get("value").is_none();
    let mut taken: HashSet<_> = (staying.into_iter().filter(|(.., record)| is_whole_set(record)))
        .filter_map(|(.., record)| Some((zone_of(record)?, record.text("fqdn").to_owned(), record.text("type"))))
        .collect();
    let mut domains = HashMap::new();
    for (at, _, record) in new {
        let (Some(zone), Some(_)) = (zone_of(record), record.attr("name").as_str()) else { continue };
        if !domains.contains_key(&zone) {
            domains.extend([(zone, domain(link, outlook, at, zone).await)]);
        }
        let (Some(domain), kind) = (&domains[&zone], record.text("type")) else { continue };
        let problem = match sets::name_in(record, domain) {
            Err(error) => error.to_string(),
            Ok(fqdn) if kind == "CNAME" && sets::whole(&fqdn) == sets::whole(domain) => {
                "a zone's own name cannot be a CNAME; use an `alias`".into()
            }
            Ok(fqdn) if is_whole_set(record) && !kind.is_empty() && !taken.insert((zone, fqdn.clone(), kind)) => {
                format!("another record is the same {kind} set; keep one")
            }
            Ok(_) => continue,
        };
        let error = Diagnostic::error(format!("cannot use the name {} in {domain}: {problem}", record.attr("name")));
        outlook.report(at, outlook.plan.changes[at].blame(error));
    }
}

fn zone_of(record: &Value) -> Option<Zone<'_>> {
    match record.attr("zone_id").kind() {
        Kind::Unknown(unknown) => Some(Zone::New(unknown.origin()? as usize)),
        _ => Some(Zone::Existing(sets::zone_id(record.text("zone_id")))),
    }
}

/// A zone that cannot be read is left for apply to report.
async fn domain(link: &Link, outlook: &Outlook<'_>, at: usize, zone: Zone<'_>) -> Option<String> {
    match zone {
        Zone::New(maker) => {
            let maker = outlook.plan.changes.get(maker).filter(|it| &*it.object.address.kind == "aws_route53_zone")?;
            maker.after.as_ref()?.attr("name").as_str().map(str::to_owned)
        }
        Zone::Existing(id) if outlook.is_live().await => {
            let ctx = outlook.context(at);
            let api = link.api(&ctx).ok()?;
            api.writers.zone_name(api, id).await.ok()
        }
        Zone::Existing(_) => None,
    }
}
