//! `aws_route53_record`: a whole record set.

use super::name::{LONGEST_TTL, Name, Named, check_value, claim, fqdn, in_sets, plan_name};
use super::sets::{self, Set};
use super::writer::write;
use crate::prelude::*;

/// A record set. Its ID is `ZONE_NAME_TYPE`.
#[derive(Schema, Clone)]
#[schema(resource = "aws_route53_record")]
pub struct Record {
    #[schema(flatten)]
    pub name: Name,
    /// Its type.
    #[schema(rename = "type", one_of = &["A", "AAAA", "CAA", "CNAME", "MX", "NS", "PTR", "SRV", "TXT"], force_new)]
    pub kind: String,
    /// How many seconds it may be cached.
    #[schema(range = 0..=LONGEST_TTL)]
    pub ttl: Option<i64>,
    /// Its values.
    pub records: Option<BTreeSet<String>>,
    /// What it stands for, in place of `records` and `ttl`.
    pub alias: Block<Alias>,
    /// Whether creating it may replace a set that kprov doesn't own.
    #[schema(default = false)]
    pub allow_overwrite: bool,
    /// Its whole name, without a final dot.
    #[schema(derived_from(Name::NAME))]
    pub fqdn: Computed<String>,
    /// Its ID, as `import` takes it.
    #[schema(derived_from(Name::ZONE_ID, Name::NAME))]
    pub id: Computed<String>,
}

#[derive(Schema, Clone)]
pub struct Alias {
    /// The target's DNS name.
    pub name: String,
    /// The target's zone.
    pub zone_id: String,
    /// Whether to answer only with healthy targets.
    pub evaluate_target_health: bool,
}

impl Named for Record {
    const TYPE: Field<Self, String> = Self::KIND;
    const WHOLE_NAME: Field<Self, String> = Self::FQDN;
    const IS_WHOLE_SET: bool = true;
}

impl Record {
    /// As in Terraform, TXT is written without its outer quotes, and `""` splits a long one.
    fn wanted(&self) -> Option<Set> {
        if let Some(Alias { name, zone_id, evaluate_target_health }) = self.alias.0.clone() {
            return Some(Set::Alias { name, zone: zone_id, evaluate_health: evaluate_target_health });
        }
        let quoted = |value: &String| match &*self.kind {
            "TXT" => format!("\"{}\"", value.replace("\"\"", "\" \"")),
            _ => value.clone(),
        };
        Some(Set::Values { ttl: self.ttl?, values: self.records.iter().flatten().map(quoted).collect() })
    }

    fn means(&self, set: &Set) -> bool {
        self.wanted().is_some_and(|wanted| wanted.means(set, &self.kind))
    }

    fn showing(self, set: Set) -> Record {
        match set {
            _ if self.means(&set) => self,
            Set::Values { ttl, values } => {
                let bare = |value: &String| {
                    let inside = value.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
                    inside.filter(|_| self.kind == "TXT").unwrap_or(value).to_owned()
                };
                Record { ttl: Some(ttl), records: Some(values.iter().map(bare).collect()), alias: Block(None), ..self }
            }
            Set::Alias { name, zone: zone_id, evaluate_health: evaluate_target_health } => {
                let alias = Alias { name: name.trim_end_matches('.').into(), zone_id, evaluate_target_health };
                Record { ttl: None, records: None, alias: Block(Some(alias)), ..self }
            }
        }
    }

    fn named(self, fqdn: String) -> Record {
        Record { id: format!("{}_{fqdn}_{}", self.name.zone(), self.kind).into(), fqdn: fqdn.into(), ..self }
    }
}

#[async_trait]
impl Kind for Record {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        plan_name(draft)?;
        let (alias, records) = (draft.value(Self::ALIAS), draft.value(Self::RECORDS));
        let (is_alias, empty) = (!alias.items().is_empty(), !records.is_unknown() && records.items().is_empty());
        if (is_alias != empty || is_alias != draft.value(Self::TTL).is_null()) && !alias.is_unknown() {
            let error = draft.invalid(Self::RECORDS, "a record has either `records` and `ttl`, or an `alias` block");
            return Err(error.help("give one or the other"));
        }
        if draft.text(Self::KIND) == Some("CNAME") && records.is_wholly_known() && records.items().len() > 1 {
            return Err(draft.invalid(Self::RECORDS, "a CNAME has one value").help("keep one"));
        }
        records.items().iter().try_for_each(|value| check_value(draft, Self::RECORDS, value))?;
        if let Some(prior) = draft.prior().filter(|_| draft.config.is_wholly_known())
            && let Some(old) = prior.decode()?.wanted()
            && draft.planned().decode()?.means(&old)
        {
            draft.keep_prior(Self::RECORDS);
            draft.keep_prior(Self::ALIAS);
        }
        if let (Ok(name), Some(kind)) = (draft.planned().part::<Name>().decode(), draft.known(Self::KIND)) {
            let set = format!("{} {kind} in {}", sets::whole(&name.name), name.zone());
            draft.provides(Provision::exclusive(facts::aws_object("record set", &set)));
        }
        Ok(())
    }

    fn claims(planned: Partial<Self>) -> Vec<Claim> {
        claim(planned, planned.value(Self::RECORDS))
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        in_sets(api, objects, |record, fqdn, set| Some(record.named(fqdn).showing(set.clone()))).await
    }

    /// Only a set with exactly the planned content can be what an interrupted run wrote.
    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        let as_planned = self.observed(api).await?.filter(|record| record.wanted() == self.wanted());
        Ok(Vec::from_iter(as_planned.and_then(|record| record.id.given())))
    }

    async fn put(&self, api: Api<'_>, prior: Option<&Self>) -> Result<Option<Self>> {
        let (fqdn, owned) = (fqdn::<Self>(api, &self.name, None).await?, prior.is_some() || self.allow_overwrite);
        let (key, new) = (sets::key(&fqdn, &self.kind), self.wanted().context("it has neither `ttl` nor `alias`")?);
        let (what, kind) = (format!("the record {} {}", key.name, key.kind), key.kind.clone());
        let rewrite = move |old: Option<&Set>, in_doubt| match old {
            Some(old) if !(owned || (in_doubt && old.means(&new, &kind))) => Err(exists_already(&what)),
            _ => Ok(Some(new.clone())),
        };
        write(api, self.name.zone(), key, Box::new(rewrite)).await?;
        let record = self.clone().named(fqdn);
        Ok(Some(if prior.is_some() { Record { id: self.id.clone(), ..record } } else { record }))
    }

    async fn delete(&self, api: Api<'_>, _: &str) -> Result<()> {
        let fqdn = fqdn::<Self>(api, &self.name, self.fqdn.given()).await?;
        write(api, self.name.zone(), sets::key(&fqdn, &self.kind), Box::new(|_, _| Ok(None))).await
    }

    async fn sketch(_: Api<'_>, id: &str) -> Result<Value> {
        let parts = id.split_once('_').and_then(|(zone, rest)| Some((zone, rest.rsplit_once('_')?)));
        let (zone, (name, kind)) = parts.context("write the ID as ZONE_NAME_TYPE, such as Z123_www.example.com_A")?;
        Ok(Name { zone_id: zone.into(), name: name.into() }.to_value().with(Self::KIND.name, kind))
    }
}
