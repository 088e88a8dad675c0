//! `aws_route53_value`: one value of a record set, so that each node can own its part of a shared one.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Provision, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::SetKey;
use kprov_kit::dns::pruning::Pruning;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};

use super::record::{check_value, plan_name};
use super::sets::{self, Set};
use crate::api::Api;
use crate::managed::{Kind, exists_already, fixed, output, switch, untagged};

pub const KIND: &str = "aws_route53_value";

type Place = (String, SetKey);

pub struct SetValue {
    /// The values that this run has written, which state may not hold yet.
    written: Arc<Mutex<HashMap<Place, BTreeSet<String>>>>,
    pruning: Arc<Pruning>,
}

fn place(record: &Value) -> Place {
    (sets::zone_id(record.text("zone_id")).into(), sets::key(record))
}

pub fn value(record: &Value) -> String {
    sets::canonical(record.text("type"), record.text("value"))
}

/// The values that records in state own.
pub fn claims(api: Api<'_>) -> HashMap<Place, BTreeSet<String>> {
    claims_of(api, |_| true)
}

fn claims_of(api: Api<'_>, counts: impl Fn(&Value) -> bool) -> HashMap<Place, BTreeSet<String>> {
    let mut claims: HashMap<_, BTreeSet<_>> = HashMap::new();
    for record in api.ctx.objects_untyped(KIND).iter().filter(|record| counts(&record.attributes)) {
        claims.entry(place(&record.attributes)).or_default().insert(value(&record.attributes));
    }
    claims
}

impl SetValue {
    pub fn new(pruning: Arc<Pruning>) -> SetValue {
        SetValue { written: Arc::default(), pruning }
    }

    async fn change(&self, api: Api<'_>, old: Option<&Value>, new: Option<&Value>) -> Result<()> {
        let Some(record) = new.or(old) else { return Ok(()) };
        let (place, written) = (place(record), self.written.clone());
        let (pruning, prior) = (self.pruning.clone(), new.and(old).cloned());
        let claimed =
            claims_of(api, |other| sets::whole(other.text("fqdn")) == place.1.name).remove(&place).unwrap_or_default();
        let (old, new, ttl, prune) = (old.map(value), new.map(value), record.int("ttl"), record.flag("prune"));
        let (zone, key) = place.clone();
        let rewrite = move |set: Option<&Set>, in_doubt: bool| {
            let mut written = written.lock().expect("no holder panics");
            let written = written.entry(place.clone()).or_default();
            let mut values: BTreeSet<_> =
                set.iter().flat_map(|set| set.values()).map(|one| sets::canonical(&place.1.kind, one)).collect();
            let is_ours = |one: &String| claimed.contains(one) || written.contains(one);
            let joins_ours =
                values.iter().any(is_ours) || (in_doubt && new.as_ref().is_some_and(|new| values.contains(new)));
            if set.is_some() && old.is_none() && !joins_ours {
                return Err(exists_already(&format!("the record {} {}", place.1.name, place.1.kind)));
            }
            let is_pruned =
                |one: &String| prune && !is_ours(one) && pruning.allows(&place.0, &place.1, one, prior.as_ref());
            values.retain(|one| Some(one) != old.as_ref() && !is_pruned(one));
            values.extend(new.clone());
            written.extend(new.clone());
            let ttl = if let (None, Some(Set::Values { ttl, .. })) = (&new, set) { *ttl } else { ttl };
            Ok(Some(Set::Values { ttl, values }).filter(|set| set.values().next().is_some()))
        };
        api.writers.write(api, &zone, key, Box::new(rewrite)).await
    }
}

#[async_trait]
impl Kind for SetValue {
    fn schema(&self) -> Schema {
        let attributes = [
            fixed("zone_id", "Its zone."),
            fixed("name", "Its whole name, or a name relative to the zone."),
            fixed("type", "Its type.").one_of(&["A", "AAAA", "PTR", "SRV"]),
            Attr::required("value", Type::String, "An address, a name, or `PRIORITY WEIGHT PORT TARGET` for SRV."),
            Attr::optional("ttl", Type::Number, "How many seconds it may be cached. A set has one TTL.").default(300),
            switch(
                "prune",
                false,
                "Whether to remove values of the set that no record in state owns. The plan lists them.",
            ),
            Attr::computed(
                "foreign_values",
                Type::list(Type::String),
                "With `prune`, the values that apply will remove.",
            ),
            Attr::computed("present", Type::Bool, "Whether the set holds the value."),
            output("fqdn", "Its whole name, without a final dot."),
        ];
        untagged(KIND, "One value of a record set. Import it as `ZONE/NAME/TYPE/VALUE`.", attributes)
            .deriving(&["fqdn"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        plan_name(draft)?;
        check_value(draft, "value", draft.get("value"))?;
        if draft
            .prior
            .is_some_and(|prior| draft.get("value").as_str().is_some() && value(prior) == value(draft.planned()))
        {
            draft.keep_prior("value");
        }
        draft.set("foreign_values", Value::list(Type::String, []));
        draft.set("present", true);
        if draft.config.is_wholly_known() {
            let record = draft.planned();
            let place = format!(" in {}", sets::zone_id(record.text("zone_id")));
            let fact = facts::dns_record(
                sets::whole(record.text("name")).trim_end_matches('.'),
                record.text("type"),
                &value(record),
                &place,
            );
            draft.provides(Provision::exclusive(fact));
        }
        Ok(())
    }

    /// A value that someone has changed is still this record's to mend, as long as its set is there.
    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let (found, claims) = (sets::find(api, objects).await?, claims(api));
        let pruners = claims_of(api, |record| record.flag("prune"));
        let show = |(record, set): &(Value, Option<Set>)| {
            let Some(Set::Values { ttl, values }) = set else { return None };
            let (own, claimed) = (value(record), claims.get(&place(record)));
            let values: Vec<_> = values.iter().map(|one| sets::canonical(record.text("type"), one)).collect();
            // One of the records that prune reports what nobody owns.
            let reports = pruners.get(&place(record)).and_then(BTreeSet::first) == Some(&own);
            let foreign = values.iter().filter(|one| reports && !claimed.is_some_and(|claimed| claimed.contains(*one)));
            let foreign = Value::strings(foreign.map(String::as_str));
            Some(record.with_all([
                ("ttl", (*ttl).into()),
                ("present", values.contains(&own).into()),
                ("foreign_values", foreign),
            ]))
        };
        Ok(found.iter().map(show).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<Vec<String>> {
        let found = self.observe(api, &[planned]).await?.into_iter().flatten();
        Ok(found.filter(|record| record.flag("present")).map(|_| key.into()).collect())
    }

    async fn write(&self, api: Api<'_>, prior: Option<&Value>, planned: &Value) -> Option<Result<Value>> {
        let write = async {
            let record = planned.with("fqdn", sets::fqdn(api, planned).await?);
            self.change(api, prior, Some(&record)).await?;
            Ok(if prior.is_some() { record } else { record.with("id", api.ctx.key()) })
        };
        Some(write.await)
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        self.change(api, Some(prior), None).await
    }

    async fn sketch(&self, _: Api<'_>, id: &str) -> Result<Value> {
        let parts: [&str; 4] =
            id.splitn(4, '/').collect::<Vec<_>>().try_into().ok().context("write the ID as ZONE/NAME/TYPE/VALUE")?;
        Ok(Value::object(["zone_id", "name", "type", "value"].into_iter().zip(parts.map(Value::from))).with("id", id))
    }
}
