//! `host_trial`: a service's new flags and files are tried with its own program, while the old process still runs.

use kprov_contract::prelude::*;
use kprov_kit::unit_file::is_plain_path;
use kprov_ssh::{quote, unit_name};

use super::arguments::{OnHost, Ordering, change_host, flag_files, link_facts, paths};
use super::provider::HostProvider;
use super::script::{field, persevere, word};
use crate::codes::REFUSED_SETTING;

/// A program that runs for this many seconds has accepted its settings, whatever it prints.
const PATIENCE: u32 = 20;
const LONGEST_LINE: usize = 600;

/// Runs a service's program with its new arguments and files, in a network and mount namespace of its own. It passes if
/// the program succeeds or keeps running, and it runs again when an argument changes.
#[derive(Schema, Clone)]
#[schema(resource = "host_trial", role = Logical)]
pub struct HostTrial {
    #[schema(flatten)]
    pub on: OnHost,
    /// The systemd unit that the program runs as. It waits for the trial.
    pub service: String,
    /// By default there is a trial only while the service runs.
    #[schema(default = false)]
    pub even_if_stopped: bool,
    /// Its path. A new file there is tried too.
    pub program: String,
    /// That of the `host_file` which delivers `program`. With it, a new program that fails gives way to the one that the
    /// service is running, until an apply delivers it again.
    pub sha256: Option<String>,
    /// The image in containerd's `k8s.io` namespace that holds the program, if the host doesn't.
    pub image: Option<String>,
    /// containerd's client, for `image`.
    #[schema(default = "ctr")]
    pub ctr: String,
    /// What it is run with. Plans leave them to the service's unit file to show.
    #[schema(optional, sensitive)]
    pub arguments: Vec<Str>,
    /// Parts of the arguments to keep out of what it says.
    #[schema(optional, sensitive)]
    pub secrets: Vec<Str>,
    /// Files' new content, by path. Their `host_file`s wait.
    #[schema(optional, sensitive)]
    pub staged: BTreeMap<String, Str>,
    /// Other paths that it reads. It runs after they are delivered.
    #[schema(optional)]
    pub files: Vec<String>,
    /// Other paths and systemd units. Once they exist, their changes wait for it too.
    #[schema(optional)]
    pub holds_back: Vec<String>,
    /// In a built-in module, the input that a refusal points at.
    pub input: Option<String>,
    /// As on the `host_service`, which reports any that is missing.
    #[schema(optional)]
    pub flag_files: Vec<Str>,
    /// Directories that it finds empty, and whose real content it cannot touch.
    #[schema(optional)]
    pub scratch: Vec<String>,
    /// A `grep -E` pattern for output that shows it has started, so that it can be ended early.
    pub runs_on: Option<String>,
    /// A pattern for the error with which it is meant to end.
    pub stops_on: Option<String>,
    /// A pattern for output that fails the trial, however it ends.
    pub fails_on: Option<String>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

impl Resource<HostTrial> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostTrial>) -> Result<(), Diagnostic> {
        let host = change_host(&mut draft.part())?;
        if draft.value(HostTrial::STAGED).is_unknown() {
            return Err(draft.unknown(HostTrial::STAGED, "the paths of `staged`"));
        }
        let staged = draft.value(HostTrial::STAGED).entries().iter().map(|(path, _)| path.to_string()).collect_vec();
        if staged.iter().any(|path| !is_plain_path(path)) {
            return Err(draft.invalid(HostTrial::STAGED, "the keys of `staged` must be plain absolute paths"));
        }
        paths(draft, HostTrial::SCRATCH)?;
        for path in paths(draft, HostTrial::FILES)?.iter().filter(|path| !staged.contains(path)) {
            draft.needs(Need::all(facts::file(&host, path)).optional());
        }
        let mut watched = flag_files(draft.value(HostTrial::FLAG_FILES));
        watched.retain(|path| !staged.contains(path));
        if draft.value(HostTrial::IMAGE).is_null() {
            watched.extend(paths(draft, HostTrial::PROGRAM)?);
        }
        watched.iter().for_each(|path| draft.needs(Need::all(facts::file(&host, path)).watched().optional()));
        let unit = unit_name(&draft.require(HostTrial::SERVICE)?);
        let tried = staged.iter().chain([&unit]).map(|subject| facts::trial(&host, subject));
        let held = draft.planned().texts(HostTrial::HOLDS_BACK).map(|subject| facts::clearance(&host, subject));
        for fact in tried.chain(held).collect_vec() {
            draft.provides(Provision::shared(fact).triggering(false));
        }
        link_facts(&mut draft.part(), false)
    }

    async fn create(&self, ctx: &Context, planned: HostTrial) -> Result<HostTrial> {
        let waived = ctx.waives(REFUSED_SETTING.name);
        let host = self.host(ctx, &planned.on)?;
        let printed = persevere(&host, &trial(&planned, waived), planned.ordering.timeout.limit).await?;
        let said = printed.lines().skip(1).filter(|line| !line.starts_with("flags="));
        let said = said.map(|line| format!("\n  {line:.LONGEST_LINE$}")).collect::<String>();
        let (program, host) = (planned.program.rsplit('/').next().unwrap_or_default(), host.name());
        let (problem, remedy) = match field(&printed, "verdict") {
            "passed" => return Ok(planned),
            "undelivered" => {
                bail!("{program} on {host} is not the one that state records; apply again, with a refresh")
            }
            _ if waived => return Ok(planned),
            "refused" => (format!("{program} on {host} does not accept its new settings"), "correct the setting"),
            _ => (format!("{program} could not be tried on {host}"), "let root make namespaces and mounts there"),
        };
        let near = near_flag(&said, field(&printed, "flags")).map(|flag| format!("did you mean `{flag}`?\n"));
        let near = near.unwrap_or_default();
        let help = format!("{near}{remedy}, and apply again; {} was left as it is", unit_name(&planned.service));
        let refusal = REFUSED_SETTING.finding(format!("{problem}:{said}")).help(help);
        Err(planned.input.iter().fold(refusal, |it, input| ctx.at_input(input, it)).into())
    }

    async fn update(&self, ctx: &Context, prior: HostTrial, planned: HostTrial) -> Result<HostTrial> {
        let same = (&prior.program, &prior.image, &prior.arguments, &prior.staged)
            == (&planned.program, &planned.image, &planned.arguments, &planned.staged);
        if same && ctx.triggers().is_empty() { Ok(planned) } else { self.create(ctx, planned).await }
    }
}

