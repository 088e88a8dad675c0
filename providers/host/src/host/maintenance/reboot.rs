//! `host_reboot`

use std::sync::atomic::{AtomicBool, Ordering};

use kprov_contract::prelude::*;
use kprov_contract::request::{Chore, Work};
use kprov_ssh::{Host, quote};

use super::condition::Condition;
use super::hooks::{self, Hooks};
use super::system::{TURN, calling, glance, unless_passing};
use super::update::{begin_turn, halted, updates_of};
use crate::host::arguments::{OnHost, host_name};
use crate::host::provider::HostProvider;
use crate::host::script::{Probed, field, persevere, read_probed};

/// How long the user's steps wait for the rest of the system to start. Some unit may never finish.
const STARTUP_PATIENCE: Duration = Duration::from_secs(120);
const DOUBT: &str = ", only if its updates ask for that";

/// The second half of a host's turn in `kprov reboot` or `kprov patch`: the reboot, if one is asked for or needed, and
/// then your own steps. In any other plan it only runs those steps, if a turn was cut short before them.
#[derive(Schema, Clone)]
#[schema(resource = "host_reboot")]
pub struct HostReboot {
    #[schema(flatten)]
    pub on: OnHost,
    #[schema(flatten)]
    pub hooks: Hooks,
    /// How long the host has to come back.
    #[schema(default = "10m")]
    pub timeout: Duration,
    /// When its latest turn ended.
    pub last_turn: Computed<String>,
}

impl Resource<HostReboot> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostReboot>) -> Result<(), Diagnostic> {
        let (host, steps, request) = (host_name(&draft.part())?, hooks::announce(draft)?, draft.request);
        let asked = request.maintenance().and_then(|it| Some((it.chore, it.work.get(&host)?)));
        let acts = asked.is_some() || !draft.triggers.is_empty();
        draft.needs(Need::all(updates_of(&host)).optional());
        // The host's gates watch this, so no node is uncordoned before its turn is over.
        draft.provides(Provision::shared(facts::boot(&host)).triggering(acts));
        let Some((chore, work)) = asked else {
            if draft.prior().is_none() {
                draft.set_value(HostReboot::LAST_TURN, Value::null());
            } else if acts {
                let steps = steps.map(|steps| format!(", and {steps}")).unwrap_or_default();
                draft.note(format!("ends the turn of {host} that was cut short, with no reboot{steps}"));
            }
            return Ok(());
        };
        draft.set_unknown(HostReboot::LAST_TURN);
        let doubt = if is_certain(chore, work) { "" } else { DOUBT };
        draft.disrupts(Disruption::new(Harm::MachineDown, format!("reboots {host}{doubt}")));
        if let Some(steps) = steps {
            draft.disrupts(Disruption::new(Harm::MachineDown, format!("{steps} for {host}, as its turn ends")));
        }
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: HostReboot) -> Result<Observed<HostReboot>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, ctx: &Context, mut planned: HostReboot) -> Result<HostReboot> {
        let host = self.host(ctx, &planned.on)?;
        let asked = ctx.request().maintenance().and_then(|it| Some((it.chore, it.work.get(host.name())?)));
        if asked.is_none() && matches!(read_probed(ctx, host.clone(), planned.clone()).await?, Observed::Present(_)) {
            return Ok(planned);
        }
        let turn = async {
            let now = planned.settled(ctx, &host).await?;
            if let Some((chore, work)) = asked {
                planned.reboot_if_due(ctx, &host, chore, work, &now).await?;
            }
            if ctx.request().maintenance().is_some_and(|it| it.chore == Chore::Patch && !it.abandoned) {
                let confirm = calling("confirm_release");
                host.persist(|| host.check(&confirm)).await?;
            }
            let failed = calling("failed_job");
            let log = host.persist(|| host.check(&failed)).await?;
            if !log.trim().is_empty() {
                let log = kprov_kit::urls::without_credentials(&log).lines().join("; ");
                ctx.progress(format!(
                    "the updates of {} had failed, and `kprov patch` tries again: {log}",
                    host.name()
                ));
            }
            planned.end_turn(self, ctx, &host).await
        };
        turn.await.map_err(|error| halted(ctx, &host, error))?;
        if asked.is_some() {
            planned.last_turn.set(format!("{:.0}", jiff::Timestamp::now()));
        }
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, _: HostReboot, planned: HostReboot) -> Result<HostReboot> {
        self.create(ctx, planned).await
    }
}

fn is_certain(chore: Chore, work: &Work) -> bool {
    chore == Chore::Reboot || !work.reasons.is_empty()
}

