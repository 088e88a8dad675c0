//! `gate_dns`: a name resolves, as seen by the machine that will use it.

use kprov_contract::prelude::*;
use kprov_kit::dns::data::{self, SetKey};

use super::gate::{Condition, Gate, Viewpoint};
use super::resolver::Resolver;
use super::tcp::{check_address, split};

// It is a precondition, not a sign of a node's health, so it has no role in rollouts.
/// Waits until a name resolves.
#[derive(Schema, Clone)]
#[schema(resource = "gate_dns")]
pub struct GateDns {
    /// The name to look up.
    #[schema(force_new)]
    pub name: String,
    /// The record type.
    #[schema(rename = "type", one_of = data::TYPES, default = "A", force_new)]
    pub kind: String,
    /// The exact set to expect. By default, any record will do.
    pub values: Option<BTreeSet<String>>,
    /// Also wait until each target of an SRV or CNAME record has an address.
    #[schema(default = false)]
    pub resolve_targets: bool,
    /// `HOST:PORT` of a DNS server to ask in place of the resolver.
    pub server: Option<String>,
    /// Check only at creation. Refreshes and later changes to `values` then do nothing.
    #[schema(default = false)]
    pub once: bool,
    #[schema(flatten)]
    pub gate: Gate,
}

impl Condition for GateDns {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        if let Some(name) = draft.text(Self::NAME) {
            let name = data::name(name).map_err(|error| draft.invalid(Self::NAME, format!("{name:?}: {error}")))?;
            if draft.prior().and_then(|prior| data::name(prior.text(Self::NAME)?).ok()).is_some_and(|old| old == name) {
                draft.keep_prior(Self::NAME);
            }
            draft.needs(Need::all(facts::dns_name(&name)).optional());
        }
        check_address(draft, Self::SERVER)?;
        if let Some(kind) = draft.text(Self::KIND) {
            let values = canonical(kind, draft.planned().texts(Self::VALUES));
            values.map_err(|error| draft.invalid(Self::VALUES, format!("{error:#}")))?;
            if draft.is(Self::RESOLVE_TARGETS) && !["SRV", "CNAME"].contains(&kind) {
                return Err(draft.invalid(Self::RESOLVE_TARGETS, "only SRV and CNAME records have targets"));
            }
        }
        if draft.is(Self::ONCE) {
            draft.keep_prior(Self::VALUES);
            draft.keep_prior(Self::RESOLVE_TARGETS);
        }
        Ok(())
    }

    fn gate(&self) -> (&Gate, &[String]) {
        (&self.gate, &[])
    }

    fn is_once(&self) -> bool {
        self.once
    }

    fn describe(&self) -> String {
        format!("the {} records of {}", self.kind, self.name)
    }

    async fn look(&self, from: &Viewpoint) -> Result<Poll<()>> {
        let resolver = Resolver { from, server: self.server.as_deref().map(split).transpose()? };
        let Some(problem) = problem(self, &resolver).await? else { return Ok(Poll::Ready(())) };
        if from.applying {
            resolver.flush().await;
        }
        Ok(Poll::Pending(problem))
    }
}

fn canonical<'a>(kind: &str, values: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    values.map(|text| data::value(kind, text).with_context(|| format!("{text:?}"))).collect()
}

async fn problem(gate: &GateDns, resolver: &Resolver<'_>) -> Result<Option<String>> {
    let key = SetKey { name: data::name(&gate.name)?, kind: gate.kind.clone() };
    let found = resolver.lookup(&key).await?;
    let expected = gate.values.as_ref().map(|all| canonical(&gate.kind, all.iter().map(|it| &**it))).transpose()?;
    if found.is_empty() && expected.as_ref().is_none_or(|expected| !expected.is_empty()) {
        return Ok(Some(format!("{} has no {} record", gate.name, key.kind)));
    }
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        let list = |verb, values: Vec<_>| (!values.is_empty()).then(|| format!("{verb} {values:?}"));
        let lacks = list("lacks", expected.difference(&found).collect());
        let extra = list("has the unexpected", found.difference(&expected).collect());
        return Ok(Some(format!("the answer {}", lacks.into_iter().chain(extra).collect::<Vec<_>>().join(" and "))));
    }
    for target in found.iter().filter(|_| gate.resolve_targets).filter_map(|value| value.rsplit(' ').next()) {
        let key = |kind: &str| SetKey { name: target.to_owned(), kind: kind.to_owned() };
        if resolver.lookup(&key("A")).await?.is_empty() && resolver.lookup(&key("AAAA")).await?.is_empty() {
            return Ok(Some(format!("the target {target} has no address")));
        }
    }
    Ok(None)
}
