//! What all gates have and do, whatever their condition.

use kprov_contract::prelude::*;
use kprov_ssh::{Dialer, Host, Pool, SshHost, with_log};

use crate::host::arguments::{Ordering, link_facts};

/// After the gates of etcd, the API server and the node.
pub const CLOSES_A_TURN: u8 = 3;

pub struct Gates(pub Arc<Pool>);

#[derive(Schema, Clone)]
pub struct Gate {
    /// The `id` of the `ssh_host` to look from. By default, this machine.
    #[schema(lives_in)]
    pub host: Option<Ref<SshHost>>,
    /// A systemd unit on `host` whose last log lines a failure shows.
    pub log_unit: Option<String>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

/// Where a condition is looked at from.
pub struct Viewpoint {
    pub host: Option<Host>,
    pub dialer: Dialer,
    /// False in a refresh, which must change nothing.
    pub applying: bool,
}

pub trait Condition: Typed + Includes<Gate> {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic>;

    /// What it has as a gate, and the names of the hosts that it may connect from.
    fn gate(&self) -> (&Gate, &[String]);

    /// Whether only its creation checks it.
    fn is_once(&self) -> bool {
        false
    }

    /// Completes "waiting for".
    fn describe(&self) -> String;

    /// An error means that it was not possible to look.
    fn look(&self, from: &Viewpoint) -> impl Future<Output = Result<Poll<()>>> + Send;
}

pub fn plan_via<C: Condition>(draft: &mut Draft<C>, via: Field<C, Vec<String>>) -> Result<(), Diagnostic> {
    if !draft.value(Gate::HOST).is_null() && !draft.value(via).items().is_empty() {
        return Err(draft.invalid(via, "set `host` or `via`, not both"));
    }
    draft.require(via)?.iter().for_each(|name| draft.needs(Need::any(facts::host(name))));
    Ok(())
}

impl Gates {
    fn viewpoint(&self, ctx: &Context, (gate, via): (&Gate, &[String]), applying: bool) -> Result<Viewpoint> {
        let host = gate.host.as_ref().map(|id| self.0.host(ctx, id)).transpose()?;
        let dialer = host.as_ref().map_or_else(|| self.0.dialer(ctx, via), |host| Ok(host.dialer()))?;
        Ok(Viewpoint { host, dialer, applying })
    }
}

impl<C: Condition> Resource<C> for Gates {
    fn plan(&self, draft: &mut Draft<C>) -> Result<(), Diagnostic> {
        let acts = draft.prior().is_none() || !draft.triggers.is_empty();
        link_facts(&mut draft.part::<Gate>().part(), acts)?;
        if draft.value(Gate::HOST).is_null() && draft.text(Gate::LOG_UNIT).is_some() {
            return Err(draft.invalid(Gate::LOG_UNIT, "`log_unit` needs `host`, to say whose log it is"));
        }
        C::plan(draft)
    }

    async fn read(&self, ctx: &Context, prior: C) -> Result<Observed<C>> {
        if prior.is_once() {
            return Ok(Observed::Present(prior));
        }
        let from = self.viewpoint(ctx, prior.gate(), false)?;
        from.dialer.check_hosts().await?;
        Ok(match prior.look(&from).await? {
            Poll::Ready(()) => Observed::Present(prior),
            Poll::Pending(seen) => Observed::Failing(prior, seen),
        })
    }

    async fn create(&self, ctx: &Context, planned: C) -> Result<C> {
        let (from, (gate, _)) = (self.viewpoint(ctx, planned.gate(), true)?, planned.gate());
        let mut what = planned.describe();
        what.extend(from.host.iter().map(|host| format!(" from {}", host.name())));
        let look = || async { planned.look(&from).await.or_else(|error| Ok(Poll::Pending(format!("{error:#}")))) };
        match (ctx.wait_for(&what, gate.ordering.timeout.limit, look).await, &from.host, &gate.log_unit) {
            (Err(error), Some(host), Some(unit)) => Err(with_log(error, host, unit).await),
            (result, ..) => result.map(|()| planned),
        }
    }

    async fn update(&self, ctx: &Context, _prior: C, planned: C) -> Result<C> {
        if planned.is_once() { Ok(planned) } else { self.create(ctx, planned).await }
    }
}