impl HostReboot {
    /// Whether the change is a reboot that may turn out not to be needed.
    pub fn is_in_doubt(change: &Change) -> bool {
        change.of::<HostReboot>().is_some() && change.effects.disruptions.iter().any(|it| it.text.ends_with(DOUBT))
    }

    /// Waits for an installation or a shutdown that an earlier run began.
    async fn settled(&self, ctx: &Context, host: &Host) -> Result<Work> {
        let look = || async {
            Ok(match host.persist(|| Condition::of(host, false)).await? {
                Condition::Busy(why) => Poll::Pending(why),
                Condition::Settled(work) => Poll::Ready(work),
            })
        };
        ctx.wait_for(host.name(), self.timeout, look).await
    }

    async fn reboot_if_due(&self, ctx: &Context, host: &Host, chore: Chore, work: &Work, now: &Work) -> Result<()> {
        // It may have been rebooted since the plan, and then only what has happened after that counts.
        let is_due = match chore {
            Chore::Reboot => now.boot_id == work.boot_id,
            Chore::Patch => !now.reasons.is_empty() || (now.boot_id == work.boot_id && is_certain(chore, work)),
        };
        if !is_due {
            let why = if chore == Chore::Patch { "needs no reboot" } else { "has been rebooted since the plan" };
            ctx.progress(format!("{} {why}", host.name()));
            return Ok(());
        }
        begin_turn(host).await?;
        self.reboot(ctx, host, &now.boot_id).await?;
        ctx.progress(format!("{} has rebooted", host.name()));
        Ok(())
    }

    /// Only the boot that is to end takes the order, so giving it again never reboots a host twice.
    async fn reboot(&self, ctx: &Context, host: &Host, boot_id: &str) -> Result<()> {
        let (is_first, is_taken) = (AtomicBool::new(true), AtomicBool::new(false));
        let look = || async {
            let order = if is_taken.load(Ordering::Relaxed) { ":" } else { "command systemctl reboot" };
            let script = format!(
                "if [ \"$(boot_id)\" != {} ]; then echo boot=new; exit; fi
                if [ \"$(system_state)\" != stopping ] && ! said=$({order} 2>&1); then
                    [ \"$(system_state)\" = stopping ] || echo refusal=${{said:-it gave no reason}}
                fi",
                quote(boot_id)
            );
            let (is_first, answer) = (is_first.swap(false, Ordering::Relaxed), glance(host, &script).await);
            let printed = match answer.and_then(kprov_ssh::Output::success) {
                Ok(printed) => printed,
                Err(error) => return unless_passing(Err(error)),
            };
            match (field(&printed, "boot"), field(&printed, "refusal")) {
                ("new", _) => Ok(Poll::Ready(())),
                (_, "") => {
                    is_taken.store(true, Ordering::Relaxed);
                    Ok(Poll::Pending("it has yet to go down".into()))
                }
                (_, why) if is_first => bail!("{} refuses to reboot: {why}", host.name()),
                // An order whose answer was lost may be what stands in the way.
                (_, why) => Ok(Poll::Pending(why.into())),
            }
        };
        ctx.wait_for(&format!("{} to come back from its reboot", host.name()), self.timeout, look).await
    }

    async fn end_turn(&self, provider: &HostProvider, ctx: &Context, host: &Host) -> Result<()> {
        let start = Instant::now();
        let started = || async {
            let state = glance(host, "system_state").await?.success()?;
            let waits = matches!(state.trim(), "initializing" | "starting") && start.elapsed() < STARTUP_PATIENCE;
            Ok(if waits { Poll::Pending("it is starting".into()) } else { Poll::Ready(()) })
        };
        if !self.hooks.steps.is_empty() {
            let patience = self.timeout + STARTUP_PATIENCE;
            ctx.wait_for(host.name(), patience, || async { unless_passing(started().await) }).await?;
            self.hooks.run(provider, ctx, &self.on).await?;
        }
        let script = format!("turn={TURN}; rm -rf -- \"${{turn%/*}}\"");
        persevere(host, &script, Duration::ZERO).await.map(drop)
    }
}

impl Probed for HostReboot {
    fn probe(&self, _: &Context) -> String {
        format!("if exists {TURN}; then echo turn=open; fi")
    }

    fn interpret(self, text: &str) -> Result<Observed<HostReboot>> {
        Ok(match field(text, "turn") {
            "open" => Observed::Failing(self, "its turn in a reboot or a patch was cut short".into()),
            _ => Observed::Present(self),
        })
    }
}
