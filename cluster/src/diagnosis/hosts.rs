//! The links that are on hosts: SSH, files and units.

use std::cmp::Reverse;

use kprov_core::{LocalFile, LocalSensitiveFile};
use kprov_host::gates::{Gate, GateHttp, GateTcp, Gates};
use kprov_host::host::{HostCommand, HostProvider, HostRemains, Ordering, remains};
use kprov_ssh::{Bastion, Failure};
use tokio::sync::OnceCell;

use super::certificates::Delivered;
use super::inputs::Input;
use super::prelude::*;
use super::subject::{Seen, paired};
use super::units::unit_finding;

/// Why a host cannot be used.
pub struct Unreachable {
    pub why: String,
    /// It answers, but not with the right key or not to ours.
    refused: bool,
}

/// What one probe of each host finds.
struct Contents<'a> {
    files: Seen<'a, HostFile>,
    services: Seen<'a, HostService>,
    groundwork: Seen<'a, HostCommand>,
}

/// What the hosts say. Each is asked once, when a link first needs it.
pub struct Hosts<'a> {
    subject: &'a Subject,
    unreachable: OnceCell<HashMap<&'a str, Unreachable>>,
    contents: OnceCell<Contents<'a>>,
    certificates: OnceCell<Delivered<'a>>,
}

