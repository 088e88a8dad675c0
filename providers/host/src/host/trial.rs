//! `host_trial`: a service's new flags and files are tried with its own program, while the old process still runs.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Provision, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::unit_file::is_plain_path;
use kprov_kit::{duration, facts};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_ssh::{Pool, quote, unit_name};

use super::arguments::{change_host, flag_files, host_attribute, link_facts, ordering_attributes, paths, strings};
use super::{field, script};
use crate::codes::REFUSED_SETTING;

/// A program that runs for this many seconds has accepted its settings, whatever it prints.
const PATIENCE: u32 = 20;
const LONGEST_LINE: usize = 600;

pub struct HostTrial(pub Arc<Pool>);

#[async_trait]
impl Resource for HostTrial {
    fn schema(&self) -> Schema {
        let text = |name, doc| Attr::optional(name, Type::String, doc);
        let attributes = [
            host_attribute(),
            Attr::required("service", Type::String, "The unit that the program runs as. It waits for the trial."),
            Attr::optional("even_if_stopped", Type::Bool, "By default there is a trial only while the unit runs.")
                .default(false),
            Attr::required("program", Type::String, "Its path. A new file there is tried too."),
            text(
                "sha256",
                "That of the `host_file` which delivers `program`. With it, a new program that fails gives way to the \
                 one that the unit is running, until an apply delivers it again.",
            ),
            text("image", "The image in containerd's `k8s.io` namespace that holds the program, if the host doesn't."),
            text("ctr", "containerd's client, for `image`.").default("ctr"),
            strings("arguments", "What it is run with. Plans leave them to the service's own unit to show.")
                .sensitive(),
            strings("secrets", "Parts of the arguments to keep out of what it says.").sensitive(),
            Attr::optional("staged", Type::map(Type::String), "Files' new content, by path. Their `host_file`s wait.")
                .sensitive(),
            strings("files", "Other paths that it reads. It runs after they are delivered."),
            strings("holds_back", "Other paths and units. Once they exist, their changes wait for it too."),
            text("input", "In a built-in module, the input that a refusal points at."),
            strings("flag_files", "As on the `host_service`, which reports any that is missing."),
            strings("scratch", "Directories that it finds empty, and whose real content it cannot touch."),
            text("runs_on", "A `grep -E` pattern for output that shows it has started, so that it can be ended early."),
            text("stops_on", "A pattern for the error with which it is meant to end."),
            text("fails_on", "A pattern for output that fails the trial, however it ends."),
        ];
        let doc = "Runs a service's program with its new arguments and files, in a network and mount namespace of its \
                   own. It passes if the program succeeds or keeps running, and it runs again when an argument changes.";
        Schema::new("host_trial", doc, attributes.into_iter().chain(ordering_attributes())).role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let host = change_host(draft)?;
        if draft.get("staged").is_unknown() {
            return Err(draft.unknown("staged", "the paths of `staged`"));
        }
        let staged: Vec<_> = draft.get("staged").entries().iter().map(|(path, _)| path.to_string()).collect();
        if staged.iter().any(|path| !is_plain_path(path)) {
            return Err(draft.invalid("staged", "the keys of `staged` must be plain absolute paths"));
        }
        paths(draft, "scratch")?;
        for path in paths(draft, "files")?.iter().filter(|path| !staged.contains(path)) {
            draft.needs(Need::all(facts::file(&host, path)).optional());
        }
        for path in flag_files(&draft.planned().clone()).into_iter().filter(|path| !staged.iter().any(|it| it == path))
        {
            draft.needs(Need::all(facts::file(&host, path)).watched().optional());
        }
        if draft.get("image").is_null() {
            draft.needs(Need::all(facts::file(&host, &paths(draft, "program")?.concat())).watched().optional());
        }
        let Some(unit) = draft.get("service").as_str().map(unit_name) else {
            return Err(draft.unknown("service", "`service`"));
        };
        for subject in staged.iter().chain([&unit]) {
            draft.provides(Provision::shared(facts::trial(&host, subject)).triggering(false));
        }
        for subject in draft.planned().clone().texts("holds_back") {
            draft.provides(Provision::shared(facts::clearance(&host, subject)).triggering(false));
        }
        link_facts(draft, false)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let waived = ctx.waives(REFUSED_SETTING.name);
        let (host, script) = (self.0.host_untyped(ctx, planned.text("host"))?, script(&trial(planned, waived)));
        let timeout = duration::of(planned, "timeout")?.max(host.script_timeout());
        let printed = host.persist(|| host.run_with(&script, tokio::io::empty(), timeout)).await?.success()?;
        let said = printed.lines().skip(1).map(|line| format!("\n  {line:.LONGEST_LINE$}")).collect::<String>();
        let (program, unit) = (planned.text("program").rsplit('/').next(), unit_name(planned.text("service")));
        let (program, host) = (program.unwrap_or_default(), host.name());
        let (problem, remedy) = match field(&printed, "verdict") {
            "passed" => return Ok(planned.clone()),
            "undelivered" => {
                bail!("{program} on {host} is not the one that state records; apply again, with a refresh")
            }
            _ if waived => return Ok(planned.clone()),
            "refused" => (format!("{program} on {host} does not accept its new settings"), "correct the setting"),
            _ => (format!("{program} could not be tried on {host}"), "let root make namespaces and mounts there"),
        };
        let help = format!("{remedy}, and apply again; {unit} was left as it is");
        let refusal = REFUSED_SETTING.finding(format!("{problem}:{said}")).help(help);
        Err(planned.attr("input").as_str().into_iter().fold(refusal, |it, input| ctx.at_input(input, it)).into())
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let same =
            ["program", "image", "arguments", "staged"].iter().all(|name| prior.attr(name) == planned.attr(name));
        if same && ctx.triggers().is_empty() { Ok(planned.clone()) } else { self.create(ctx, planned).await }
    }
}

