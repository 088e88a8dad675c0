//! One call to a provider, as it runs on the runtime.

use anyhow::{Result, anyhow, bail, ensure};
use futures::FutureExt;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

use crate::asking::Consultation;
use crate::catalog::Kind;
use crate::client::Client;
use crate::common::*;
use crate::instance::Provisioning;
use crate::tape::Tape;
use crate::{Mode, Plan, contract, secrecy};

/// How long an object that could not be read during the plan gets to answer, at least.
const VERIFY: Duration = Duration::from_secs(10);
/// How long a need that held during the plan gets to hold again, at least.
const RECHECK: Duration = Duration::from_secs(60);

pub(super) enum Work {
    /// `doubt` is an earlier attempt that must be looked up first.
    Create { planned: Value, doubt: Option<Value> },
    /// The two may be the same, if the context has triggers.
    Update { prior: Value, planned: Value },
    /// Follows a creation that has been stored.
    Provision { steps: Vec<Provisioning> },
    /// `farewell` runs first.
    Delete { prior: Value, farewell: Vec<Provisioning> },
    /// Reads a data source.
    Read { config: Value },
    /// `may_mend` allows an update, which changes no attribute, if it is failing.
    Verify { prior: Value, may_mend: bool },
    /// Has a provider plan the object again, without holding other steps up.
    Ask { consultation: Box<Consultation>, tape: Arc<Tape> },
    /// Readies the object's unit for downtime.
    Prepare { prior: Value },
    /// Asks each provider whether the unit's turn may open.
    Guard { unit: Arc<Unit>, clients: Vec<Arc<Client>> },
}

pub(super) struct Call {
    pub work: Work,
    pub kind: Arc<Kind>,
    pub ctx: Context,
    pub world: Arc<World>,
    pub announce: Option<(ObjectKey, Operation)>,
    /// Taken in this order.
    pub slots: Vec<Arc<Semaphore>>,
    /// Needs to check again, each with the types that can provide it.
    pub assumed: Vec<(Fact, Vec<Arc<Kind>>)>,
    /// The providers that may hold it back.
    pub guards: Vec<Arc<Client>>,
    pub lease: Option<Lease>,
}

pub(super) enum Answer {
    Done(Value, Duration),
    /// An earlier attempt had created it after all.
    Found(Value),
    Failed(anyhow::Error),
    /// It ended before the provider was called.
    NotStarted(anyhow::Error),
}

impl Call {
    /// Also gives the private data as the provider left it.
    pub async fn run(self: Box<Self>) -> (Answer, Private) {
        let ready = self.world.stop.run_until_cancelled(self.prepare()).await.unwrap_or(Err(Interrupted.into()));
        let answer = match ready {
            Err(error) => Answer::NotStarted(error),
            Ok(()) => {
                if let Some((object, operation)) = self.announce.clone() {
                    self.world.events.emit(Event::Started { object, operation });
                }
                let panicked = |_| Err(anyhow!("the provider panicked; this is a bug in kprov, please report it"));
                let answer = AssertUnwindSafe(self.work()).catch_unwind().await;
                answer.unwrap_or_else(panicked).unwrap_or_else(Answer::Failed)
            }
        };
        self.ctx.release_slots();
        (answer, self.ctx.private())
    }

    async fn prepare(&self) -> Result<()> {
        self.kind.client.connect(self.ctx.dir()).await?;
        for (fact, kinds) in &self.assumed {
            let providers = self.world.providers_of(fact);
            let own = providers.iter().filter_map(|(key, value)| kind_of(kinds, key)?.client.provider.patience(value));
            let patience = own.fold(RECHECK, Duration::max);
            self.ctx.wait_for(fact.phrase(), patience, || self.still_true(fact, kinds)).await?;
        }
        for client in &self.guards {
            client.provider.guard_step(&self.ctx).await?;
        }
        for slot in &self.slots {
            self.ctx.hold(slot.clone().acquire_owned().await?);
        }
        // The intent may have been stored long ago, and another run may hold the lock by now.
        self.await_lease().await.inspect_err(|_| self.world.stop.cancel())
    }

