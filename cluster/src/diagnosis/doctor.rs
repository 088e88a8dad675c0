//! The walk: it checks every link that can be reached, and keeps the faults that no earlier one explains.

use kprov_host::host::HostTrial;
use kprov_kubernetes::kubernetes::health::Part;

use super::hosts::{self, Hosts};
use super::inputs::{Input, Setting};
use super::prelude::*;
use super::{addons, api, backups, certificates, cluster_dns, etcd, health, names, nodes};

/// For a link whose hosts answered a moment ago, and now hang.
const LINK_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Broken,
    /// The state has nothing of the kind.
    Absent,
    /// An earlier link is broken, so it could not be checked, or it fails only because of that.
    NotChecked,
}

#[derive(Serialize)]
pub struct Link {
    pub name: &'static str,
    pub verdict: Verdict,
    pub checks: usize,
    /// How many of its faults only follow from a finding, and so are not listed.
    pub consequences: usize,
}

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    /// The first that etcd or the API servers stand on, or else the first.
    pub broken_link: Option<&'static str>,
    pub links: Vec<Link>,
    /// Those of `broken_link`, the likeliest cause first.
    pub findings: Vec<Finding>,
    /// Those of the other broken links. None of them follows from another finding.
    pub other_findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

/// The links, each standing on some of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Dns,
    Ssh,
    Files,
    Tls,
    Etcd,
    Api,
    Services,
    Endpoint,
    Nodes,
    ClusterDns,
    Traffic,
    Addons,
    Backups,
    Gates,
    Apply,
}

const STAGES: [(Stage, &str); 15] = [
    (Stage::Dns, "dns"),
    (Stage::Ssh, "ssh"),
    (Stage::Files, "files"),
    (Stage::Tls, "tls"),
    (Stage::Etcd, "etcd"),
    (Stage::Api, "api"),
    (Stage::Services, "services"),
    (Stage::Endpoint, "endpoint"),
    (Stage::Nodes, "nodes"),
    (Stage::ClusterDns, "cluster-dns"),
    (Stage::Traffic, "traffic"),
    (Stage::Addons, "add-ons"),
    (Stage::Backups, "backups"),
    (Stage::Gates, "gates"),
    (Stage::Apply, "apply"),
];

struct Walk<'a> {
    subject: &'a Subject,
    hosts: Hosts<'a>,
    /// One look serves the nodes and the traffic.
    health: tokio::sync::OnceCell<health::Faults<'a>>,
    damage: Damage,
    causes: Vec<(Stage, Finding)>,
}

impl Walk<'_> {
    async fn check(&self, stage: Stage) -> Checked {
        let Walk { subject, hosts, damage, .. } = self;
        let health = async |chosen| {
            let faults = self.health.get_or_init(|| health::faults(subject, damage)).await;
            health::check(subject, damage, faults, chosen).await
        };
        match stage {
            Stage::Dns => names::check(subject, hosts).await,
            Stage::Ssh => hosts.check_ssh().await,
            Stage::Files => hosts.check_files().await,
            Stage::Tls => certificates::check(subject, hosts.certificates().await).await,
            Stage::Etcd => {
                let looks = subject.created().map(|cluster| etcd::check(subject, damage, cluster));
                together(looks).await.into_iter().collect()
            }
            Stage::Api => api::check_servers(subject, hosts, damage).await,
            Stage::Services => hosts.check_services().await,
            Stage::Endpoint => self.each(api::check_endpoint).await,
            Stage::Nodes => {
                let mut checked = self.each(nodes::check).await;
                checked.faults.extend(health(|part| part < Part::Traffic).await.faults);
                checked
            }
            Stage::ClusterDns => self.each(cluster_dns::check).await,
            Stage::Traffic => health(|part| part == Part::Traffic).await,
            Stage::Addons => addons::check(subject, damage).await,
            Stage::Backups => backups::check(subject).await,
            Stage::Gates => hosts::check_gates(subject).await,
            // A fault is what ends an apply early.
            Stage::Apply if damage.has(&Piece::Anything) => Checked::skipped(),
            Stage::Apply => unfinished(subject),
        }
    }

    /// A link that is checked cluster by cluster, through the API.
    async fn each(&self, check: impl AsyncFn(&Subject, &Damage, &Item<Cluster>) -> Checked) -> Checked {
        let looks = self.subject.created::<Cluster>().map(async |cluster| {
            match self.damage.has(&Piece::Api(id_of(&cluster.id))) {
                true => Checked::skipped(),
                false => check(self.subject, &self.damage, cluster).await,
            }
        });
        together(looks).await.into_iter().collect()
    }

    /// Keeps a fault unless it follows from an earlier one, and says whether it did.
    fn admit(&mut self, stage: Stage, mut fault: Finding) -> bool {
        let cause = self.damage.cause_of(&fault.unless);
        self.damage.add(std::mem::take(&mut fault.breaks), cause.unwrap_or(self.causes.len()));
        match cause {
            Some(cause) => {
                let evidence = &mut self.causes[cause].1.evidence;
                evidence.extend(fault.stakes.filter(|stakes| !evidence.contains(stakes)));
            }
            None => self.causes.push((stage, fault)),
        }
        cause.is_none()
    }
}