/// Has the step for a file or unit wait for its trials. One that is new isn't slowed by those of other programs.
pub fn await_trials(draft: &mut Draft, host: &str, subject: &str) {
    draft.needs(Need::all(facts::trial(host, subject)).optional());
    if draft.prior.is_some() {
        draft.needs(Need::all(facts::clearance(host, subject)).optional());
    }
}

/// `printf` is built in, so no file's content is any process's argument.
fn trial(trial: &Value, waived: bool) -> String {
    let mut lines = vec![format!("unit={}; waived={waived}", quote(&unit_name(trial.text("service"))))];
    if !trial.flag("even_if_stopped") {
        lines.push(r#"systemctl is-active --quiet -- "$unit" || { echo verdict=passed; exit; }"#.into());
    }
    lines.push(
        r#"work=$(mktemp -d /run/kprov-trial.XXXXXX); trap 'rm -rf "$work"' EXIT; trap 'exit 1' HUP INT TERM PIPE"#
            .into(),
    );
    lines.push(r#"mkdir "$work/staged"; : >"$work/paths"; : >"$work/scratch""#.into());
    for (number, (path, content)) in (1..).zip(trial.attr("staged").entries()) {
        let (path, content) = (quote(path), quote(content.as_str().unwrap_or_default()));
        lines.push(format!(r#"printf '%s\n' {path} >>"$work/paths"; printf %s {content} >"$work/staged/{number}""#));
    }
    lines.extend(trial.texts("scratch").map(|path| format!(r#"printf '%s\n' {} >>"$work/scratch""#, quote(path))));
    let variables = ["program", "sha256", "image", "ctr", "runs_on", "stops_on", "fails_on"];
    lines.extend(variables.map(|name| format!("{name}={}", quote(trial.text(name)))));
    lines.push(format!(
        "patience={PATIENCE}; set -- {}",
        trial.texts("arguments").map(quote).collect::<Vec<_>>().join(" ")
    ));
    lines.push(include_str!("trial.sh").into());
    lines.join("\n")
}
