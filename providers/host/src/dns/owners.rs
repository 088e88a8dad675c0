//! Which values of each zone the records in state own.

use std::collections::HashMap;

use kprov_contract::Context;
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::record::{Claim, KIND};
use super::zone;

#[derive(Default)]
pub struct Owners {
    /// By the record's ID.
    claims: HashMap<String, Claim>,
    /// By the zone's ID: how many records own each value.
    counts: HashMap<String, HashMap<Claim, usize>>,
}

impl Owners {
    pub fn in_state(ctx: &Context) -> Owners {
        let mut owners = Owners::default();
        for record in ctx.objects_untyped(KIND) {
            owners.set(&record.attributes, Some(Claim::of(&record.attributes)));
        }
        owners
    }

    /// Gives back what the record owned before.
    pub fn set(&mut self, record: &Value, claim: Option<Claim>) -> Option<Claim> {
        let counts = self.counts.entry(record.text("zone").into()).or_default();
        let old = self.claims.remove(record.text("id"));
        if let Some(count) = old.as_ref().and_then(|old| counts.get_mut(old)) {
            *count -= 1;
        }
        if let Some(claim) = claim {
            *counts.entry(claim.clone()).or_default() += 1;
            self.claims.insert(record.text("id").into(), claim);
        }
        old
    }

    pub fn owns(&self, zones: &[String], claim: &Claim) -> bool {
        zones
            .iter()
            .any(|zone| self.counts.get(zone).and_then(|counts| counts.get(claim)).is_some_and(|count| *count > 0))
    }
}

/// The IDs of the `dns_zone`s in state, by their place. Records may reach one zone by several.
#[derive(Default)]
pub struct Places(HashMap<String, Vec<String>>);

impl Places {
    pub fn in_state(ctx: &Context) -> Places {
        let mut places = Places::default();
        ctx.objects_untyped("dns_zone").iter().for_each(|zone| places.add(&zone.attributes));
        places
    }

    pub fn add(&mut self, zone: &Value) {
        let (ids, id) = (self.0.entry(zone::place(zone)).or_default(), zone.text("id").to_owned());
        if !ids.contains(&id) {
            ids.push(id);
        }
    }

    pub fn of(&self, zone: &Value) -> &[String] {
        self.0.get(&zone::place(zone)).map_or(&[], Vec::as_slice)
    }
}
