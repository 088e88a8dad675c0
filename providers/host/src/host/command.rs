//! `host_command`: a script, with a check for when it is already done.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, Output, detached, quote};

use super::arguments::{OnHost, Ordering, already_true, change_host, link_facts, paths};
use super::file::without_secrets;
use super::provider::HostProvider;
use super::script::{Probed, field, read_probed};

/// A plan waits no longer than this for one check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a command has to end once it is told to.
const GRACE: Duration = Duration::from_secs(10);
/// The status that `timeout` exits with.
const TIMED_OUT: i32 = 124;

/// A script that is run on a host.
#[derive(Schema, Clone)]
#[schema(resource = "host_command")]
pub struct HostCommand {
    #[schema(flatten)]
    pub on: OnHost,
    /// An `sh` script. It stops at the first command that fails.
    pub command: Str,
    /// A script that changes nothing, and succeeds when the work is done. It runs before and after `command`, and in
    /// every plan. Without it, `command` runs once, and again when it or `environment` changes.
    pub check: Option<Str>,
    /// A script to run when the resource is deleted.
    pub destroy_command: Option<Str>,
    /// What that stops, in words for the plan. It then takes a turn.
    pub destroy_disrupts: Option<String>,
    /// Paths that it reads. It runs after they are delivered, and again when one changes.
    #[schema(optional)]
    pub files: Vec<String>,
    /// When these values change it runs again, whatever `check` says.
    pub triggers: Option<BTreeMap<String, Str>>,
    /// Variables for all three scripts.
    pub environment: Option<BTreeMap<String, Str>>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

impl Resource<HostCommand> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostCommand>) -> Result<(), Diagnostic> {
        let host = change_host(&mut draft.part())?;
        let scripts = draft.changes(HostCommand::COMMAND) || draft.changes(HostCommand::CHECK);
        let values = draft.changes(HostCommand::TRIGGERS) || draft.changes(HostCommand::ENVIRONMENT);
        let acts = scripts || values || !draft.triggers.is_empty();
        link_facts(&mut draft.part(), acts)?;
        for path in paths(draft, HostCommand::FILES)? {
            draft.needs(Need::all(facts::file(&host, &path)).watched());
        }
        for field in [HostCommand::COMMAND, HostCommand::CHECK, HostCommand::DESTROY_COMMAND] {
            if draft.text(field).is_some_and(|text| text.trim().is_empty() || text.contains('\0')) {
                return Err(draft.invalid(field, format!("`{field}` is empty or holds a NUL character")));
            }
        }
        let invalid = |problem| Err(draft.invalid(HostCommand::ENVIRONMENT, problem));
        for (name, value) in draft.value(HostCommand::ENVIRONMENT).entries() {
            let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !word || !name.starts_with(|c: char| !c.is_ascii_digit()) {
                return invalid(format!("{name:?} is not the name of a variable"));
            }
            if value.as_str().is_some_and(|text| text.contains('\0')) {
                return invalid(format!("the value of {name} holds a NUL character"));
            }
        }
        Ok(())
    }

    fn deletion_disrupts(&self, prior: Partial<HostCommand>) -> Vec<Disruption> {
        let stop = |what| Disruption::new(Harm::ServiceRestart, format!("stops {what}")).interrupting(what);
        Vec::from_iter(prior.text(HostCommand::DESTROY_DISRUPTS).map(stop))
    }

    async fn read(&self, ctx: &Context, prior: HostCommand) -> Result<Observed<HostCommand>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, ctx: &Context, planned: HostCommand) -> Result<HostCommand> {
        let host = self.host(ctx, &planned.on)?;
        if planned.checked(&host).await?.is_none_or(|check| check.status != 0) {
            planned.perform(ctx, &host).await?;
        }
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, prior: HostCommand, planned: HostCommand) -> Result<HostCommand> {
        let host = self.host(ctx, &planned.on)?;
        let edited = prior.command != planned.command || prior.environment != planned.environment;
        if ctx.triggers().iter().any(|trigger| !trigger.is_repair())
            || prior.triggers != planned.triggers
            || planned.checked(&host).await?.map_or(edited, |check| check.status != 0)
        {
            planned.perform(ctx, &host).await?;
        }
        Ok(planned)
    }

    async fn delete(&self, ctx: &Context, prior: HostCommand) -> Result<()> {
        let Some(script) = &prior.destroy_command else { return Ok(()) };
        let host = self.host(ctx, &prior.on)?;
        prior.require(ctx, &host, prior.run(&host, script).await?, "`destroy_command` failed")
    }

    async fn already_true(
        &self,
        _: &Context,
        _: Partial<'_, HostCommand>,
        of: &Related,
        all: &[Fact],
    ) -> Result<Vec<Fact>> {
        already_true(&self.pool, of, all).await
    }
}

