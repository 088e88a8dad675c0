//! Gates: steps that end when a condition holds, and that a refresh checks again.

mod dns;
mod http;
mod resolver;
mod tcp;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Observed, Poll, Provider, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::dns::data::SetKey;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Dialer, Host, Pool, with_log};

use crate::host::{link_facts, ordering_attributes};

/// After the gates of etcd, the API server and the node.
const CLOSES_A_TURN: Role = Role::Gate { rank: 3 };

pub struct Gates(pub Arc<Pool>);

impl Provider for Gates {
    fn patience(&self, object: &Value) -> Option<std::time::Duration> {
        duration::of(object, "timeout").ok()
    }

    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(Gate { pool: self.0.clone(), condition: dns::Dns }),
            Arc::new(Gate { pool: self.0.clone(), condition: tcp::Tcp }),
            Arc::new(Gate { pool: self.0.clone(), condition: http::Http }),
        ]
    }
}

/// A record set as `host` sees it, from its own resolver or else from port 53 of `server`.
pub async fn resolve(host: &Host, server: Option<&str>, key: &SetKey) -> Result<BTreeSet<String>> {
    let from = Viewpoint { host: Some(host.clone()), dialer: host.dialer(), applying: false };
    resolver::Resolver::new(&from, server.map(|server| (server, 53))).lookup(key).await
}

/// Where a condition is looked at from.
struct Viewpoint {
    host: Option<Host>,
    dialer: Dialer,
    /// False in a refresh, which must change nothing.
    applying: bool,
}

#[async_trait]
trait Condition: Send + Sync {
    /// Without the attributes that all gates have.
    fn schema(&self) -> Schema;

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic>;

    /// Completes "waiting for".
    fn describe(&self, gate: &Value) -> String;

    /// An error means that it was not possible to look.
    async fn look(&self, gate: &Value, from: &Viewpoint) -> Result<Poll<()>>;
}

fn via_attribute() -> Attr {
    Attr::optional("via", Type::list(Type::String), "Names of hosts. It connects from the first that gets through.")
}

struct Gate<C> {
    pool: Arc<Pool>,
    condition: C,
}

impl<C: Condition> Gate<C> {
    fn viewpoint(&self, ctx: &Context, gate: &Value, applying: bool) -> Result<Viewpoint> {
        let id = gate.attr("host").as_str();
        let via: Vec<_> = gate.texts("via").map(str::to_owned).collect();
        let host = id.map(|id| self.pool.host_untyped(ctx, id)).transpose()?;
        Ok(Viewpoint { host, dialer: self.pool.dialer_untyped(ctx, id, &via)?, applying })
    }
}

#[async_trait]
impl<C: Condition> Resource for Gate<C> {
    fn schema(&self) -> Schema {
        let mut schema = self.condition.schema();
        schema.attributes.extend([
            Attr::optional("host", Type::String, "The `id` of the `ssh_host` to look from. By default, this machine.")
                .lives_in("ssh_host"),
            Attr::optional("log_unit", Type::String, "A unit on `host` whose last log lines a failure shows."),
        ]);
        schema.attributes.extend(ordering_attributes());
        schema
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        link_facts(draft, draft.prior.is_none() || !draft.triggers.is_empty())?;
        let on_host = !draft.get("host").is_null();
        if !on_host && draft.get("log_unit").as_str().is_some() {
            return Err(draft.invalid("log_unit", "`log_unit` needs `host`, to say whose log it is"));
        }
        if on_host && !draft.get("via").items().is_empty() {
            return Err(draft.invalid("via", "set `host` or `via`, not both"));
        }
        for name in draft.facts("via")? {
            draft.needs(Need::any(facts::host(name.phrase())));
        }
        self.condition.plan(draft)
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        if prior.flag("once") {
            return Ok(Observed::Present(prior.clone()));
        }
        let from = self.viewpoint(ctx, prior, false)?;
        from.dialer.check_hosts().await?;
        Ok(match self.condition.look(prior, &from).await? {
            Poll::Ready(()) => Observed::Present(prior.clone()),
            Poll::Pending(seen) => Observed::Failing(prior.clone(), seen),
        })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let from = self.viewpoint(ctx, planned, true)?;
        let mut what = self.condition.describe(planned);
        what.extend(from.host.iter().map(|host| format!(" from {}", host.name())));
        let look = || async {
            Ok(self.condition.look(planned, &from).await.unwrap_or_else(|error| Poll::Pending(format!("{error:#}"))))
        };
        let result = ctx.wait_for(&what, duration::of(planned, "timeout")?, look).await;
        match (result, &from.host, planned.attr("log_unit").as_str()) {
            (Err(error), Some(host), Some(unit)) => Err(with_log(error, host, unit).await),
            (result, ..) => result.map(|()| planned.clone()),
        }
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        if planned.flag("once") { Ok(planned.clone()) } else { self.create(ctx, planned).await }
    }
}
