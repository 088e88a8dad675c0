//! `dns_record`: one value of a record set.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Provision, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::dns::data::{self, SetKey};
use kprov_kit::dns::pruning::Pruning;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Severity, Type, Value};
use kprov_ssh::Pool;

use super::backend::Backend;
use super::writer::{Write, Writer};
use super::{refresh, zone};

pub const KIND: &str = "dns_record";

pub struct DnsRecord {
    pool: Arc<Pool>,
    writer: Writer,
}

impl DnsRecord {
    pub fn new(pool: Arc<Pool>, pruning: Arc<Pruning>) -> DnsRecord {
        DnsRecord { writer: Writer::new(pool.clone(), pruning), pool }
    }
}

/// A record's set and canonical value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub key: SetKey,
    pub value: String,
}

impl Claim {
    pub fn of(record: &Value) -> Claim {
        let (kind, value) = (record.text("type"), record.text("value"));
        Claim {
            key: SetKey { name: format!("{}.", record.text("fqdn")), kind: kind.into() },
            // A value that was edited by hand need not be one that kprov would write.
            value: data::value(kind, value).unwrap_or_else(|_| value.into()),
        }
    }
}

/// Whether the record removes the values of its set that no record owns.
pub fn prunes(record: &Value) -> bool {
    record.flag("prune") || record.flag("exclusive")
}

#[async_trait]
impl Resource for DnsRecord {
    fn schema(&self) -> Schema {
        let switch = |name, doc| Attr::optional(name, Type::Bool, doc).default(false);
        Schema::new(
            KIND,
            "One value of a record set. Records with the same name and type make up one set.",
            [
                Attr::required("zone", Type::String, "The `id` of a `dns_zone`.").lives_in("dns_zone"),
                Attr::required("name", Type::String, "Its whole name, a name relative to the zone, or `@`."),
                Attr::required("type", Type::String, "Its type.").one_of(data::TYPES).force_new(),
                Attr::required(
                    "value",
                    Type::String,
                    "An address, a whole name, `PRIORITY WEIGHT PORT TARGET` for SRV, or TXT's text without quotes.",
                ),
                Attr::optional("ttl", Type::Number, "How many seconds it may be cached. A set has one TTL.")
                    .default(300),
                switch(
                    "prune",
                    "Whether to remove values of the set that no record in state owns. The plan lists them.",
                ),
                switch("exclusive", "Like `prune`, and the plan fails if another record is in the set."),
                Attr::computed("fqdn", Type::String, "Its whole name, in lower case and without a final dot."),
                Attr::computed(
                    "foreign_values",
                    Type::list(Type::String),
                    "Values of the set that no record in state owns. One record of the set lists them.",
                ),
                Attr::computed("id", Type::String, "Names this record in state."),
            ],
        )
        .deriving(&["fqdn"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        whole_number(draft, "ttl", 0..=i32::MAX.into())?;
        let zone = draft.related.named("zone").cloned().unwrap_or_else(Value::null);
        let name =
            draft.get("name").as_str().zip(zone.attr("name").as_str()).map(|(name, zone)| data::name_in(name, zone));
        let name = name
            .transpose()
            .map_err(|error| draft.invalid("name", format!("cannot use the name {}: {error}", draft.get("name"))))?;
        let kind = draft.planned().text("type").to_owned();
        let value = draft.get("value").as_str().filter(|_| !kind.is_empty()).map(|text| data::value(&kind, text));
        let value = value.transpose().map_err(|error| {
            draft.invalid("value", format!("{} is not a value of type {kind}: {error}", draft.get("value")))
        })?;

        let fqdn = name.as_deref().map(|name| name.trim_end_matches('.'));
        draft.set("fqdn", fqdn.map_or(Value::unknown(Type::String), Value::from).marked(zone.attr("name").marks()));
        if draft.prior.is_some() && draft.changes("fqdn") {
            draft.replace("name");
        }
        if let Some(fqdn) = fqdn {
            draft.provides(Provision::shared(facts::dns_name(fqdn)));
            if let Some(mut value) = value {
                if draft.get("value").marks().sensitive {
                    value = hex::encode(openssl::sha::sha256(value.as_bytes()));
                }
                draft.provides(Provision::exclusive(facts::dns_record(fqdn, &kind, &value, &zone::place(&zone))));
            }
        }

        let foreign = draft.prior.map_or(&[][..], |prior| prior.attr("foreign_values").items());
        if draft.prior.is_none() || prunes(draft.planned()) {
            draft.set("foreign_values", Value::list(Type::String, []));
        } else if !foreign.is_empty() {
            let (name, values) = (draft.planned().text("fqdn"), draft.get("foreign_values"));
            let mut warning =
                draft.invalid("name", format!("{name} {kind} also has values that no record owns: {values}"));
            warning.severity = Severity::Warning;
            draft.warn(warning.help("declare them, or set `prune = true` to remove them"));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        refresh::read(&self.pool, &[(ctx, prior)]).await.remove(0)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let record = planned.with("id", ctx.key());
        self.writer.write(ctx, Write { before: None, after: Some(record.clone()) }).await?;
        Ok(record)
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        self.writer.write(ctx, Write { before: Some(prior.clone()), after: Some(planned.clone()) }).await?;
        Ok(planned.clone())
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.writer.write(ctx, Write { before: Some(prior.clone()), after: None }).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        let Ok(zone) = ctx.object_untyped(planned.text("zone")) else { return Ok(None) };
        let Claim { key, value } = Claim::of(planned);
        let sets = Backend::open(&self.pool, ctx, &zone).await?.lookup([key.clone()].into()).await?;
        Ok(sets[&key].values.contains(&value).then(|| planned.with("id", ctx.key())))
    }
}