impl HostCommand {
    async fn perform(&self, ctx: &Context, host: &Host) -> Result<()> {
        self.require(ctx, host, self.run(host, &self.command).await?, "the command failed")?;
        let Some(check) = self.checked(host).await? else { return Ok(()) };
        self.require(ctx, host, check, "the command succeeded, but `check` still fails")
    }

    fn require(&self, ctx: &Context, host: &Host, output: Output, complaint: &str) -> Result<()> {
        let how = match output.status {
            0 => return Ok(()),
            TIMED_OUT => format!("it timed out after {}", self.ordering.timeout.text()),
            status => format!("exit status {status}"),
        };
        let tail: String = output.tail().lines().flat_map(|line| ["\n  ", line]).collect();
        Err(without_secrets(anyhow!("{complaint} on {} ({how}){tail}", host.name()), ctx, &self.on))
    }

    /// Runs `check`, if there is one. It alone is known to change nothing, and so to be safe to repeat.
    async fn checked(&self, host: &Host) -> Result<Option<Output>> {
        let Some(check) = &self.check else { return Ok(None) };
        host.persist(|| self.run(host, check)).await.map(Some)
    }

    async fn run(&self, host: &Host, script: &str) -> Result<Output> {
        let timeout = self.ordering.timeout.limit;
        let script = format!("invoke() {{\n{}\n}}\n{}", self.invocation(script, timeout), detached("invoke"));
        host.run_with(&script, tokio::io::empty(), timeout + GRACE * 3).await
    }

    /// Runs one of the user's scripts in a shell of its own. `printf` is built in, so neither the script
    /// nor its variables are any process's arguments.
    fn invocation(&self, script: &str, timeout: Duration) -> String {
        let mut own = "set -e\n".to_owned();
        own.extend(self.environment.iter().flatten().map(|(name, value)| format!("export {name}={}\n", quote(value))));
        own += &kprov_lang::decode(script).text.replace("\r\n", "\n");
        let (grace, limit) = (GRACE.as_secs(), timeout.as_secs_f64().max(0.001));
        format!(r#"printf %s {} | timeout -k {grace} {limit} sh -c 'eval "$(cat)"'"#, quote(&own))
    }
}

impl Probed for HostCommand {
    fn probe(&self, ctx: &Context) -> String {
        let Some(check) = &self.check else { return "echo status=0".into() };
        let own = self.ordering.timeout.limit;
        let timeout = if ctx.is_applying() { own } else { own.min(CHECK_TIMEOUT) };
        format!("set +e; unset LC_ALL\n{} >/dev/null 2>&1\necho status=$?", self.invocation(check, timeout))
    }

    fn interpret(self, text: &str) -> Result<Observed<HostCommand>> {
        match field(text, "status").parse()? {
            0 => Ok(Observed::Present(self)),
            TIMED_OUT => bail!("its `check` timed out"),
            status => Ok(Observed::Failing(self, format!("its `check` exits with status {status}"))),
        }
    }
}
