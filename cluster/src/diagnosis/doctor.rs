//! The walk: each link stands on those before it, so it ends at the first that is broken.

use futures::FutureExt as _;
use futures::future::LocalBoxFuture;
use kprov_kubernetes::kubernetes::health::Part;

use super::hosts::{self, Hosts};
use super::prelude::*;
use super::{addons, api, certificates, cluster_dns, etcd, health, names, nodes};

/// For a link whose hosts answered a moment ago, and now hang.
const LINK_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Broken,
    /// The state has nothing of the kind.
    Absent,
    /// An earlier link is broken.
    NotChecked,
}

#[derive(Serialize)]
pub struct Link {
    pub name: &'static str,
    pub verdict: Verdict,
    pub checks: usize,
}

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    pub broken_link: Option<&'static str>,
    pub links: Vec<Link>,
    /// Those of the broken link, the likeliest cause first.
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

pub async fn diagnose(subject: &Subject) -> Result<Diagnosis> {
    let hosts = &Hosts::new(subject);
    // One look serves both links.
    let faults = tokio::sync::OnceCell::new();
    let health = async |chosen| health::check(subject, faults.get_or_init(|| health::faults(subject)).await, chosen);
    let nodes = async {
        let mut checked = each(subject, nodes::check).await;
        if checked.faults.is_empty() {
            checked.faults = health(|part| part < Part::Traffic).await.faults;
        }
        checked
    };
    let links: [(&str, LocalBoxFuture<Checked>); 14] = [
        ("dns", names::check(subject, hosts).boxed_local()),
        ("ssh", hosts.check_ssh().boxed_local()),
        ("files", hosts.check_files().boxed_local()),
        ("tls", async { certificates::check(subject, hosts.certificates().await).await }.boxed_local()),
        ("etcd", each(subject, etcd::check).boxed_local()),
        ("api", api::check_servers(subject, hosts).boxed_local()),
        ("services", hosts.check_services().boxed_local()),
        ("endpoint", each(subject, api::check_endpoint).boxed_local()),
        ("nodes", nodes.boxed_local()),
        ("cluster-dns", each(subject, cluster_dns::check).boxed_local()),
        ("traffic", health(|part| part == Part::Traffic).boxed_local()),
        ("add-ons", addons::check(subject).boxed_local()),
        ("gates", hosts::check_gates(subject).boxed_local()),
        ("apply", async { unfinished(subject) }.boxed_local()),
    ];
    let mut diagnosis = Diagnosis::default();
    let (vital, last_vital) = (vital(subject), links.iter().position(|(name, _)| *name == "api").unwrap_or_default());
    let is_vital = |fault: &Finding| vital.is_empty() || fault.resource.is_empty() || vital.contains(&fault.resource);
    // A fault that the control plane doesn't stand on must not hide one that it does.
    let mut settled = false;
    for (at, (name, check)) in links.into_iter().enumerate() {
        if diagnosis.broken_link.is_some() && (settled || at > last_vital) {
            diagnosis.links.push(Link { name, verdict: Verdict::NotChecked, checks: 0 });
            continue;
        }
        let mut checked = tokio::time::timeout(LINK_TIMEOUT, check).await.unwrap_or_else(|_| hung(name));
        let verdict = match (checked.faults.len(), checked.count) {
            (0, 0) => Verdict::Absent,
            (0, _) => Verdict::Ok,
            _ => Verdict::Broken,
        };
        diagnosis.links.push(Link { name, verdict, checks: checked.count });
        checked.faults.sort_by_key(|fault| !is_vital(fault));
        settled = checked.faults.first().is_some_and(|fault| at + 1 >= last_vital || is_vital(fault));
        if settled || (verdict == Verdict::Broken && diagnosis.broken_link.is_none()) {
            diagnosis.broken_link = Some(name);
            diagnosis.warnings.extend(std::mem::replace(&mut diagnosis.findings, checked.faults));
        }
        diagnosis.warnings.extend(checked.warnings);
    }
    subject.ensure_readable()?;
    diagnosis.healthy = diagnosis.broken_link.is_none();
    ensure!(
        !diagnosis.healthy || diagnosis.links.iter().any(|link| link.verdict == Verdict::Ok && link.name != "apply"),
        "the state has no host, cluster, certificate or DNS record that can be checked; `kprov drift` checks the rest"
    );
    for finding in diagnosis.findings.iter_mut().chain(&mut diagnosis.warnings) {
        // A private key spans lines.
        finding.evidence = subject.secrets.hide(&finding.evidence.join("\n")).lines().map(str::to_owned).collect();
        subject.secrets.hide_in_names([&mut finding.cause, &mut finding.fix]);
    }
    Ok(diagnosis)
}

/// A link that is checked cluster by cluster.
async fn each<R: Typed>(subject: &Subject, check: impl AsyncFn(&Subject, &Item<R>) -> Checked) -> Checked {
    together(subject.created().map(|cluster| check(subject, cluster))).await.into_iter().collect()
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
    Checked::of(1, [Finding { cause, resource: String::new(), evidence: Vec::new(), fix }])
}

/// All that exists may be well, and the cluster still be only half made.
fn unfinished(subject: &Subject) -> Checked {
    let open =
        subject.everything().filter(|item| !item.created || item.object.tainted || !item.object.pending.is_empty());
    let findings = open.map(|item| {
        let why = if item.created && !item.object.tainted {
            format!("it waits to be updated for: {}", item.object.pending.join(", "))
        } else {
            "its creation was started and never completed".to_owned()
        };
        let fix = "run `kprov apply` to carry on, unless one is running now";
        Finding::new(item, format!("an apply has not finished with {}", item.address), fix).seen(why)
    });
    Checked::of(subject.everything().count(), findings)
}
