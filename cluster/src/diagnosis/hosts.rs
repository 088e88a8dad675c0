//! The links that are on hosts: SSH, files and units.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use kprov_contract::Observed;
use kprov_contract::Trigger;
use kprov_host::gates::Gates;
use kprov_host::host::{HostProvider, remains};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;
use kprov_ssh::{Failure, unit_name};
use tokio::sync::OnceCell;

use super::certificates::Delivered;
use super::finding::{Checked, Finding};
use super::subject::{Entry, Subject};
use super::{PATIENCE, listed, promptly, together};

const LOG_LINES: usize = 12;

/// Why a host cannot be used.
pub struct Unreachable {
    pub why: String,
    /// It answers, but not with the right key or not to ours.
    refused: bool,
}

/// What the hosts say. Each is asked once, when a link first needs it.
pub struct Hosts<'a> {
    subject: &'a Subject,
    unreachable: OnceCell<HashMap<&'a str, Unreachable>>,
    contents: OnceCell<Vec<(&'a Entry, Result<Observed>)>>,
    certificates: OnceCell<Delivered<'a>>,
}

impl<'a> Hosts<'a> {
    pub fn new(subject: &'a Subject) -> Hosts<'a> {
        Hosts { subject, unreachable: OnceCell::new(), contents: OnceCell::new(), certificates: OnceCell::new() }
    }

    /// By the host's name.
    pub async fn unreachable(&self) -> &HashMap<&'a str, Unreachable> {
        let subject = self.subject;
        let contact = |host: &'a Entry| async move {
            let tried = promptly(async { Ok(subject.pool.host_of_untyped(host)?.check(":").await) }).await;
            let trouble = match tried {
                Ok(Ok(_)) => return None,
                Ok(Err(error)) => Unreachable {
                    refused: matches!(error.downcast_ref(), Some(Failure::Refused(_))),
                    why: error.root_cause().to_string(),
                },
                Err(why) => Unreachable { why, refused: false },
            };
            Some((host.text("name"), trouble))
        };
        let all = || async {
            together(subject.all_untyped("ssh_host").iter().map(contact)).await.into_iter().flatten().collect()
        };
        self.unreachable.get_or_init(all).await
    }

    async fn contents(&self, kind: &str) -> Vec<(&'a Entry, &Result<Observed>)> {
        let subject = self.subject;
        let read = || async {
            let commands = subject.all_untyped("host_command").iter().filter(|command| is_groundwork(subject, command));
            let items =
                subject.all_untyped("host_file").iter().chain(subject.all_untyped("host_service")).chain(commands);
            subject.read_untyped(HostProvider::new(subject.pool.clone()), items).await
        };
        let all = self.contents.get_or_init(read).await.iter();
        all.filter(|(item, _)| &*item.address.kind == kind).map(|(item, seen)| (*item, seen)).collect()
    }

    pub async fn certificates(&self) -> &Delivered<'a> {
        self.certificates.get_or_init(|| Delivered::read(self.subject)).await
    }

    pub async fn check_ssh(&self) -> Checked {
        let (subject, unreachable) = (self.subject, self.unreachable().await);
        let hosts = subject.all_untyped("ssh_host").iter();
        let mut down: Vec<_> = hosts.filter_map(|host| Some((host, unreachable.get(host.text("name"))?))).collect();
        // A bastion comes before the hosts behind it.
        down.sort_by_key(|(host, _)| !host.attr("bastion").is_null());
        let by_id: HashMap<_, _> = subject.everything().map(|item| (item.text("id"), item)).collect();
        let findings = down.into_iter().map(|(host, trouble)| {
            let fix = match host.attr("machine_id").as_str().and_then(|id| by_id.get(id)) {
                _ if trouble.refused => {
                    "put the key, user or sudo rule right on the machine, or in the configuration".into()
                }
                Some(machine) => format!(
                    "start the machine or mend the network to it; if it is lost, run `kprov apply -replace='{}'`",
                    machine.address
                ),
                None => "start the machine and its sshd, or mend the network to it".to_owned(),
            };
            let verb = if trouble.refused { "cannot be logged in to" } else { "cannot be reached" };
            Finding::new(host, format!("{} {verb} over SSH", host.text("name")), fix).seen(&trouble.why)
        });
        Checked { warnings: unwiped(subject), ..Checked::of(subject.all_untyped("ssh_host").len(), findings) }
    }

    pub async fn check_files(&self) -> Checked {
        let mut checked = Checked::default();
        for (file, seen) in self.contents("host_file").await {
            checked.absorb(self.judge_file(file, seen).await);
        }
        for (service, seen) in self.contents("host_service").await {
            let Ok(Observed::Present(found) | Observed::Failing(found, _)) = seen else { continue };
            // State still has the old unit of an update that failed. Its log will say more.
            let updating = service.object.pending.iter().any(|reason| Trigger::parse(reason) == Trigger::Unfinished);
            if service.created && !updating && found.attr("unit") != service.attr("unit") {
                let state = if found.text("unit").is_empty() { "is missing" } else { "has been changed" };
                let (unit, host) = (unit_name(service.text("name")), self.subject.host_name_untyped(service));
                let cause = format!("the unit file of {unit} on {host} {state}");
                checked.faults.push(Finding::new(service, cause, "run `kprov apply` to deliver it again"));
            }
        }
        for (command, seen) in self.contents("host_command").await {
            checked.absorb(judge_gate(self.subject, command, seen));
        }
        // Another machine may have applied the configuration, so these need not be here.
        for file in ["local_file", "local_sensitive_file"].iter().flat_map(|kind| self.subject.all_untyped(kind)) {
            if !self.subject.ctx.dir().join(file.text("filename")).exists() {
                let cause = format!("{} is missing on this machine", file.text("filename"));
                checked.warnings.push(Finding::new(file, cause, "run `kprov apply` to write it"));
            }
        }
        checked
    }

    async fn judge_file(&self, file: &Entry, seen: &Result<Observed>) -> Checked {
        let place = format!("{} on {}", file.text("path"), self.subject.host_name_untyped(file));
        let fault = |state: &str, evidence: &str| {
            let fix = "run `kprov apply` to deliver it again";
            let finding = Finding::new(file, format!("{place} {state}"), fix).seen(evidence);
            Checked::of(1, [finding.seen(self.readers(file))])
        };
        match seen {
            Err(error) => fault("cannot be read", &format!("{error:#}")),
            Ok(Observed::Gone) => fault("is missing", "there is no such file"),
            Ok(Observed::Failing(_, why)) => fault("has been replaced", why),
            Ok(Observed::Present(found)) if found.attr("sha256") != file.attr("sha256") => {
                // The TLS link can say what is wrong with it.
                if self.certificates().await.is_invalid(file) {
                    return Checked::of(1, []);
                }
                fault("has been changed", "its SHA-256 is not that of what kprov delivered")
            }
            Ok(Observed::Present(found)) => {
                let changed = ["mode", "owner", "group"].into_iter().filter(|name| found.attr(name) != file.attr(name));
                let warnings = changed.map(|name| {
                    let cause = format!("the {name} of {place} has been changed to {}", found.text(name));
                    Finding::new(file, cause, "run `kprov apply` to set it back")
                });
                Checked { warnings: warnings.collect(), ..Checked::of(1, []) }
            }
        }
    }

    /// Evidence of what needs a file, or nothing.
    pub fn readers(&self, file: &Value) -> String {
        let reads = |service: &&Entry| {
            let mut paths = service.texts("files").chain(service.texts("reload_files"));
            service.attr("host") == file.attr("host") && paths.any(|path| path == file.text("path"))
        };
        match listed(
            self.subject.all_untyped("host_service").iter().filter(reads).map(|unit| unit_name(unit.text("name"))),
        ) {
            units if units.is_empty() => units,
            units => format!("it is read by {units}"),
        }
    }

    /// The services that should run and don't, each after those that it waits for.
    async fn stopped(&self) -> Vec<&'a Entry> {
        let runs = |seen: &Result<Observed>| matches!(seen, Ok(Observed::Present(found)) if found.flag("running"));
        let services = self.contents("host_service").await.into_iter();
        let mut stopped: Vec<_> =
            services.filter(|(service, seen)| service.flag("running") && !runs(seen)).map(|(item, _)| item).collect();
        stopped.sort_by_cached_key(|service| self.subject.upstream(service).len());
        stopped
    }

    /// By the ID of each host, what is wrong with the lowest of its services that doesn't run.
    pub async fn unit_troubles(&self) -> HashMap<&'a str, String> {
        let Ok(services) = tokio::time::timeout(PATIENCE, self.contents("host_service")).await else {
            return HashMap::new();
        };
        let troubles = services.into_iter().filter_map(|(service, seen)| {
            let why = match seen {
                Ok(Observed::Failing(_, why)) => why.clone(),
                Ok(Observed::Present(found)) if service.flag("running") && !found.flag("running") => {
                    format!("{} is stopped", unit_name(service.text("name")))
                }
                _ => return None,
            };
            Some((service, why))
        });
        let mut troubles: Vec<_> = troubles.collect();
        troubles.sort_by_cached_key(|(service, _)| Reverse(self.subject.upstream(service).len()));
        troubles.into_iter().map(|(service, why)| (service.text("host"), why)).collect()
    }

    /// The first stopped service on the host of `gate` that is `unit`, or that `unit` waits for there.
    pub async fn stopped_beneath(&self, gate: &Value, unit: &str) -> Option<Finding> {
        let here = |service: &&Entry| service.attr("host") == gate.attr("host");
        let mut services = self.subject.all_untyped("host_service").iter().filter(here);
        let top = services.find(|service| unit_name(service.text("name")) == unit_name(unit))?;
        let beneath = self.subject.upstream(top);
        let mut stopped = self.stopped().await.into_iter().filter(here);
        let first = stopped.find(|service| service.address == top.address || beneath.contains(&service.address))?;
        Some(unit_finding(self.subject, first, first.text("name")).await)
    }

    pub async fn check_services(&self) -> Checked {
        let stopped = self.stopped().await.into_iter();
        let faults = together(stopped.map(|service| unit_finding(self.subject, service, service.text("name")))).await;
        let mut checked = Checked::of(self.subject.all_untyped("host_service").len(), faults);
        for (service, seen) in self.contents("host_service").await {
            let Ok(Observed::Present(found)) = seen else { continue };
            let state = match () {
                () if found.flag("needs_restart") => "has not been restarted since its files changed",
                () if service.flag("enabled") && !found.flag("enabled") => "will not start at boot",
                () => continue,
            };
            let cause =
                format!("{} on {} {state}", unit_name(service.text("name")), self.subject.host_name_untyped(service));
            checked.warnings.push(Finding::new(service, cause, "run `kprov apply`"));
        }
        checked
    }
}

