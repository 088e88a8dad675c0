//! `aws_route53_record`: a whole record set.

use anyhow::{Context, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Provision, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::dns::data;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};

use super::sets::{self, Set};
use crate::api::Api;
use crate::managed::{Kind, exists_already, fixed, output, set_of, switch, untagged};

pub struct Record;

/// As in Terraform, TXT is written without its outer quotes, and `""` splits a long one.
fn wanted(record: &Value) -> Set {
    if let Some(alias) = record.attr("alias").items().first() {
        let evaluate_health = alias.flag("evaluate_target_health");
        return Set::Alias { name: alias.text("name").into(), zone: alias.text("zone_id").into(), evaluate_health };
    }
    let quoted = |value: &str| {
        if record.text("type") == "TXT" { format!("\"{}\"", value.replace("\"\"", "\" \"")) } else { value.into() }
    };
    Set::Values { ttl: record.int("ttl"), values: record.texts("records").map(quoted).collect() }
}

fn show(record: &Value, set: &Set) -> Value {
    let kind = record.text("type");
    let record = record.with("id", id(record));
    match set {
        _ if set.means(&wanted(&record), kind) => record,
        Set::Values { ttl, values } => {
            let bare = values.iter().map(|value| {
                value
                    .strip_prefix('"')
                    .and_then(|text| text.strip_suffix('"'))
                    .filter(|_| kind == "TXT")
                    .unwrap_or(value)
            });
            record.with_all([("ttl", (*ttl).into()), ("records", set_of(bare)), ("alias", Value::null())])
        }
        Set::Alias { name, zone, evaluate_health } => {
            let alias = [
                ("name", name.trim_end_matches('.').into()),
                ("zone_id", zone.as_str().into()),
                ("evaluate_target_health", (*evaluate_health).into()),
            ];
            record.with_all([
                ("ttl", Value::null()),
                ("records", Value::null()),
                ("alias", Value::tuple([Value::object(alias)])),
            ])
        }
    }
}

fn id(record: &Value) -> String {
    format!("{}_{}_{}", sets::zone_id(record.text("zone_id")), record.text("fqdn"), record.text("type"))
}

/// Plans what a whole set and one value of a set have in common.
pub fn plan_name(draft: &mut Draft) -> Result<(), Diagnostic> {
    whole_number(draft, "ttl", 0..=i32::MAX.into())?;
    let Some(name) = draft.get("name").as_str().map(str::to_owned) else { return Ok(()) };
    if !name.is_empty() {
        data::name(&name.replace("\\052", "*"))
            .map_err(|error| draft.invalid("name", format!("cannot use the name {name:?}: {error}")))?;
    }
    if draft
        .prior
        .is_some_and(|prior| ["name", "fqdn"].iter().any(|known| sets::whole(prior.text(known)) == sets::whole(&name)))
    {
        draft.keep_prior("name");
    }
    draft.provides(Provision::shared(facts::dns_name(&name)));
    Ok(())
}

pub fn check_value(draft: &Draft, attribute: &str, value: &Value) -> Result<(), Diagnostic> {
    let kind = draft.planned().text("type");
    let problem = match value.as_str() {
        Some(text) if kind == "TXT" => {
            text.split("\"\"").any(|part| part.len() > 255).then(|| "split it with \\\"\\\" every 255 bytes".to_owned())
        }
        Some(text) if data::TYPES.contains(&kind) => data::value(kind, text).err().map(|error| error.to_string()),
        _ => None,
    };
    problem.map_or(Ok(()), |problem| {
        Err(draft.invalid(attribute, format!("{value} is not a value of type {kind}: {problem}")))
    })
}

