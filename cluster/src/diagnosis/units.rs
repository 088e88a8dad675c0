//! Why a systemd unit doesn't run.

use super::inputs::{self, Input, Setting};
use super::prelude::*;

const LOG_LINES: usize = 12;
/// A program that refuses a flag may print its whole usage afterwards.
const SEARCHED_LINES: usize = 600;

/// The last log lines of a unit, as evidence.
pub async fn log(subject: &Subject, host: &Ref<SshHost>, unit: &str) -> String {
    let Ok(lines) = journal(subject, host, unit, LOG_LINES).await else { return String::new() };
    format!("last log lines of {}:\n{lines}", unit_name(unit))
}

async fn journal(subject: &Subject, host: &Ref<SshHost>, unit: &str, lines: usize) -> Result<String, String> {
    promptly(async { Ok(subject.host(host)?.journal(unit, lines).await) }).await
}

/// What a unit needs on its own host. A fault in any of it explains the unit's failure.
pub fn footing(subject: &Subject, on: &Ref<SshHost>, unit: &str) -> Vec<Piece> {
    let host = subject.host_name(on);
    let service = subject.service(on, unit).map(|service| &service.entry);
    let objects = service.into_iter().flat_map(|it| subject.beneath(it).into_iter().chain([&it.address]));
    objects.cloned().map(Piece::Object).chain([Piece::Host(host.clone()), Piece::Clock(host)]).collect()
}

/// The finding about an item, for a unit that doesn't run. If the unit fails, and not for a setting, a fault in one of
/// `needs` explains that.
pub async fn unit_finding<R>(
    subject: &Subject,
    item: &Item<R>,
    on: &Ref<SshHost>,
    unit: &str,
    needs: &[Piece],
) -> Finding {
    let (unit, host) = (unit_name(unit), subject.host_name(on));
    let state = promptly(async { subject.host(on)?.unit(&unit).await }).await;
    let found = |verb: &str, fix: &str| Finding::new(item, format!("{unit} on {host} {verb}"), fix);
    let service = subject.service(on, &unit).map(|service| &service.entry.address);
    let finding = match &state {
        Ok(state) if state.load == "not-found" => {
            found("is not installed", "run `kprov apply` to install it").unless(service.cloned().map(Piece::Object))
        }
        Ok(state) if state.active == "inactive" || state.sub.starts_with("stop") => {
            found("is stopped", &format!("run `kprov apply`, or `kprov ssh {host} -- sudo systemctl start {unit}`"))
        }
        Ok(state) if state.frozen => found("is frozen", "run `kprov apply`, which restarts it"),
        Ok(state) => {
            let crashes = state.has_crashed() || state.restarts > 0;
            let finding = found(if crashes { "keeps failing" } else { "has not finished starting" }, "");
            let finding = explain(subject, finding, service.unwrap_or(&item.entry.address), on, &unit).await;
            let needs = needs.iter().filter(|_| finding.input.is_none()).cloned().collect_vec();
            finding.unless(footing(subject, on, &unit)).unless(needs)
        }
        Err(_) => found("cannot be looked at", "check that systemd answers there").unless([Piece::Host(host.clone())]),
    };
    let own = Piece::Unit(host.clone(), unit.clone());
    let mut finding = finding.unless([own.clone()]).breaks([own]).on_host(&host);
    finding.evidence.insert(0, state.map_or_else(|why| why, |state| format!("systemd says that it is {state}")));
    finding.seen(log(subject, on, &unit).await)
}

/// Gives the finding about a failing unit its fix.
async fn explain(subject: &Subject, finding: Finding, object: &Address, on: &Ref<SshHost>, unit: &str) -> Finding {
    let list = format!("systemctl show --value -p DropInPaths -- {}", quote(unit));
    let drop_ins = promptly(async { subject.host(on)?.check(&list).await });
    let (drop_ins, log) = tokio::join!(drop_ins, journal(subject, on, unit, SEARCHED_LINES));
    let (drop_ins, log) = (drop_ins.unwrap_or_default(), log.unwrap_or_default());
    let is_local = |path: &&str| path.starts_with("/etc/") || path.starts_with("/run/");
    let foreign = drop_ins.split_whitespace().filter(is_local).filter(|path| !subject.delivers(on, path)).join(", ");
    let refusal = inputs::refusal(&log);
    let finding = finding.seen(refusal.map_or("", |(line, _)| line));
    match refusal {
        _ if !foreign.is_empty() => {
            let fix = format!(
                "kprov did not write {foreign}, and leaves it alone: remove that if it is the cause, or else mend what \
                 the log names; `kprov apply` then starts the unit"
            );
            Finding { fix, ..finding }
        }
        Some(refusal) => finding.refused(object, unit, refusal),
        None => Finding { fix: mend(object, unit), ..finding },
    }
}

/// The fix for a program that fails as kprov delivered it, for a reason that only its log gives.
pub fn mend(object: &Address, program: &str) -> String {
    let flags = Input::of_program(object, program, Setting::Flag, "");
    let more = if flags.name == "extra_flags.kubelet" { "`kubelet_config` or " } else { "" };
    format!("mend what its log names, on the host or, if it is a setting, in {more}{flags}; then run `kprov apply`")
}
