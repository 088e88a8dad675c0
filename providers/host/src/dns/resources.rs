//! The plans and steps of `dns_zone` and `dns_record`.

use kprov_contract::lang::{Severity, Type};
use kprov_contract::prelude::*;
use kprov_kit::digest;
use kprov_kit::dns::data;

use super::backend::Backend;
use super::objects::{Record, SetValue, Zone, place, prunes};
use super::owners::{Owners, Places};
use super::refresh::read_zone;
use super::server::signer;
use super::writer::Dns;

impl Resource<Zone> for Dns {
    fn plan(&self, draft: &mut Draft<Zone>) -> Result<(), Diagnostic> {
        draft.exactly_one(&[Zone::SERVER.name, Zone::FILE.name])?;
        let written = draft.value(Zone::NAME);
        let refuse = |error| draft.invalid(Zone::NAME, format!("{written} is not a zone's name: {error}"));
        let name = written.as_str().map(data::name).transpose().map_err(refuse)?;
        if draft.prior().is_some_and(|prior| name != prior.text(Zone::NAME).and_then(|name| data::name(name).ok())) {
            draft.replace(Zone::NAME);
        }

        let tsig = draft.known(Zone::TSIG);
        if draft.text(Zone::FILE).is_some() && (tsig.is_some() || !draft.items(Zone::VIA).is_empty()) {
            return Err(draft.invalid(Zone::FILE, "`tsig` and `via` are for a `server`, not a `file`"));
        }
        let checked = tsig.as_ref().map(signer).transpose();
        checked.map_err(|error| draft.invalid(Zone::TSIG, format!("{error:#}")))?;
        let hosts: Vec<_> = draft.planned().texts(Zone::VIA).map(facts::host).collect();
        hosts.into_iter().for_each(|host| draft.needs(Need::any(host).optional()));
        Ok(())
    }

    async fn create(&self, ctx: &Context, zone: Zone) -> Result<Zone> {
        Ok(Zone { id: format!("zone-{}", ctx.key()).into(), ..zone })
    }
}

impl Resource<Record> for Dns {
    fn plan(&self, draft: &mut Draft<Record>) -> Result<(), Diagnostic> {
        let (zone, kind) = (draft.related(Record::ZONE), draft.known(Record::KIND));
        let origin = zone.map_or_else(Value::null, |zone| zone.value(Zone::NAME).clone());
        let (name, value) = (draft.value(Record::NAME).clone(), draft.value(Record::VALUE).clone());
        let whole = name.as_str().zip(origin.as_str()).map(|(name, zone)| data::name_in(name, zone)).transpose();
        let whole = whole.map_err(|why| draft.invalid(Record::NAME, format!("cannot use the name {name}: {why}")))?;
        let canonical = kind.as_ref().zip(value.as_str()).map(|(kind, text)| data::value(kind, text));
        // Messages leave out what is unknown.
        let kind = kind.unwrap_or_default();
        let refuse = |error| draft.invalid(Record::VALUE, format!("{value} is not a value of type {kind}: {error}"));
        let canonical = canonical.transpose().map_err(refuse)?;

        let fqdn = whole.as_deref().map(|name| name.trim_end_matches('.'));
        draft.set_value(Record::FQDN, fqdn.map_or(Value::unknown(Type::String), Value::from).marked(origin.marks()));
        if draft.prior.is_some() && draft.changes(Record::FQDN) {
            draft.replace(Record::NAME);
        }
        if let Some((fqdn, zone)) = fqdn.zip(zone) {
            draft.provides(Provision::shared(facts::dns_name(fqdn)));
            if let Some(text) = canonical {
                let text = if value.marks().sensitive { digest::of_bytes(text.as_bytes()) } else { text };
                draft.provides(Provision::exclusive(facts::dns_record(fqdn, &kind, &text, &place(zone))));
            }
        }

        if draft.prior.is_none() || prunes(draft.planned()) {
            draft.set_value(Record::FOREIGN_VALUES, Value::list(Type::String, []));
        } else if draft.prior().is_some_and(|prior| !prior.items(Record::FOREIGN_VALUES).is_empty()) {
            let (name, values) = (fqdn.unwrap_or_default(), draft.value(Record::FOREIGN_VALUES));
            let message = format!("{name} {kind} also has values that no record owns: {values}");
            let mut warning = draft.invalid(Record::NAME, message);
            warning.severity = Severity::Warning;
            draft.warn(warning.help("declare them, or set `prune = true` to remove them"));
        }
        Ok(())
    }

    fn claims(&self, record: Partial<Record>) -> Vec<Claim> {
        let name = record.text(Record::FQDN).or(record.text(Record::NAME)).map(data::fold);
        vec![Claim::Records { name, kind: record.known(Record::KIND), values: record.value(Record::VALUE).clone() }]
    }

    async fn read(&self, ctx: &Context, record: Record) -> Result<Observed<Record>> {
        Ok(read_zone(&self.pool, ctx, &(Owners::in_state(ctx), Places::in_state(ctx)), vec![record]).await?.remove(0))
    }

    async fn create(&self, ctx: &Context, mut record: Record) -> Result<Record> {
        record.id.set(ctx.key());
        self.write(ctx, None, Some(&record)).await.map(|()| record)
    }

    async fn update(&self, ctx: &Context, prior: Record, record: Record) -> Result<Record> {
        self.write(ctx, Some(&prior), Some(&record)).await.map(|()| record)
    }

    async fn delete(&self, ctx: &Context, record: Record) -> Result<()> {
        self.write(ctx, Some(&record), None).await
    }

    async fn recover(&self, ctx: &Context, record: Record) -> Result<Option<Record>> {
        let Ok(zone) = ctx.named(&record.zone) else { return Ok(None) };
        let SetValue { key, value } = record.owns()?;
        let sets = Backend::open(&self.pool, ctx, &Zone::read(&zone)?).await?.lookup([key.clone()].into()).await?;
        Ok(sets[&key].values.contains(&value).then(|| Record { id: ctx.key().into(), ..record }))
    }
}
