//! The user's own steps in a turn.

use kprov_contract::dynamic::Provisioner;
use kprov_contract::prelude::*;
use kprov_contract::{Attribute, PartOf};

use crate::host::arguments::{OnHost, Ordering, Timeout};
use crate::host::command::HostCommand;
use crate::host::provider::HostProvider;
use crate::provisioners::LocalExec;

#[derive(Schema, Clone)]
pub struct Hooks {
    /// Your own steps, in order.
    #[schema(optional)]
    pub steps: Vec<Hook>,
    /// Variables for each of them.
    #[schema(optional)]
    pub environment: BTreeMap<String, String>,
}

#[derive(Schema, Clone)]
pub struct Hook {
    /// What the plan calls it.
    name: String,
    /// An `sh` script, which must be safe to run twice.
    command: Marked<String>,
    /// Whether it runs beside kprov, and not on the host.
    local: bool,
    /// How long it may take.
    timeout: Timeout,
}

/// Words for the plan, if there are steps.
pub fn announce<R>(draft: &Draft<R>) -> Result<Option<String>, Diagnostic>
where
    Hooks: PartOf<R>,
{
    let steps = draft.items(Hooks::STEPS);
    let names: Option<Vec<_>> = steps.iter().map(|step| step.text(Hook::NAME)).collect();
    match names.filter(|_| !draft.value(Hooks::STEPS).is_unknown()) {
        None => Err(draft.unknown(Hooks::STEPS, "the name of each step")),
        Some(names) if names.is_empty() => Ok(None),
        Some(names) => Ok(Some(format!("runs {}", names.iter().map(|name| format!("\"{name}\"")).join(" and ")))),
    }
}

impl Hooks {
    pub async fn run(&self, provider: &HostProvider, ctx: &Context, on: &OnHost) -> Result<()> {
        let environment = Value::object(self.environment.iter().map(|(name, value)| (&**name, value.as_str().into())));
        for step in &self.steps {
            ctx.progress(format!("running \"{}\"", step.name));
            let done = step.run(provider, ctx, on, environment.clone()).await;
            done.with_context(|| format!("the step \"{}\" failed", step.name))?;
        }
        Ok(())
    }
}

impl Hook {
    async fn run(&self, provider: &HostProvider, ctx: &Context, on: &OnHost, environment: Value) -> Result<()> {
        // A step on the host outlives a kprov that is killed, and `step_runs` has the next run wait for it.
        let start = if self.local { "set -e" } else { "echo $$ >/run/kprov-step.pid" };
        let text = format!("{start}\n{}", self.command.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        let command = Marked { value: text, sensitive: self.command.sensitive }.encode(&Value::null());
        let script = [(HostCommand::COMMAND.name, command), (HostCommand::ENVIRONMENT.name, environment)];
        if self.local {
            let (config, connection) =
                (Value::object(script.into_iter().chain([("quiet", true.into())])), Value::null());
            let outcome = tokio::time::timeout(self.timeout.limit, LocalExec.run(ctx, &config, &connection)).await;
            return outcome.unwrap_or_else(|_| bail!("it timed out after {}", self.timeout.text()));
        }
        let place = [(OnHost::HOST.name, (*on.host).into()), (Ordering::TIMEOUT.name, self.timeout.text().into())];
        let command = HostCommand::read(&Value::object(script.into_iter().chain(place)))?;
        match provider.create(ctx, command).await {
            // A script can print any encoding of a secret that is in it.
            Err(error) if self.command.sensitive && !error.is::<Interrupted>() => {
                bail!("its output is not shown, because its command is sensitive")
            }
            outcome => outcome.map(drop),
        }
    }
}