/// The last log lines of a unit on an object's host, as evidence.
pub async fn log(subject: &Subject, object: &Value, unit: &str) -> String {
    let Ok(host) = subject.host_untyped(object) else { return String::new() };
    format!("last log lines of {}:\n{}", unit_name(unit), host.journal(unit, LOG_LINES).await)
}

/// The finding for a unit on an item's host that doesn't run.
pub async fn unit_finding(subject: &Subject, item: &Entry, unit: &str) -> Finding {
    let (unit, host) = (unit_name(unit), subject.host_name_untyped(item));
    let state = promptly(async { subject.host_untyped(item)?.unit(&unit).await }).await;
    let mend = "mend what its log names; `kprov apply` then starts it and waits for it".to_owned();
    let (verb, fix) = match &state {
        Ok(state) if state.load == "not-found" => ("is not installed", "run `kprov apply` to install it".to_owned()),
        Ok(state) if state.active == "inactive" || state.sub.starts_with("stop") => {
            ("is stopped", format!("run `kprov apply`, or `kprov ssh {host} -- sudo systemctl start {unit}`"))
        }
        Ok(state) if state.frozen => ("is frozen", "run `kprov apply`, which restarts it".to_owned()),
        Ok(state) if state.has_crashed() || state.restarts > 0 => ("keeps failing", mend),
        Ok(_) => ("has not finished starting", mend),
        Err(_) => ("cannot be looked at", "check that systemd answers there".to_owned()),
    };
    let evidence = state.map_or_else(|why| why, |state| format!("systemd says that it is {state}"));
    Finding::new(item, format!("{unit} on {host} {verb}"), fix).seen(evidence).seen(log(subject, item, &unit).await)
}