impl<'a> Hosts<'a> {
    pub fn new(subject: &'a Subject) -> Hosts<'a> {
        Hosts { subject, unreachable: OnceCell::new(), contents: OnceCell::new(), certificates: OnceCell::new() }
    }

    /// By the host's name.
    pub async fn unreachable(&self) -> &HashMap<&'a str, Unreachable> {
        let subject = self.subject;
        let contact = |host: &'a Item<SshHost>| async move {
            let tried = promptly(async { Ok(subject.pool.host_of(host)?.check(":").await) }).await;
            let refused = matches!(&tried, Ok(Err(error)) if matches!(error.downcast_ref(), Some(Failure::Refused(_))));
            let why = tried.and_then(|answer| answer.map_err(|error| error.root_cause().to_string())).err()?;
            Some((&*host.name, Unreachable { why, refused }))
        };
        let all = || together(subject.all::<SshHost>().iter().map(contact));
        self.unreachable.get_or_init(|| async { all().await.into_iter().flatten().collect() }).await
    }

    /// The IDs of the hosts that cannot be used. Asking them again would only take time.
    async fn lost(&self) -> HashSet<&'a str> {
        let unreachable = self.unreachable().await;
        let lost = self.subject.all::<SshHost>().iter().filter(|host| unreachable.contains_key(&*host.name));
        lost.filter_map(|host| Some(&**host.id.known()?)).collect()
    }

    async fn contents(&self) -> &Contents<'a> {
        let subject = self.subject;
        let read = || async {
            let lost = self.lost().await;
            let answers = |on: &OnHost| !lost.contains(&*on.host);
            let files = subject.all::<HostFile>().iter().filter(|it| answers(&it.on)).collect_vec();
            let services = subject.all::<HostService>().iter().filter(|it| answers(&it.on)).collect_vec();
            let commands = subject.all::<HostCommand>().iter();
            let commands = commands.filter(|it| answers(&it.on) && is_groundwork(subject, it)).collect_vec();
            let entries = files.iter().map(|it| &it.entry).chain(services.iter().map(|it| &it.entry));
            let entries = entries.chain(commands.iter().map(|command| &command.entry));
            let provider = Arc::new(HostProvider::new(subject.pool.clone()));
            let seen = &mut subject.refresh(provider, entries).await.into_iter();
            let (files, services) = (paired(files, seen), paired(services, seen));
            Contents { files, services, groundwork: paired(commands, seen) }
        };
        self.contents.get_or_init(read).await
    }

    pub async fn certificates(&self) -> &Delivered<'a> {
        self.certificates.get_or_init(async || Delivered::read(self.subject, &self.lost().await).await).await
    }

    pub async fn check_ssh(&self) -> Checked {
        let (subject, unreachable) = (self.subject, self.unreachable().await);
        let hosts = subject.all::<SshHost>().iter();
        let mut down: Vec<_> = hosts.filter_map(|host| Some((host, unreachable.get(&*host.name)?))).collect();
        // A bastion comes before the hosts behind it.
        down.sort_by_key(|(host, _)| host.bastion.is_some());
        let by_id: HashMap<_, _> =
            subject.everything().filter_map(|it| Some((it.object.attributes.attr("id").as_str()?, it))).collect();
        let findings = down.into_iter().map(|(host, trouble)| {
            let fix = match host.machine_id.as_deref().and_then(|id| by_id.get(id)) {
                _ if trouble.refused => {
                    "put the key, user or sudo rule right on the machine; if the machine is as it should be, correct the \
                     configuration's user, key or host key"
                        .into()
                }
                None if host.entry.is_unfinished() => format!(
                    "no apply has reached it yet, so check {}; if that is right, start the machine and its sshd, or mend \
                     the network to it",
                    Input::of_host(&host.entry.address)
                ),
                Some(machine) => format!(
                    "start the machine or mend the network to it; if it is lost, run `kprov apply -replace='{}'`",
                    machine.address
                ),
                None => "start the machine and its sshd, or mend the network to it".to_owned(),
            };
            let verb = if trouble.refused { "cannot be logged in to" } else { "cannot be reached" };
            let finding = Finding::new(host, format!("{} {verb} over SSH", host.name), fix).seen(&trouble.why);
            let (own, address) = (Piece::Host(host.name.clone()), host.address.as_ref().unwrap_or(&host.name));
            let port = |bastion: &Bastion| bastion.port.as_ref().and_then(|port| port.parse().ok()).unwrap_or(22);
            let bastion = host.bastion.iter().flat_map(|it| [Piece::Door(it.address.clone(), port(it)), Piece::record(&it.address)]);
            let doors = [address, &host.name].map(|name| Piece::Door(name.clone(), host.port));
            let finding = finding.unless([own.clone(), Piece::record(address)]).unless(bastion);
            finding.breaks([own]).breaks(doors.into_iter().filter(|_| host.bastion.is_none())).on_host(&host.name)
        });
        Checked { warnings: unwiped(subject), ..Checked::of(subject.all::<SshHost>().len(), findings) }
    }

    pub async fn check_files(&self) -> Checked {
        let (subject, contents, mut checked) = (self.subject, self.contents().await, Checked::default());
        for (file, seen) in &contents.files {
            checked.absorb(self.judge_file(file, seen).await);
        }
        for (service, seen) in &contents.services {
            let Ok(Observed::Present(found) | Observed::Failing(found, _)) = seen else { continue };
            // State still has the old unit of an update that failed. Its log will say more.
            let text = found.inputs.unit.as_deref();
            if !service.entry.is_unfinished() && text != service.inputs.unit.as_deref() {
                let state = if text.is_none_or(|text| text.is_empty()) { "is missing" } else { "has been changed" };
                let cause = format!("the unit file of {} {state}", self.unit_on_host(service));
                let finding = Finding::new(service, cause, "run `kprov apply` to deliver it again");
                checked.faults.push(finding.on_host(&subject.host_name(&service.on.host)));
            }
        }
        for (command, seen) in &contents.groundwork {
            let (mut judged, host) = (judge_command(subject, command, seen), subject.host_name(&command.on.host));
            let grounded = |fault: Finding| fault.breaks([Piece::Groundwork(host.clone())]).on_host(&host);
            if !is_for_people(&command.entry) {
                judged.faults = judged.faults.into_iter().map(grounded).collect();
            }
            checked.absorb(judged);
        }
        checked.skipped = !self.unreachable().await.is_empty();
        // Another machine may have applied the configuration, so these need not be here.
        let plain = subject.all::<LocalFile>().iter().map(|it| (&it.entry, &it.file));
        for (entry, file) in plain.chain(subject.all::<LocalSensitiveFile>().iter().map(|it| (&it.entry, &it.file))) {
            if !subject.ctx.dir().join(&**file.filename).exists() {
                let cause = format!("{} is missing on this machine", *file.filename);
                checked.warnings.push(Finding::new(entry, cause, "run `kprov apply` to write it"));
            }
        }
        checked
    }

    fn unit_on_host(&self, service: &HostService) -> String {
        format!("{} on {}", unit_name(&service.name), self.subject.host_name(&service.on.host))
    }

    async fn judge_file(&self, file: &Item<HostFile>, seen: &Result<Observed<HostFile>>) -> Checked {
        let host = self.subject.host_name(&file.on.host);
        let place = format!("{} on {host}", file.path);
        let fault = |state: &str, evidence: &str| {
            let fix = "run `kprov apply` to deliver it again";
            let finding = Finding::new(file, format!("{place} {state}"), fix).seen(evidence);
            // A file breaks its own node at most. If that fails for it, the node's finding says what else follows.
            let finding = finding.breaks((!is_for_people(&file.entry)).then(|| Piece::OnHost(host.clone())));
            Checked::of(1, [finding.seen(self.subject.readers(file))])
        };
        let delivered = file.sha256.known().map(|it| &**it);
        match seen {
            Err(error) => fault("cannot be read", &format!("{error:#}")),
            Ok(Observed::Gone) => fault("is missing", "there is no such file"),
            Ok(Observed::Failing(_, why)) => fault("has been replaced", why),
            Ok(Observed::Present(found)) if found.sha256.known().map(|it| &**it) != delivered => {
                // The TLS link can say what is wrong with it.
                if self.certificates().await.is_invalid(&file.entry) {
                    return Checked::of(1, []);
                }
                fault("has been changed", "its SHA-256 is not that of what kprov delivered")
            }
            Ok(Observed::Present(found)) => {
                let (found, stored) = (found.write(file.view().whole()), file.view().whole());
                let names = [HostFile::MODE.name, HostFile::OWNER.name, HostFile::GROUP.name].into_iter();
                let warnings = names.filter(|name| found.attr(name) != stored.attr(name)).map(|name| {
                    let now = found.attr(name).as_str().unwrap_or("nothing");
                    let cause = format!("the {name} of {place} has been changed to {now}");
                    Finding::new(file, cause, "run `kprov apply` to set it back")
                });
                Checked { warnings: warnings.collect(), ..Checked::of(1, []) }
            }
        }
    }

    /// The services that should run and don't, each after those that it waits for.
    async fn stopped(&self) -> Vec<&'a Item<HostService>> {
        let services = self.contents().await.services.iter();
        let runs = |seen: &Result<Observed<HostService>>| matches!(seen, Ok(Observed::Present(it)) if it.running);
        let stopped = services.filter(|(it, seen)| it.running && !runs(seen)).map(|(service, _)| *service);
        stopped.sorted_by_cached_key(|service| self.subject.upstream(service).len()).collect()
    }

    /// By the ID of each host, what is wrong with the lowest of its services that doesn't run.
    pub async fn unit_troubles(&self) -> HashMap<&'a str, String> {
        let Ok(contents) = tokio::time::timeout(PATIENCE, self.contents()).await else { return HashMap::new() };
        let troubles = contents.services.iter().filter_map(|(service, seen)| match seen {
            Ok(Observed::Failing(_, why)) => Some((*service, why.clone())),
            Ok(Observed::Present(found)) if service.running && !found.running => {
                Some((*service, format!("{} is stopped", unit_name(&service.name))))
            }
            _ => None,
        });
        let troubles = troubles.sorted_by_cached_key(|(service, _)| Reverse(self.subject.upstream(service).len()));
        troubles.map(|(service, why)| (&*service.on.host, why)).collect()
    }

    /// The first stopped service on a host that is `unit`, or that `unit` waits for there.
    pub async fn stopped_beneath(&self, host: &Ref<SshHost>, unit: &str) -> Option<Finding> {
        let here = |service: &&Item<HostService>| service.on.host == *host;
        let top = self.subject.service(host, unit)?;
        let mut beneath = self.subject.upstream(top);
        beneath.insert(&top.entry.address);
        let first = self.stopped().await.into_iter().filter(here).find(|it| beneath.contains(&it.entry.address))?;
        Some(unit_finding(self.subject, first, host, &first.name, &[]).await)
    }

    pub async fn check_services(&self) -> Checked {
        let (stopped, services) = (self.stopped().await.into_iter(), &self.contents().await.services);
        let subject = self.subject;
        let looks = stopped.map(async |it| {
            // Whatever waited for the API may give up without it.
            let (mut needs, earlier) = (Vec::new(), subject.upstream(it));
            for gate in subject.all::<ApiGate>().iter().filter(|gate| earlier.contains(&gate.entry.address)) {
                needs.push(Piece::Api(gate.cluster.to_string()));
                needs.extend((gate.host == it.on.host).then(|| Piece::Server(subject.host_name(&gate.host))));
            }
            unit_finding(subject, it, &it.on.host, &it.name, &needs).await
        });
        let mut checked = Checked::of(services.len(), together(looks).await);
        checked.skipped = !self.unreachable().await.is_empty();
        for (service, seen) in services {
            let state = match seen {
                Ok(Observed::Present(found)) if found.needs_restart == Computed::Known(true) => {
                    "has not been restarted since its files changed"
                }
                Ok(Observed::Present(found)) if service.enabled && !found.enabled => "will not start at boot",
                _ => continue,
            };
            let cause = format!("{} {state}", self.unit_on_host(service));
            checked.warnings.push(Finding::new(service, cause, "run `kprov apply`"));
        }
        checked
    }
}

