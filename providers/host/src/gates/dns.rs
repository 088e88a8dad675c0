//! `gate_dns`: a name resolves, as seen by the machine that will use it.

use std::collections::BTreeSet;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Need, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::{self, SetKey};
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};

use super::resolver::Resolver;
use super::{Condition, Viewpoint};

pub struct Dns;

#[async_trait]
impl Condition for Dns {
    /// It is a precondition, not a sign of a node's health, so it has no part in rollouts.
    fn schema(&self) -> Schema {
        let flag = |name, doc| Attr::optional(name, Type::Bool, doc).default(false);
        let attributes = [
            Attr::required("name", Type::String, "The name to look up.").force_new(),
            Attr::optional("type", Type::String, "The record type.").one_of(data::TYPES).default("A").force_new(),
            Attr::optional(
                "values",
                Type::set(Type::String),
                "The exact set to expect. By default, any record will do.",
            ),
            flag("resolve_targets", "Also wait until each target of an SRV or CNAME record has an address."),
            Attr::optional("server", Type::String, "`HOST:PORT` of a DNS server to ask in place of the resolver."),
            flag("once", "Check only at creation. Refreshes and later changes to `values` then do nothing."),
        ];
        Schema::new("gate_dns", "Waits until a name resolves.", attributes)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if let Some(name) = draft.get("name").as_str() {
            let name = data::name(name).map_err(|error| draft.invalid("name", format!("{name:?}: {error}")))?;
            if draft.prior.is_some_and(|prior| data::name(prior.text("name")).is_ok_and(|old| old == name)) {
                draft.keep_prior("name");
            }
            draft.needs(Need::all(facts::dns_name(&name)).optional());
        }
        if let Some(Err(error)) = draft.get("server").as_str().map(super::tcp::split) {
            return Err(draft.invalid("server", error.to_string()));
        }
        if let Some(kind) = draft.get("type").as_str() {
            expected(draft.planned()).map_err(|error| draft.invalid("values", format!("{error:#}")))?;
            if draft.planned().flag("resolve_targets") && !["SRV", "CNAME"].contains(&kind) {
                return Err(draft.invalid("resolve_targets", "only SRV and CNAME records have targets"));
            }
        }
        if draft.planned().flag("once") {
            draft.keep_prior("values");
            draft.keep_prior("resolve_targets");
        }
        Ok(())
    }

    fn describe(&self, gate: &Value) -> String {
        format!("the {} records of {}", gate.text("type"), gate.text("name"))
    }

    async fn look(&self, gate: &Value, from: &Viewpoint) -> Result<Poll<()>> {
        let resolver = Resolver::new(from, gate.attr("server").as_str().map(super::tcp::split).transpose()?);
        let Some(problem) = problem(gate, &resolver).await? else { return Ok(Poll::Ready(())) };
        if from.applying {
            resolver.flush().await;
        }
        Ok(Poll::Pending(problem))
    }
}

fn expected(gate: &Value) -> Result<Option<BTreeSet<String>>> {
    let canonical = |text| data::value(gate.text("type"), text).map_err(|error| error.context(format!("{text:?}")));
    (!gate.attr("values").is_null()).then(|| gate.texts("values").map(canonical).collect()).transpose()
}

async fn problem(gate: &Value, resolver: &Resolver<'_>) -> Result<Option<String>> {
    let key = SetKey { name: data::name(gate.text("name"))?, kind: gate.text("type").to_owned() };
    let found = resolver.lookup(&key).await?;
    let expected = expected(gate)?;
    if found.is_empty() && expected.as_ref().is_none_or(|expected| !expected.is_empty()) {
        return Ok(Some(format!("{} has no {} record", gate.text("name"), key.kind)));
    }
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        let list = |verb, values: Vec<_>| (!values.is_empty()).then(|| format!("{verb} {values:?}"));
        let lacks = list("lacks", expected.difference(&found).collect());
        let extra = list("has the unexpected", found.difference(&expected).collect());
        return Ok(Some(format!("the answer {}", lacks.into_iter().chain(extra).collect::<Vec<_>>().join(" and "))));
    }
    for target in found.iter().filter(|_| gate.flag("resolve_targets")).filter_map(|value| value.rsplit(' ').next()) {
        let key = |kind: &str| SetKey { name: target.to_owned(), kind: kind.to_owned() };
        if resolver.lookup(&key("A")).await?.is_empty() && resolver.lookup(&key("AAAA")).await?.is_empty() {
            return Ok(Some(format!("the target {target} has no address")));
        }
    }
    Ok(None)
}