    async fn await_lease(&self) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        let start = Instant::now();
        while !lease.is_current()? {
            ensure!(start.elapsed() < RECHECK, "the state's lease has run out, and its backend does not renew it");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn still_true(&self, fact: &Fact, kinds: &[Arc<Kind>]) -> Result<Poll<()>> {
        let mut seen = "nothing provides it now".to_owned();
        let providers = self.world.providers_of(fact);
        // One that is dead must not keep the others from being asked.
        let alone = providers.len() == 1;
        for (key, value) in providers {
            let Some(kind) = kind_of(kinds, &key) else { continue };
            let private = self.world.object(&key).map(|object| object.private.clone()).unwrap_or_default();
            let ctx = Context::new(self.world.clone(), key.address.clone()).with_private(private).applying(alone);
            seen = match kind.resource().read(&ctx, &value).await {
                Ok(Observed::Present(_)) => return Ok(Poll::Ready(())),
                Ok(Observed::Failing(_, why)) => format!("{key}: {why}"),
                Ok(Observed::Gone) => format!("{key} is gone"),
                Err(error) => format!("{key}: {error:#}"),
            };
            seen = secrecy::redact(seen, &[&value]);
        }
        Ok(Poll::Pending(seen))
    }

    async fn work(&self) -> Result<Answer> {
        let (ctx, start) = (&self.ctx, Instant::now());
        let value = match &self.work {
            Work::Create { planned, doubt } => {
                if let Some(earlier) = doubt
                    && let Some(found) = self.kind.resource().recover(ctx, earlier).await?
                {
                    return Ok(Answer::Found(found));
                }
                self.kind.resource().create(ctx, planned).await?
            }
            Work::Update { prior, planned } => self.kind.resource().update(ctx, prior, planned).await?,
            Work::Provision { steps } => self.provision(steps).await.map(|()| Value::null())?,
            Work::Delete { prior, farewell } => {
                self.provision(farewell).await?;
                self.kind.resource().delete(ctx, prior).await.map(|()| Value::null())?
            }
            Work::Read { config } => crate::evaluate::read_data(&self.kind, ctx, config).await?,
            Work::Verify { prior, may_mend } => self.verify(prior, *may_mend).await?,
            Work::Ask { consultation, tape } => consultation.answer(tape).await.map(|_| Value::null())?,
            Work::Prepare { prior } => self.kind.resource().prepare(ctx, prior).await.map(|()| Value::null())?,
            Work::Guard { unit, clients } => {
                for client in clients {
                    client.provider.guard(ctx, unit).await?;
                }
                self.world.events.emit(Event::Turn { unit: self.world.secrets.shown(unit) });
                Value::null()
            }
        };
        Ok(Answer::Done(value, start.elapsed()))
    }

    async fn provision(&self, steps: &[Provisioning]) -> Result<()> {
        for Provisioning { provisioner, config, connection, may_fail, span } in steps {
            let (config, connection) = (config.resolve()?, connection.resolve()?);
            let ctx = self.ctx.clone().hiding(vec![config.clone(), connection.clone()]);
            match provisioner.run(&ctx, &config, &connection).await {
                Ok(()) => {}
                Err(error) if contract::is_interruption(&error) => return Err(error),
                Err(error) if *may_fail => ctx.progress(format!("continuing after a provisioner failed: {error:#}")),
                Err(error) => {
                    let error = contract::explain(&error, &[&config, &connection]).at(span);
                    return Err(prefixed(&format!("provisioner `{}`: ", provisioner.schema().name), error).into());
                }
            }
        }
        Ok(())
    }

    async fn verify(&self, prior: &Value, may_mend: bool) -> Result<Value> {
        let (ctx, resource) = (&self.ctx, self.kind.resource());
        let look = || async {
            Ok(match resource.read(ctx, prior).await {
                Ok(observed) => Poll::Ready(observed),
                Err(error) => Poll::Pending(format!("{error:#}")),
            })
        };
        let unchanged = |found: &Value| {
            contract::conform(&self.kind.schema, found, prior).is_ok_and(|found| {
                found == *prior
                    || (self.kind.client.source.is_some() && crate::migrate::agrees(&self.kind, prior, &found))
            })
        };
        let patience = self.kind.client.provider.patience(prior).unwrap_or_default().max(VERIFY);
        match ctx.wait_for("it to answer", patience, look).await? {
            Observed::Present(found) if unchanged(&found) => Ok(prior.clone()),
            Observed::Failing(found, _) if may_mend && unchanged(&found) => resource.update(ctx, prior, prior).await,
            _ => bail!("it can be read now, and it needs a change that the plan did not show; run apply again"),
        }
    }
}

fn kind_of<'a>(kinds: &'a [Arc<Kind>], key: &ObjectKey) -> Option<&'a Arc<Kind>> {
    kinds.iter().find(|kind| kind.schema.name == key.address.kind)
}

pub(super) async fn mark_edition(plan: &Plan, edition: u64) -> Result<(), Diagnostic> {
    let script = &plan.inner;
    for client in script.clients.iter().filter(|_| plan.mode == Mode::Normal && !script.world.stop.is_cancelled()) {
        let Some(change) = plan.changes.iter().find(|change| change.provider == client.key) else { continue };
        let ctx = Context::new(script.world.clone(), change.object.address.clone());
        client.provider.mark_edition(&ctx, edition).await.map_err(|error| contract::explain(&error, &[]))?;
    }
    Ok(())
}