/// The one of a program's `flags` that is nearest to the flag that it said it doesn't know.
fn near_flag<'a>(said: &str, flags: &'a str) -> Option<&'a str> {
    let (_, rest) = ["unknown flag: ", "not defined: "].into_iter().find_map(|words| said.split_once(words))?;
    let written = rest.trim_start_matches('-').split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).next()?;
    kprov_lang::suggest(written, flags.split_whitespace())
}

/// `printf` is built in, so no file's content is any process's argument.
fn trial(trial: &HostTrial, waived: bool) -> String {
    let mut lines = vec![format!("unit={}; waived={waived}", quote(&unit_name(&trial.service)))];
    if !trial.even_if_stopped {
        lines.push(r#"systemctl is-active --quiet -- "$unit" || { echo verdict=passed; exit; }"#.into());
    }
    let traps = r#"trap 'rm -rf "$work"' EXIT; trap 'exit 1' HUP INT TERM PIPE"#;
    lines.push(format!("work=$(mktemp -d /run/kprov-trial.XXXXXX); {traps}"));
    lines.push(r#"mkdir "$work/staged"; : >"$work/paths"; : >"$work/scratch""#.into());
    for (number, (path, content)) in (1..).zip(&trial.staged) {
        let (path, content) = (quote(path), quote(content));
        lines.push(format!(r#"printf '%s\n' {path} >>"$work/paths"; printf %s {content} >"$work/staged/{number}""#));
    }
    lines.extend(trial.scratch.iter().map(|path| format!(r#"printf '%s\n' {} >>"$work/scratch""#, quote(path))));
    let (program, ctr) = (quote(&trial.program), quote(&trial.ctr));
    let [sha256, image] = [&trial.sha256, &trial.image].map(word);
    let [runs_on, stops_on, fails_on] = [&trial.runs_on, &trial.stops_on, &trial.fails_on].map(word);
    let arguments = trial.arguments.iter().map(|argument| quote(argument)).join(" ");
    lines.push(format!("program={program}\nsha256={sha256}\nimage={image}\nctr={ctr}"));
    lines.push(format!("runs_on={runs_on}\nstops_on={stops_on}\nfails_on={fails_on}"));
    lines.push(format!("patience={PATIENCE}; set -- {arguments}"));
    lines.push(include_str!("trial.sh").into());
    lines.join("\n")
}
