//! Installing, starting and removing a service.

use kprov_contract::code::UNMET_NEED;
use kprov_contract::prelude::*;
use kprov_kit::digest;
use kprov_ssh::{Failure, Host, UnitState, quote, unit_name, with_log};

use super::arguments::{HostService, Inputs};
use super::status::{Status, probe, variables};
use crate::host::provider::HostProvider;
use crate::host::script::{script, words};

/// systemd calls a simple service active as soon as it is forked, so it has to be seen to last.
const STEADY: Duration = Duration::from_secs(1);
/// This many automatic restarts are a crash loop.
const CRASH_LOOP: u32 = 2;
/// Disables the unit, if there is one.
const UNLINK: &str = r#"(doubts=1; systemctl --no-reload disable -- "$unit") >/dev/null 2>&1 || :"#;

pub struct Service<'a> {
    ctx: &'a Context,
    host: Host,
    object: &'a HostService,
    unit: String,
}

impl<'a> Service<'a> {
    pub fn new(provider: &HostProvider, ctx: &'a Context, object: &'a HostService) -> Result<Service<'a>> {
        Ok(Service { ctx, host: provider.host(ctx, &object.on)?, object, unit: unit_name(&object.name) })
    }

    /// Whether a creation got as far as changing the host.
    pub async fn is_claimed(&self) -> Result<bool> {
        Ok(!self.run("look for", r#"if [ -d "$records" ]; then echo yes; fi"#, "").await?.is_empty())
    }

    pub async fn converge(&self, prior: Option<&Inputs>) -> Result<()> {
        self.confirm_files().await?;
        let printed = self.install(prior).await?;
        let status = Status::new(&printed);
        if !self.object.running {
            return self.run("stop", r#"systemctl stop -- "$unit""#, "").await.map(drop);
        }
        let outdates = |prior| self.object.inputs.outdate(prior, self.host.name(), self.ctx.triggers());
        let starts = prior.is_some_and(outdates) || status.needs_restart() || !status.is_running();
        let result = if starts { self.start(&status).await } else { self.keep_running(&status).await };
        let Err(error) = result else { return Ok(()) };
        Err(if error.is::<Failure>() { error } else { with_log(error, &self.host.clone().hurried(), &self.unit).await })
    }

    /// The plan could not look for the files of a unit whose text was unknown.
    async fn confirm_files(&self) -> Result<()> {
        let required = self.object.inputs.unlisted_files().into_iter().filter(|named| named.required);
        let paths: Vec<_> = required.map(|named| quote(&named.path)).collect();
        if paths.is_empty() || !self.object.running || self.ctx.waives(UNMET_NEED.name) {
            return Ok(());
        }
        let look = format!(r#"for path in {}; do exists "$path" || printf '%s\n' "$path"; done"#, paths.join(" "));
        let look = script(&look);
        let missing = self.host.persist(|| self.host.check(&look)).await?;
        let Some(path) = missing.lines().next() else { return Ok(()) };
        let finding = UNMET_NEED.finding(format!("{} names {path}, which is not on {}", self.unit, self.host.name()));
        Err(finding.help("deliver it with `host_file` and list it in `files`, or correct the path").into())
    }

    /// Puts the unit file in place, enables or disables it, and returns what [`probe`] prints.
    async fn install(&self, prior: Option<&Inputs>) -> Result<String> {
        let enable = if self.object.enabled { "enable" } else { "disable" };
        // The old text's [Install] section may have made links that the new one doesn't.
        let write = match &self.object.inputs.unit {
            Some(text) => {
                let sum = digest::of_bytes(text.as_bytes());
                let mode = if text.sensitive || self.object.private { "0600" } else { "0644" };
                format!(
                    r#"if holds "$unit_file" {sum}; then set_access "$unit_file" {mode} '' ''
                    else {UNLINK}; put "$unit_file" {sum} {mode} '' ''; fi"#
                )
            }
            None if prior.and_then(Inputs::text).is_some() => {
                format!(r#"{UNLINK}; rm -f "$unit_file""#)
            }
            None => String::new(),
        };
        let body = format!(
            r#"if [ ! -d "$records" ]; then
                active=$(systemctl show --value -p ActiveState -- "$unit")
                enabled=$(systemctl show --value -p UnitFileState -- "$unit")
                mkdir -p "${{records%/*}}"; mkdir -m 0700 "$records"
                case $active in active | reloading | refreshing) : >"$records/was-active" ;; esac
                case $enabled in '' | disabled | linked* | masked* | bad) ;; *) : >"$records/was-enabled" ;; esac
            fi
            {write}
            systemctl --no-reload --quiet {enable} -- "$unit" >/dev/null
            systemctl daemon-reload
            {}"#,
            probe(self.object)
        );
        self.run("install", &body, self.object.inputs.text().unwrap_or("")).await
    }

    /// The digests are recorded only once systemd has taken the job, so a crash can cost a second
    /// restart but never lose one.
    async fn start(&self, status: &Status<'_>) -> Result<()> {
        let verb = if status.is_running() { "restart" } else { "start" };
        self.ctx.progress(format!("{verb}ing {}", self.unit));
        let body = format!(
            r#"systemctl reset-failed -- "$unit" 2>/dev/null || :
            {}
            echo {} >"$records/started"; echo {} >"$records/loaded"; sync "$records/started" "$records/loaded""#,
            Host::restart_command(&self.unit),
            quote(status.get("to_start")),
            quote(status.get("to_load")),
        );
        self.run_once(verb, &body, "").await?;
        self.await_start(Some(&status.state.invocation), 0).await
    }

    async fn keep_running(&self, status: &Status<'_>) -> Result<()> {
        if self.ctx.triggers().contains(&Trigger::Unfinished) || !status.state.is_well() {
            self.await_start(None, status.state.restarts).await?;
        }
        let triggered = self.ctx.triggers().iter().any(|it| self.object.inputs.is_reload(self.host.name(), it));
        if triggered || status.needs_reload() {
            let body =
                format!(r#"systemctl reload -- "$unit"; echo {} >"$records/loaded""#, quote(status.get("to_load")));
            self.run_once("reload", &body, "").await?;
        }
        Ok(())
    }

    /// Waits until the invocation `replaced` has given way to one that is up. Even with `wait = false`
    /// the old process must be gone, or a gate that follows could take its health for the new one's.
    async fn await_start(&self, replaced: Option<&str>, earlier_restarts: u32) -> Result<()> {
        let first_seen: Mutex<Option<(String, Instant)>> = Mutex::default();
        let age = |state: &UnitState| {
            let mut first_seen = first_seen.lock();
            first_seen.take_if(|(invocation, _)| *invocation != state.invocation);
            first_seen.get_or_insert_with(|| (state.invocation.clone(), Instant::now())).1.elapsed()
        };
        let look = || async {
            let state = match self.host.unit(&self.unit).await {
                Ok(state) => state,
                Err(error) => return Ok(Poll::Pending(format!("{error:#}"))),
            };
            let old = replaced == Some(&state.invocation);
            let restarts = state.restarts.saturating_sub(earlier_restarts);
            let steady = if matches!(&*state.kind, "simple" | "exec" | "idle") { STEADY } else { Duration::ZERO };
            let stopped = !state.busy && matches!(&*state.active, "failed" | "inactive");
            let is_up = if state.has_finished() {
                true
            } else if stopped {
                bail!("{} did not start on {}: it is {state}", self.unit, self.host.name())
            } else if old && state.busy {
                false
            } else if !self.object.wait {
                !state.busy || state.active == "activating"
            } else if restarts >= CRASH_LOOP && state.has_crashed() || restarts > CRASH_LOOP {
                bail!("{} keeps crashing on {}: it is {state}", self.unit, self.host.name())
            } else {
                state.is_well() && age(&state) >= steady
            };
            Ok(if is_up { Poll::Ready(()) } else { Poll::Pending(state.to_string()) })
        };
        let what = format!("{} on {}", self.unit, self.host.name());
        self.ctx.wait_for(&what, self.object.ordering.timeout.limit, look).await
    }

    /// A unit that the OS ships is left as it was found, unless its data is to be wiped.
    pub async fn remove(&self) -> Result<()> {
        let wiped = words(&self.object.wipe_on_destroy);
        let ours = self.object.inputs.unit.is_some();
        let body = format!(
            r#"started_here() {{ [ -d "$records" ] && [ ! -e "$records/$1" ]; }}
            if {stop} || started_here was-active; then
                state=$(systemctl show --value -p LoadState,ActiveState -- "$unit" | sort | tr '\n' ' ')
                if [ "$state" != 'inactive not-found ' ]; then
                    systemctl stop -- "$unit" || [ "$(systemctl is-active -- "$unit")" = inactive ]
                fi
                systemctl reset-failed -- "$unit" 2>/dev/null || :
            fi
            if {ours} || started_here was-enabled; then {UNLINK}; fi
            if {ours}; then rm -f -- "$unit_file"; fi
            for path in {wiped}; do wipe "$path"; done
            systemctl daemon-reload
            rm -rf -- "$records""#,
            stop = ours || !wiped.is_empty(),
        );
        self.ctx.release_slots();
        self.run("remove", &body, "").await.map(drop)
    }

    /// Runs a script that is safe to repeat.
    async fn run(&self, verb: &str, body: &str, input: &str) -> Result<String> {
        self.host.persist(|| self.run_once(verb, body, input)).await
    }

    async fn run_once(&self, verb: &str, body: &str, input: &str) -> Result<String> {
        let script = script(&format!("{}\n{body}", variables(self.object)));
        // A short `timeout` is meant for the service's start, not for systemd's own work.
        let timeout = self.object.ordering.timeout.limit.max(self.host.script_timeout());
        let output = self.host.run_with(&script, input.as_bytes(), timeout).await?;
        output.success().with_context(|| format!("cannot {verb} {} on {}", self.unit, self.host.name()))
    }
}