pub async fn diagnose(subject: &Subject) -> Result<Diagnosis> {
    let (hosts, mut diagnosis) = (Hosts::new(subject), Diagnosis::default());
    let mut walk = Walk { subject, hosts, health: Default::default(), damage: Damage::default(), causes: Vec::new() };
    for (stage, link) in STAGES {
        let checked = tokio::time::timeout(LINK_TIMEOUT, Box::pin(walk.check(stage))).await;
        let checked = checked.unwrap_or_else(|_| hung(link));
        let warnings = checked.warnings.into_iter().filter(|it| walk.damage.cause_of(&it.unless).is_none());
        diagnosis.warnings.extend(warnings.map(|warning| Finding { link, ..warning }));
        let faults = checked.faults.len();
        let causes: usize =
            checked.faults.into_iter().map(|fault| usize::from(walk.admit(stage, Finding { link, ..fault }))).sum();
        let verdict = match (causes, faults, checked.count) {
            (1.., ..) => Verdict::Broken,
            (_, 1.., _) => Verdict::NotChecked,
            (.., 1..) => Verdict::Ok,
            _ if checked.skipped => Verdict::NotChecked,
            _ => Verdict::Absent,
        };
        let checks = if verdict == Verdict::NotChecked { 0 } else { checked.count };
        diagnosis.links.push(Link { name: link, verdict, checks, consequences: faults - causes });
    }
    // What the control plane stands on is the first to mend.
    let (vital, mut causes) = (vital(subject), walk.causes);
    causes.sort_by_key(|(stage, fault)| match stage {
        Stage::Etcd | Stage::Api => false,
        _ => *stage > Stage::Api || !(vital.is_empty() || fault.resource.is_empty() || vital.contains(&fault.resource)),
    });
    diagnosis.broken_link = causes.first().map(|(_, first)| first.link);
    (diagnosis.findings, diagnosis.other_findings) =
        causes.into_iter().map(|(_, cause)| cause).partition(|cause| Some(cause.link) == diagnosis.broken_link);
    subject.ensure_readable()?;
    diagnosis.healthy = diagnosis.broken_link.is_none();
    ensure!(
        !diagnosis.healthy || diagnosis.links.iter().any(|link| link.verdict == Verdict::Ok && link.name != "apply"),
        "the state has no host, cluster, certificate or DNS record that can be checked; `kprov drift` checks the rest"
    );
    for finding in diagnosis.findings.iter_mut().chain(&mut diagnosis.other_findings).chain(&mut diagnosis.warnings) {
        // A private key spans lines.
        finding.evidence = subject.secrets.hide(&finding.evidence.join("\n")).lines().map(str::to_owned).collect();
        subject.secrets.hide_in_names([&mut finding.cause, &mut finding.fix]);
    }
    Ok(diagnosis)
}

/// The addresses of all that etcd and the API servers waited for.
fn vital(subject: &Subject) -> HashSet<String> {
    let tops =
        subject.all::<Join>().iter().map(|it| &it.entry).chain(subject.all::<ApiGate>().iter().map(|it| &it.entry));
    tops.flat_map(|top| subject.upstream(top)).map(ToString::to_string).collect()
}

fn hung(link: &str) -> Checked {
    let cause = format!("the checks of {link} did not end within {LINK_TIMEOUT:?}");
    let fix = "look for a host that is overloaded or whose disk hangs; `kprov status` shows which ones answer".into();
    Checked::of(1, [Finding { cause, fix, ..Finding::default() }.unless([Piece::Anything])])
}

/// All that exists may be well, and the cluster still be only half made.
fn unfinished(subject: &Subject) -> Checked {
    let open =
        subject.everything().filter(|item| !item.created || item.object.tainted || !item.object.pending.is_empty());
    let findings = open.sorted_by_cached_key(|item| suspect(item).is_none()).map(|item| {
        let why = if item.created && !item.object.tainted {
            format!("it waits to be updated for: {}", item.object.pending.join(", "))
        } else {
            "its creation was started and never completed".to_owned()
        };
        let carry_on = "run `kprov apply` to carry on, unless one is running now";
        let fix = match suspect(item) {
            Some(input) => format!("if the last apply failed here, it will again: correct {input} first; {carry_on}"),
            None => carry_on.to_owned(),
        };
        Finding::new(item, format!("an apply has not finished with {}", item.address), fix).seen(why)
    });
    Checked::of(subject.everything().count(), findings)
}

/// The input that a step is there to test, if it is such a step and was begun.
fn suspect(item: &Entry) -> Option<Input> {
    match &*item.address.kind {
        _ if !item.is_unfinished() => None,
        Manifests::TYPE_NAME => Some(Input::of_addon(&item.address, "")),
        HostTrial::TYPE_NAME => {
            let trial = Partial::<HostTrial>::of(&item.object.attributes);
            let setting = if trial.text(HostTrial::INPUT).is_some() { Setting::File } else { Setting::Flag };
            Some(Input::of_program(&item.address, trial.text(HostTrial::SERVICE)?, setting, ""))
        }
        _ => None,
    }
}