#[async_trait]
impl Kind for Record {
    fn schema(&self) -> Schema {
        let alias = [
            Attr::required("name", Type::String, "The target's DNS name."),
            Attr::required("zone_id", Type::String, "The target's zone."),
            Attr::required("evaluate_target_health", Type::Bool, "Whether to answer only with healthy targets."),
        ];
        let attributes = [
            fixed("zone_id", "Its zone."),
            fixed("name", "Its whole name, or a name relative to the zone."),
            fixed("type", "Its type.").one_of(sets::TYPES),
            Attr::optional("ttl", Type::Number, "How many seconds it may be cached."),
            Attr::optional("records", Type::set(Type::String), "Its values."),
            Attr::blocks("alias", 0, 1, "What it stands for, in place of `records` and `ttl`.", alias),
            switch("allow_overwrite", false, "Whether creating it may replace a set that kprov doesn't own."),
            output("fqdn", "Its whole name, without a final dot."),
        ];
        untagged("aws_route53_record", "A record set. Its ID is `ZONE_NAME_TYPE`.", attributes)
            .deriving(&["fqdn"], &["name"])
            .deriving(&["id"], &["zone_id", "name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        plan_name(draft)?;
        let (is_alias, records) = (!draft.get("alias").items().is_empty(), draft.get("records"));
        let empty = !records.is_unknown() && records.items().is_empty();
        if (is_alias != empty || is_alias != draft.get("ttl").is_null()) && !draft.get("alias").is_unknown() {
            return Err(draft
                .invalid("records", "a record has either `records` and `ttl`, or an `alias` block")
                .help("give one or the other"));
        }
        if draft.planned().text("type") == "CNAME" && records.is_wholly_known() && records.items().len() > 1 {
            return Err(draft.invalid("records", "a CNAME has one value").help("keep one"));
        }
        records.items().iter().try_for_each(|value| check_value(draft, "records", value))?;
        let (planned, kind) = (draft.planned().clone(), draft.planned().text("type").to_owned());
        if draft.config.is_wholly_known()
            && draft.prior.is_some_and(|prior| wanted(prior).means(&wanted(&planned), &kind))
        {
            ["records", "alias"].into_iter().for_each(|name| draft.keep_prior(name));
        }
        if let (Some(zone), Some(name)) = (planned.attr("zone_id").as_str(), planned.attr("name").as_str()) {
            let set = format!("{} {kind} in {}", sets::whole(name), sets::zone_id(zone));
            draft.provides(Provision::exclusive(facts::aws_object("record set", &set)));
        }
        Ok(())
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        Ok(sets::find(api, objects).await?.into_iter().map(|(record, set)| Some(show(&record, &set?))).collect())
    }

    /// Only a set with exactly the planned content can be what an interrupted run wrote.
    async fn created(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<Vec<String>> {
        let found = self.observe(api, &[planned]).await?.into_iter().flatten();
        Ok(found.filter(|record| wanted(record) == wanted(planned)).map(|record| id(&record)).collect())
    }

    async fn write(&self, api: Api<'_>, prior: Option<&Value>, planned: &Value) -> Option<Result<Value>> {
        let write = async {
            let record = planned.with("fqdn", sets::fqdn(api, planned).await?);
            let (key, new, owned) =
                (sets::key(&record), wanted(&record), prior.is_some() || record.flag("allow_overwrite"));
            let (what, kind) = (format!("the record {} {}", key.name, key.kind), key.kind.clone());
            let rewrite = move |old: Option<&Set>, in_doubt| match old {
                Some(old) if !(owned || (in_doubt && old.means(&new, &kind))) => Err(exists_already(&what)),
                _ => Ok(Some(new.clone())),
            };
            api.writers.write(api, sets::zone_id(record.text("zone_id")), key, Box::new(rewrite)).await?;
            Ok(if prior.is_some() { record } else { record.with("id", id(&record)) })
        };
        Some(write.await)
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        api.writers.write(api, sets::zone_id(prior.text("zone_id")), sets::key(prior), Box::new(|_, _| Ok(None))).await
    }

    async fn sketch(&self, _: Api<'_>, id: &str) -> Result<Value> {
        let parts = id.split_once('_').and_then(|(zone, rest)| Some((zone, rest.rsplit_once('_')?)));
        let (zone, (name, kind)) = parts.context("write the ID as ZONE_NAME_TYPE, such as Z123_www.example.com_A")?;
        Ok(Value::object([("zone_id", zone.into()), ("name", name.into()), ("type", kind.into())]))
    }
}
