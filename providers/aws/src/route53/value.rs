//! `aws_route53_value`: one value of a record set, so that each node can own its part of a shared one.

use std::collections::HashMap;

use kprov_kit::dns::data::SetKey;

use super::name::{LONGEST_TTL, Name, Named, check_value, claim, fqdn, in_sets, plan_name};
use super::sets::{self, Set};
use super::writer::write;
use crate::prelude::*;

/// One value of a record set. Import it as `ZONE/NAME/TYPE/VALUE`.
#[derive(Schema, Clone)]
#[schema(resource = "aws_route53_value")]
pub struct SetValue {
    #[schema(flatten)]
    pub name: Name,
    /// Its type.
    #[schema(rename = "type", one_of = &["A", "AAAA", "PTR", "SRV"], force_new)]
    pub kind: String,
    /// An address, a name, or `PRIORITY WEIGHT PORT TARGET` for SRV.
    pub value: String,
    /// How many seconds it may be cached. A set has one TTL.
    #[schema(default = 300, range = 0..=LONGEST_TTL)]
    pub ttl: i64,
    /// Whether to remove values of the set that no record in state owns. The plan lists them.
    #[schema(default = false)]
    pub prune: bool,
    /// With `prune`, the values that apply will remove.
    pub foreign_values: Computed<Vec<String>>,
    /// Whether the set holds the value.
    pub present: Computed<bool>,
    /// Its whole name, without a final dot.
    #[schema(derived_from(Name::NAME))]
    pub fqdn: Computed<String>,
    /// Its ID, as `import` takes it.
    pub id: Computed<String>,
}

impl Named for SetValue {
    const TYPE: Field<Self, String> = Self::KIND;
    const WHOLE_NAME: Field<Self, String> = Self::FQDN;
    const IS_WHOLE_SET: bool = false;
}

/// A record's value in its canonical form, if it is known.
pub fn value(record: Partial<SetValue>) -> Option<String> {
    Some(sets::canonical(record.text(SetValue::KIND)?, record.text(SetValue::VALUE)?))
}

/// The values that records in state own, by zone and set.
pub fn owned(api: Api, counts: impl Fn(Partial<SetValue>) -> bool) -> HashMap<(String, SetKey), BTreeSet<String>> {
    let mut owned: HashMap<_, BTreeSet<_>> = HashMap::new();
    for record in api.ctx.objects::<SetValue>().iter().map(Stored::view).filter(|record| counts(*record)) {
        let set = record.text(SetValue::FQDN).zip(record.text(SetValue::KIND));
        if let Some((zone, (fqdn, kind))) = record.text(Name::ZONE_ID).zip(set) {
            owned.entry((sets::zone_id(zone).into(), sets::key(fqdn, kind))).or_default().extend(value(record));
        }
    }
    owned
}

impl SetValue {
    fn canonical(&self) -> String {
        sets::canonical(&self.kind, &self.value)
    }

    /// Takes the value of `old` out of this one's set, and with `adds` puts its own in.
    async fn change(&self, api: Api<'_>, old: Option<&SetValue>, adds: bool) -> Result<()> {
        let (zone, key) = (self.name.zone(), sets::key(self.fqdn.get()?, &self.kind));
        let (place, written) = ((zone.to_owned(), key.clone()), api.aws.queues.of(zone).written.clone());
        let (pruning, prior) = (api.aws.pruning.clone(), old.filter(|_| adds).map(Shape::to_value));
        let is_namesake = |other: Partial<Self>| other.text(Self::FQDN).is_some_and(|it| sets::whole(it) == key.name);
        let claimed = owned(api, is_namesake).remove(&place).unwrap_or_default();
        let (old, new, ttl, prune) = (old.map(Self::canonical), adds.then(|| self.canonical()), self.ttl, self.prune);
        let rewrite = move |set: Option<&Set>, in_doubt: bool| {
            let mut written = written.lock();
            let written = written.entry(place.1.clone()).or_default();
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
        write(api, zone, key, Box::new(rewrite)).await
    }
}

#[async_trait]
impl Kind for SetValue {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        plan_name(draft)?;
        check_value(draft, Self::VALUE, draft.value(Self::VALUE))?;
        if draft.prior().and_then(value).is_some_and(|old| Some(old) == value(draft.planned())) {
            draft.keep_prior(Self::VALUE);
        }
        draft.set(Self::FOREIGN_VALUES, Vec::new());
        draft.set(Self::PRESENT, true);
        if draft.config.is_wholly_known() {
            let record = draft.planned().decode()?;
            let (name, place) = (sets::whole(&record.name.name), format!(" in {}", record.name.zone()));
            let fact = facts::dns_record(name.trim_end_matches('.'), &record.kind, &record.canonical(), &place);
            draft.provides(Provision::exclusive(fact));
        }
        Ok(())
    }

    fn claims(planned: Partial<Self>) -> Vec<Claim> {
        claim(planned, planned.value(Self::VALUE))
    }

    /// A value that someone has changed is still this record's to mend, as long as its set is there.
    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let (claims, pruners) = (owned(api, |_| true), owned(api, |record| record.is(Self::PRUNE)));
        let show = |record: SetValue, fqdn: String, set: &Set| {
            let place = (record.name.zone().to_owned(), sets::key(&fqdn, &record.kind));
            let Set::Values { ttl, values } = set else { return None };
            let (own, claimed) = (record.canonical(), claims.get(&place));
            let mut values: Vec<_> = values.iter().map(|one| sets::canonical(&record.kind, one)).collect();
            let present = values.contains(&own).into();
            // One of the records that prune reports what nobody owns.
            let reports = pruners.get(&place).and_then(BTreeSet::first) == Some(&own);
            values.retain(|one| reports && !claimed.is_some_and(|claimed| claimed.contains(one)));
            Some(SetValue { ttl: *ttl, present, foreign_values: values.into(), fqdn: fqdn.into(), ..record })
        };
        in_sets(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        let found = self.observed(api).await?.filter(|record| record.present == Computed::Known(true));
        Ok(Vec::from_iter(found.map(|_| api.ctx.key().into())))
    }

    async fn put(&self, api: Api<'_>, prior: Option<&Self>) -> Result<Option<Self>> {
        let record = SetValue { fqdn: fqdn::<Self>(api, &self.name, None).await?.into(), ..self.clone() };
        record.change(api, prior, true).await?;
        Ok(Some(if prior.is_some() { record } else { SetValue { id: api.ctx.key().into(), ..record } }))
    }

    async fn delete(&self, api: Api<'_>, _: &str) -> Result<()> {
        self.change(api, Some(self), false).await
    }

    async fn sketch(_: Api<'_>, id: &str) -> Result<Value> {
        let parts: Vec<_> = id.splitn(4, '/').map(Value::from).collect();
        ensure!(parts.len() == 4, "write the ID as ZONE/NAME/TYPE/VALUE");
        let names = [Name::ZONE_ID.name, Name::NAME.name, Self::KIND.name, Self::VALUE.name];
        Ok(Value::object(names.into_iter().zip(parts)).with(Self::ID.name, id))
    }
}