/// Whether a command's check stands on no service, so that its failure is no symptom of one.
fn is_groundwork(subject: &Subject, command: &Entry) -> bool {
    !command.attr("check").is_null() && subject.upstream(command).iter().all(|earlier| &*earlier.kind != "host_service")
}

/// The gates and checks that may stand on anything else.
pub async fn check_gates(subject: &Subject) -> Checked {
    let commands = subject.all_untyped("host_command").iter();
    let commands = commands.filter(|command| !command.attr("check").is_null() && !is_groundwork(subject, command));
    let gates = subject.all_untyped("gate_tcp").iter().chain(subject.all_untyped("gate_http"));
    let providers = (HostProvider::new(subject.pool.clone()), Gates(subject.pool.clone()));
    let (mut all, gates) =
        tokio::join!(subject.read_untyped(providers.0, commands), subject.read_untyped(providers.1, gates));
    all.extend(gates);
    all.sort_by_cached_key(|(item, _)| subject.upstream(item).len());
    all.iter().map(|(item, seen)| judge_gate(subject, item, seen)).collect()
}

fn judge_gate(subject: &Subject, gate: &Entry, seen: &Result<Observed>) -> Checked {
    let why = match seen {
        Ok(Observed::Failing(_, why)) => why.clone(),
        Ok(_) => return Checked::of(1, []),
        Err(error) => format!("{error:#}"),
    };
    let place = if gate.attr("host").is_null() { "this machine".into() } else { subject.host_name_untyped(gate) };
    let (what, fix) = match gate.attr("url").as_str().or(gate.attr("address").as_str()) {
        Some(target) => (format!("{target} does not answer as it should from"), "mend that server, or the way to it"),
        None => (format!("the check of {}.{} fails on", gate.address.kind, gate.address.name), "run `kprov apply`"),
    };
    let mut finding = Finding::new(gate, format!("{what} {place}"), fix).seen(why);
    finding.evidence.extend(gate.texts("provides").map(|fact| format!("it stands for: {fact}")));
    Checked::of(1, [finding])
}

/// The removed hosts that still hold what kprov put on them.
pub fn unwiped(subject: &Subject) -> Vec<Finding> {
    let findings = subject.all_untyped(remains::KIND).iter().map(|item| {
        let (cause, fix) =
            remains::describe(&item.address, item, subject.all_untyped("tls_signer").iter().map(|it| &**it));
        Finding::new(item, cause, fix.replace('\n', "; "))
    });
    findings.collect()
}
