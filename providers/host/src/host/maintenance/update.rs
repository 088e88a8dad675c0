//! `host_update`

use kprov_contract::prelude::*;
use kprov_contract::request::Package;
use kprov_kit::urls::without_credentials;
use kprov_ssh::{Host, quote};

use super::condition::{describe, spell};
use super::hooks::{self, Hooks};
use super::system::{TURN, calling, glance, unless_passing};
use crate::host::arguments::{OnHost, host_name};
use crate::host::provider::HostProvider;
use crate::host::script::{field, fields, persevere};

/// The first half of a host's turn in `kprov reboot` or `kprov patch`: your own steps, and then the updates that the
/// plan showed. In any other plan it does nothing.
#[derive(Schema, Clone)]
#[schema(resource = "host_update")]
pub struct HostUpdate {
    #[schema(flatten)]
    pub on: OnHost,
    #[schema(flatten)]
    pub hooks: Hooks,
    /// How long to wait for the package manager's lock.
    #[schema(default = "10m")]
    pub timeout: Duration,
    /// How long the installation may take.
    #[schema(default = "1h")]
    pub install_timeout: Duration,
    /// What its latest turn installed.
    pub packages: Computed<Vec<String>>,
    /// When that turn began.
    pub last_turn: Computed<String>,
}

impl Resource<HostUpdate> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostUpdate>) -> Result<(), Diagnostic> {
        let (host, steps, request) = (host_name(&draft.part())?, hooks::announce(draft)?, draft.request);
        draft.provides(Provision::exclusive(updates_of(&host)));
        let Some(work) = request.maintenance().and_then(|it| it.work.get(&host)) else {
            if draft.prior().is_none() {
                draft.set_value(HostUpdate::PACKAGES, Value::null());
                draft.set_value(HostUpdate::LAST_TURN, Value::null());
            }
            return Ok(());
        };
        draft.set(HostUpdate::PACKAGES, work.packages.iter().map(describe).collect_vec());
        draft.set_unknown(HostUpdate::LAST_TURN);
        if let Some(steps) = steps {
            draft.disrupts(Disruption::new(Harm::MachineDown, format!("{steps} for {host}, as its turn begins")));
        }
        if !work.packages.is_empty() {
            let text = format!("installs updates on {host}, which may restart any of its services");
            draft.disrupts(Disruption::new(Harm::ServiceRestart, text));
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, mut planned: HostUpdate) -> Result<HostUpdate> {
        let host = self.host(ctx, &planned.on)?;
        let Some(work) = ctx.request().maintenance().and_then(|it| it.work.get(host.name())) else {
            return Ok(planned);
        };
        planned.last_turn.set(format!("{:.0}", jiff::Timestamp::now()));
        if planned.hooks.steps.is_empty() && work.packages.is_empty() {
            return Ok(planned);
        }
        let turn = async {
            begin_turn(&host).await?;
            planned.hooks.run(self, ctx, &planned.on).await?;
            planned.install(ctx, &host, &work.packages).await
        };
        turn.await.map_err(|error| halted(ctx, &host, error))?;
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, _: HostUpdate, planned: HostUpdate) -> Result<HostUpdate> {
        self.create(ctx, planned).await
    }
}

impl HostUpdate {
    async fn install(&self, ctx: &Context, host: &Host, packages: &[Package]) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        let (token, list) = (uuid::Uuid::new_v4(), packages.iter().map(spell).join("\n"));
        let job = calling(&format!("install_packages {}", self.timeout.as_secs()));
        let script = format!("start_job {token} {} {}\nreport_job {token}", quote(&job), quote(&list));
        let look = || async {
            let printed = glance(host, &script).await?.success()?;
            let running = fields(&printed, "running").next().map(|line| match line {
                "" => "starting".into(),
                line => without_credentials(line).chars().take(120).collect(),
            });
            Ok(running.map_or(Poll::Ready(printed), Poll::Pending))
        };
        let what = format!("the updates on {}", host.name());
        let printed = ctx.wait_for(&what, self.install_timeout, || async { unless_passing(look().await) }).await?;
        let how = match field(&printed, "status") {
            "0" => return Ok(()),
            "none" => "was cut short",
            _ => "failed",
        };
        let log: String = fields(&printed, "log").flat_map(|line| ["\n  ", line]).collect();
        bail!("the installation on {} {how}{}", host.name(), without_credentials(&log))
    }
}

pub fn updates_of(host: &str) -> Fact {
    Fact::parse(format!("system updates of {host}"))
}

pub async fn begin_turn(host: &Host) -> Result<()> {
    let script = format!("turn={TURN}; (umask 077 && mkdir -p \"${{turn%/*}}\"); : >\"$turn\"; sync \"$turn\"");
    persevere(host, &script, Duration::ZERO).await.map(drop)
}

/// Says what an error in a turn leaves, and how to go on.
pub fn halted(ctx: &Context, host: &Host, error: anyhow::Error) -> anyhow::Error {
    if error.is::<Interrupted>() {
        return error;
    }
    let stays = format!("{} stays cordoned, if it runs pods", host.name());
    let help = match ctx.request().maintenance() {
        Some(maintenance) => format!(
            "{stays}, and no later node has had its turn. Once the cause is mended, `{}` carries on.\n\
             `kprov apply` only puts this node back in service.",
            maintenance.round.command
        ),
        None => format!("{stays}. Once the cause is mended, run `kprov apply` again."),
    };
    Diagnostic::error(format!("{error:#}")).help(help).into()
}