/// Whether a command's check stands on no service, so that its failure is no symptom of one.
fn is_groundwork(subject: &Subject, command: &Item<HostCommand>) -> bool {
    command.check.is_some() && subject.upstream(command).iter().all(|it| *it.kind != *HostService::TYPE_NAME)
}

/// The gates and checks that may stand on anything else.
pub async fn check_gates(subject: &Subject) -> Checked {
    let commands = subject.all::<HostCommand>().iter().filter(|it| it.check.is_some() && !is_groundwork(subject, it));
    let gates = Arc::new(Gates(subject.pool.clone()));
    let (commands, ports, urls) = tokio::join!(
        subject.read(Arc::new(HostProvider::new(subject.pool.clone())), commands),
        subject.read(gates.clone(), subject.all::<GateTcp>()),
        subject.read(gates, subject.all::<GateHttp>()),
    );
    let all = (commands.iter().map(|(it, seen)| (&it.entry, judge_command(subject, it, seen))))
        .chain(ports.iter().map(|(it, seen)| (&it.entry, judge_gate(subject, it, &it.gate, &it.address, seen))))
        .chain(urls.iter().map(|(it, seen)| (&it.entry, judge_gate(subject, it, &it.gate, &it.url, seen))));
    let ranked = all.map(|(entry, mut checked)| {
        let earlier = if checked.faults.is_empty() { HashSet::new() } else { subject.upstream(entry) };
        checked.faults.iter_mut().for_each(|it| it.unless.extend(earlier.iter().map(|&it| Piece::Object(it.clone()))));
        (earlier.len(), checked)
    });
    ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, checked)| checked).collect()
}

