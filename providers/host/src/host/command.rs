//! `host_command`: a script, with a check for when it is already done.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::Trigger;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Fact, Harm, Need, Observed, Related, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Output, Pool, detached, quote};

use super::arguments::{self, change_host, host_attribute, link_facts, ordering_attributes, paths, strings};
use super::field;

/// A plan waits no longer than this for one check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a command has to end once it is told to.
const GRACE: Duration = Duration::from_secs(10);
/// The status that `timeout` exits with.
const TIMED_OUT: i32 = 124;

pub struct HostCommand(pub Arc<Pool>);

#[async_trait]
impl Resource for HostCommand {
    fn schema(&self) -> Schema {
        let map = |name, doc| Attr::optional(name, Type::map(Type::String), doc);
        let attributes = [
            host_attribute(),
            Attr::required("command", Type::String, "An `sh` script. It stops at the first command that fails."),
            Attr::optional(
                "check",
                Type::String,
                "A script that changes nothing, and succeeds when the work is done. It runs before and after \
                 `command`, and in every plan. Without it, `command` runs once, and again when it or `environment` changes.",
            ),
            Attr::optional("destroy_command", Type::String, "A script to run when the resource is deleted."),
            Attr::optional(
                "destroy_disrupts",
                Type::String,
                "What that stops, in words for the plan. It then takes a turn.",
            ),
            strings("files", "Paths that it reads. It runs after they are delivered, and again when one changes."),
            map("triggers", "When these values change it runs again, whatever `check` says."),
            map("environment", "Variables for all three scripts."),
        ];
        Schema::new(
            "host_command",
            "A script that is run on a host.",
            attributes.into_iter().chain(ordering_attributes()),
        )
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let host = change_host(draft)?;
        let changed = ["command", "check", "triggers", "environment"].iter().any(|attribute| draft.changes(attribute));
        link_facts(draft, changed || !draft.triggers.is_empty())?;
        for path in paths(draft, "files")? {
            draft.needs(Need::all(facts::file(&host, &path)).watched());
        }
        for attribute in ["command", "check", "destroy_command"] {
            if draft.get(attribute).as_str().is_some_and(|text| text.trim().is_empty() || text.contains('\0')) {
                return Err(draft.invalid(attribute, format!("`{attribute}` is empty or holds a NUL character")));
            }
        }
        for (name, value) in draft.get("environment").entries() {
            let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !word || !name.starts_with(|c: char| !c.is_ascii_digit()) {
                return Err(draft.invalid("environment", format!("{name:?} is not the name of a variable")));
            }
            if value.as_str().is_some_and(|text| text.contains('\0')) {
                return Err(draft.invalid("environment", format!("the value of {name} holds a NUL character")));
            }
        }
        Ok(())
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        let what = prior.attr("destroy_disrupts").as_str();
        Vec::from_iter(
            what.map(|what| Disruption::new(Harm::ServiceRestart, format!("stops {what}")).interrupting(what)),
        )
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        super::probe::read(&self.0, ctx, prior).await
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        if planned.attr("check").is_null() || self.run(ctx, planned, "check").await?.status != 0 {
            self.perform(ctx, planned).await?;
        }
        Ok(planned.clone())
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let changed = |attribute| prior.attr(attribute) != planned.attr(attribute);
        let watched = ctx.triggers().iter().any(|trigger| !trigger.is_repair());
        let run = watched
            || changed("triggers")
            || match planned.attr("check").is_null() {
                true => changed("command") || changed("environment"),
                false => self.run(ctx, planned, "check").await?.status != 0,
            };
        if run {
            self.perform(ctx, planned).await?;
        }
        Ok(planned.clone())
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        match prior.attr("destroy_command").is_null() {
            true => Ok(()),
            false => self.require(ctx, prior, "destroy_command", "`destroy_command` failed").await,
        }
    }

    async fn already_true(&self, _: &Context, _: &Value, related: &Related, facts: &[Fact]) -> Result<Vec<Fact>> {
        arguments::already_true(&self.0, related, facts).await
    }
}

impl HostCommand {
    async fn perform(&self, ctx: &Context, object: &Value) -> Result<()> {
        self.require(ctx, object, "command", "the command failed").await?;
        if !object.attr("check").is_null() {
            self.require(ctx, object, "check", "the command succeeded, but `check` still fails").await?;
        }
        Ok(())
    }

    async fn require(&self, ctx: &Context, object: &Value, attribute: &str, complaint: &str) -> Result<()> {
        let output = self.run(ctx, object, attribute).await?;
        let how = match output.status {
            0 => return Ok(()),
            TIMED_OUT => format!("it timed out after {}", object.text("timeout")),
            status => format!("exit status {status}"),
        };
        let tail: String = output.tail().lines().flat_map(|line| ["\n  ", line]).collect();
        let error =
            anyhow::anyhow!("{complaint} on {} ({how}){tail}", self.0.host_untyped(ctx, object.text("host"))?.name());
        Err(super::file::without_secrets(error, ctx, object.text("host")))
    }

    async fn run(&self, ctx: &Context, object: &Value, attribute: &str) -> Result<Output> {
        let timeout = duration::of(object, "timeout")?;
        let script = format!("invoke() {{\n{}\n}}\n{}", invocation(object, attribute, timeout), detached("invoke"));
        let host = self.0.host_untyped(ctx, object.text("host"))?;
        let run = || host.run_with(&script, tokio::io::empty(), timeout + GRACE * 3);
        // Only `check` is known to change nothing.
        if attribute == "check" { host.persist(run).await } else { run().await }
    }
}

/// Runs one of the user's scripts in a shell of its own. `printf` is built in, so neither the script
/// nor its variables are any process's arguments.
fn invocation(object: &Value, attribute: &str, timeout: Duration) -> String {
    let mut own = "set -e\n".to_owned();
    for (name, value) in object.attr("environment").entries() {
        own.extend(value.as_str().map(|value| format!("export {name}={}\n", quote(value))));
    }
    own += &kprov_lang::decode(object.text(attribute)).text.replace("\r\n", "\n");
    let (grace, limit) = (GRACE.as_secs(), timeout.as_secs_f64().max(0.001));
    format!(r#"printf %s {} | timeout -k {grace} {limit} sh -c 'eval "$(cat)"'"#, quote(&own))
}

pub fn probe(ctx: &Context, command: &Value) -> String {
    if command.attr("check").is_null() {
        return "echo status=0".into();
    }
    let own = duration::of(command, "timeout").unwrap_or(CHECK_TIMEOUT);
    let timeout = if ctx.is_applying() { own } else { own.min(CHECK_TIMEOUT) };
    format!("set +e; unset LC_ALL\n{} >/dev/null 2>&1\necho status=$?", invocation(command, "check", timeout))
}

pub fn interpret(prior: &Value, text: &str) -> Result<Observed> {
    match field(text, "status").parse()? {
        0 => Ok(Observed::Present(prior.clone())),
        TIMED_OUT => bail!("its `check` timed out"),
        status => Ok(Observed::Failing(prior.clone(), format!("its `check` exits with status {status}"))),
    }
}
