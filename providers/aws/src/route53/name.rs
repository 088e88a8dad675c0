//! What a whole record set and one value of a set have in common.

use kprov_kit::dns::data;

use super::listing::{domain, list};
use super::sets::{self, Set};
use crate::prelude::*;

pub const LONGEST_TTL: i64 = i32::MAX as i64;

#[derive(Schema, Clone)]
pub struct Name {
    /// Its zone.
    #[schema(force_new)]
    pub zone_id: String,
    /// Its whole name, or a name relative to the zone.
    #[schema(force_new)]
    pub name: String,
}

impl Name {
    pub(super) fn zone(&self) -> &str {
        sets::zone_id(&self.zone_id)
    }
}

/// A resource that is a set, or part of one.
pub trait Named: Typed + Includes<Name> {
    const TYPE: Field<Self, String>;
    const WHOLE_NAME: Field<Self, String>;
    const IS_WHOLE_SET: bool;
}

/// As in Terraform, a final dot doesn't make the name of a whole set absolute: `www.` is `www`. It does for one value.
pub fn name_in<R: Named>(name: &str, domain: &str) -> Result<String> {
    let name = name.replace("\\052", "*");
    let name = name.strip_suffix('.').filter(|_| R::IS_WHOLE_SET).unwrap_or(&name);
    Ok(data::name_in(name, domain)?.trim_end_matches('.').into())
}

/// The whole name of a record: the one that is known, or else the one that its zone gives it.
pub async fn fqdn<R: Named>(api: Api<'_>, name: &Name, known: Option<String>) -> Result<String> {
    match known {
        Some(fqdn) => Ok(fqdn),
        None => name_in::<R>(&name.name, &domain(api, name.zone()).await?),
    }
}

/// What `show` makes of each record, its whole name and its set, from one listing of each zone.
pub async fn in_sets<R: Named>(
    api: Api<'_>,
    records: Objects<'_, R>,
    show: impl Fn(R, String, &Set) -> Option<R>,
) -> Result<Found<R>> {
    let (mut listings, mut found) = (BTreeMap::new(), Vec::new());
    for zone in BTreeSet::from_iter(texts(records, Name::ZONE_ID).into_iter().map(sets::zone_id)) {
        // That of a zone which is gone is empty.
        listings.insert(zone, unless(list(api, zone).await, Fault::is_not_found)?.unwrap_or_default());
    }
    for known in records {
        let look = async {
            let (name, kind) = (known.part::<Name>().decode()?, R::TYPE.read::<String>(known.whole())?);
            let fqdn = fqdn::<R>(api, &name, known.text(R::WHOLE_NAME).given()).await?;
            let Some(set) = listings[name.zone()].get(&sets::key(&fqdn, &kind)) else { return Ok(None) };
            anyhow::Ok(show(known.decode()?, fqdn, set))
        };
        found.push(look.await.transpose());
    }
    Ok(found)
}

pub fn claim<R: Named>(planned: Partial<R>, values: &Value) -> Vec<Claim> {
    let name = planned.text(R::WHOLE_NAME).or(planned.text(Name::NAME)).map(data::fold);
    vec![Claim::Records { name, kind: planned.known(R::TYPE), values: values.clone() }]
}

pub fn plan_name<R: Named>(draft: &mut Draft<R>) -> Result<(), Diagnostic> {
    let Some(name) = draft.known(Name::NAME) else { return Ok(()) };
    if !name.is_empty() {
        data::name(&name.replace("\\052", "*"))
            .map_err(|error| draft.invalid(Name::NAME, format!("cannot use the name {name:?}: {error}")))?;
    }
    let mut known = draft.prior().into_iter().flat_map(|prior| [prior.text(Name::NAME), prior.text(R::WHOLE_NAME)]);
    if known.any(|known| known.map(sets::whole) == Some(sets::whole(&name))) {
        draft.keep_prior(Name::NAME);
    }
    draft.provides(Provision::shared(facts::dns_name(&name)));
    Ok(())
}

pub fn check_value<R: Named, V>(draft: &Draft<R>, at: Field<R, V>, value: &Value) -> Result<(), Diagnostic> {
    let Some((kind, text)) = draft.text(R::TYPE).zip(value.as_str()) else { return Ok(()) };
    let problem = match kind {
        "TXT" if text.split("\"\"").any(|part| part.len() > 255) => "split it with \\\"\\\" every 255 bytes".into(),
        "TXT" => return Ok(()),
        _ => match data::value(kind, text) {
            Err(error) if data::TYPES.contains(&kind) => error.to_string(),
            _ => return Ok(()),
        },
    };
    Err(draft.invalid(at, format!("{value} is not a value of type {kind}: {problem}")))
}