fn judge_command(subject: &Subject, command: &Item<HostCommand>, seen: &Result<Observed<HostCommand>>) -> Checked {
    let (address, host) = (&command.entry.address, subject.host_name(&command.on.host));
    let cause = format!("the check of {}.{} fails on {host}", address.kind, address.name);
    judge(Finding::new(command, cause, "run `kprov apply`"), &command.ordering, seen)
}

fn judge_gate<R>(subject: &Subject, item: &Item<R>, gate: &Gate, target: &str, seen: &Result<Observed<R>>) -> Checked {
    let cause = format!("{target} does not answer as it should from {}", subject.place(gate.host.as_ref()));
    judge(Finding::new(item, cause, "mend that server, or the way to it"), &gate.ordering, seen)
}

fn judge<R>(finding: Finding, ordering: &Ordering, seen: &Result<Observed<R>>) -> Checked {
    let stands_for = ordering.provides.iter().map(|fact| format!("it stands for: {fact}"));
    Checked::of(1, failure(seen).map(|why| stands_for.fold(finding.seen(why), Finding::seen)))
}

/// Why a gate does not hold.
pub fn failure<R>(seen: &Result<Observed<R>>) -> Option<String> {
    match seen {
        Ok(Observed::Failing(_, why)) => Some(why.clone()),
        Ok(_) => None,
        Err(error) => Some(format!("{error:#}")),
    }
}

/// The removed hosts that still hold what kprov put on them.
pub fn unwiped(subject: &Subject) -> Vec<Finding> {
    let findings = subject.all::<HostRemains>().iter().map(|item| {
        let (cause, fix) = remains::explain(&item.entry.address, item.view(), subject.all().iter().map(Item::view));
        Finding::new(item, cause, fix.replace('\n', "; "))
    });
    findings.collect()
}

/// Whether it is part of the tools that `kprov ssh` offers, which no node needs.
fn is_for_people(item: &Entry) -> bool {
    ["tool", "tools"].contains(&&*item.address.name) || item.address.key.to_string().ends_with("/node-tools\"]")
}
