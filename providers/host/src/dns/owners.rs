//! Which values of each zone the records in state own.

use kprov_contract::prelude::*;

use super::objects::{Record, SetValue, Zone, place};

#[derive(Default)]
pub struct Owners {
    /// By the record's ID.
    claims: HashMap<String, SetValue>,
    /// By the zone's ID: how many records own each value.
    counts: HashMap<String, HashMap<SetValue, usize>>,
}

impl Owners {
    pub fn in_state(ctx: &Context) -> Owners {
        let mut owners = Owners::default();
        for stored in ctx.objects::<Record>() {
            let record = stored.view();
            if let Some((zone, id)) = record.text(Record::ZONE).zip(record.text(Record::ID)) {
                owners.set(zone, id, SetValue::of(record));
            }
        }
        owners
    }

    /// Gives back what the record `id` owned before.
    pub fn set(&mut self, zone: &str, id: &str, claim: Option<SetValue>) -> Option<SetValue> {
        let (counts, old) = (self.counts.entry(zone.into()).or_default(), self.claims.remove(id));
        if let Some(count) = old.as_ref().and_then(|old| counts.get_mut(old)) {
            *count -= 1;
        }
        if let Some(claim) = claim {
            *counts.entry(claim.clone()).or_default() += 1;
            self.claims.insert(id.into(), claim);
        }
        old
    }

    pub fn owns(&self, zones: &[String], claim: &SetValue) -> bool {
        zones.iter().filter_map(|zone| self.counts.get(zone)?.get(claim)).any(|count| *count > 0)
    }
}

/// The IDs of the `dns_zone`s in state, by their place. Records may reach one zone by several.
#[derive(Default)]
pub struct Places(HashMap<String, Vec<String>>);

impl Places {
    pub fn in_state(ctx: &Context) -> Places {
        let mut places = Places::default();
        for zone in ctx.objects::<Zone>() {
            places.0.entry(place(zone.view())).or_default().extend(zone.view().known(Zone::ID));
        }
        places
    }

    pub fn add(&mut self, place: &str, id: &str) {
        let ids = self.0.entry(place.into()).or_default();
        if !ids.iter().any(|known| known == id) {
            ids.push(id.into());
        }
    }

    pub fn of(&self, place: &str) -> &[String] {
        self.0.get(place).map_or(&[], Vec::as_slice)
    }
}
