//! A cluster on one screen.

use jiff::Timestamp;
use kprov_cluster::diagnosis::{Finding, Status};

use super::count;
use crate::prelude::*;

/// With more nodes than this, those that are well are only counted.
const MOST_NODES: usize = 20;
const MOST_CERTIFICATES: usize = 5;
const LONGEST_PROBLEM: usize = 160;

pub fn text(status: &Status) -> String {
    let verdict = if status.healthy {
        style("Everything here is up.").green()
    } else {
        style("Something is wrong. `kprov doctor` looks for the cause.").red()
    };
    let sections = [nodes, etcd, super::backups::section, kubernetes, certificates, addons, reboots, unwiped, takeover]
        .map(|section| section(status));
    sections.into_iter().flatten().chain([format!("{}\n", verdict.bold())]).join("\n")
}

fn takeover(status: &Status) -> Vec<String> {
    let line =
        format!("Still kubeadm's: {}. `kprov apply` takes them over.\n", count(status.awaiting_takeover.len(), "host"));
    Vec::from_iter((!status.awaiting_takeover.is_empty()).then_some(line))
}

fn known(text: Option<&str>) -> String {
    one_line(text.unwrap_or("-"))
}

fn health(problem: Option<&str>, well: &str) -> String {
    problem.map_or(well.into(), |it| style(truncate_str(&one_line(it), LONGEST_PROBLEM, "…")).red().to_string())
}

fn table<const N: usize>(title: &str, heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    [format!("{}\n", style(one_line(title)).bold())].into_iter().chain(super::table::table(heads, rows)).collect()
}

fn nodes(status: &Status) -> Vec<String> {
    let mut nodes: Vec<_> = status.nodes.iter().collect();
    if nodes.len() > MOST_NODES {
        nodes.sort_by_key(|node| (node.problem.is_none(), !node.cordoned, node.runs == ["kubelet"]));
    }
    let rest = nodes.split_off(nodes.len().min(MOST_NODES));
    let rows = nodes.iter().map(|node| {
        [
            one_line(&node.name),
            one_line(&node.address),
            node.runs.join(",")
                + &node.pool.as_deref().map(|pool| format!(" ({})", one_line(pool))).unwrap_or_default(),
            if node.reachable { "up" } else { "down" }.into(),
            known(node.kubernetes) + if node.cordoned { ",cordoned" } else { "" },
            known(node.kubelet_version.as_deref()),
            health(node.problem.as_deref(), ""),
        ]
    });
    let mut out = table("Nodes", ["NAME", "ADDRESS", "RUNS", "SSH", "KUBERNETES", "VERSION", ""], rows);
    let mut alike = BTreeMap::new();
    for node in rest {
        *alike.entry((node.reachable, node.kubernetes, node.kubelet_version.as_deref())).or_insert(0) += 1;
    }
    for ((reachable, state, version), number) in alike {
        let ssh = if reachable { "up" } else { "down" };
        out += &format!("  and {number} more: {ssh}, {}, {}\n", known(state), known(version));
    }
    Vec::from_iter((!nodes.is_empty()).then_some(out))
}

fn etcd(status: &Status) -> Vec<String> {
    let clusters = status.etcd.iter().map(|etcd| {
        let well = etcd.members.iter().filter(|member| member.problem.is_none()).count();
        let summary = format!("{well} of {} healthy", count(etcd.members.len(), "member"));
        let rows = etcd.members.iter().map(|member| {
            let role = match &etcd.leader {
                _ if member.learner => "learner",
                Some(leader) if *leader == member.name => "leader",
                Some(_) if member.problem.is_none() => "follower",
                _ => "-",
            };
            let (id, version) = (known(member.id.as_deref()), known(member.version.as_deref()));
            [one_line(&member.name), id, role.into(), version, health(member.problem.as_deref(), "healthy")]
        });
        let title = format!("etcd {}: {}", etcd.name, etcd.problem.as_ref().unwrap_or(&summary));
        let advice = etcd.advice.iter().map(|advice| format!("  {}\n", style(one_line(advice)).yellow()));
        table(&title, ["MEMBER", "ID", "ROLE", "VERSION", "HEALTH"], rows) + &advice.collect::<String>()
    });
    clusters.collect()
}

fn kubernetes(status: &Status) -> Vec<String> {
    let clusters = status.kubernetes.iter().map(|cluster| {
        let rows = cluster.servers.iter().map(|server| {
            [one_line(&server.host), known(server.version.as_deref()), health(server.problem.as_deref(), "ready")]
        });
        let title = format!("Kubernetes {}: {}", cluster.name, cluster.endpoint);
        let mut out = table(&title, ["API SERVER", "VERSION", "HEALTH"], rows);
        if cluster.problem.is_some() && cluster.servers.iter().all(|server| server.problem.is_none()) {
            out += &format!("  {}\n", health(cluster.problem.as_deref(), ""));
        }
        out
    });
    clusters.collect()
}

fn certificates(status: &Status) -> Vec<String> {
    let all = &status.certificates;
    let first_leaf = all.iter().position(|cert| !cert.authority);
    let notable = all.iter().enumerate().filter(|(at, cert)| cert.authority || Some(*at) == first_leaf);
    let rows = notable.take(MOST_CERTIFICATES).map(|(_, cert)| {
        let days = usize::try_from(cert.expires.duration_since(Timestamp::now()).as_hours() / 24).unwrap_or(0);
        let left = if cert.expired { "expired".to_owned() } else { count(days, "day") };
        let name = if cert.authority { cert.name.clone() } else { format!("{} (the first leaf to expire)", cert.name) };
        let urgent = (cert.expired || cert.expires_soon).then_some(&*left);
        [one_line(&name), cert.expires.strftime("%F").to_string(), health(urgent, &left)]
    });
    let (expired, soon) = (all.iter().filter(|cert| cert.expired), all.iter().filter(|cert| cert.expires_soon));
    let title = format!("Certificates: {}, {} expired, {} near their end", all.len(), expired.count(), soon.count());
    Vec::from_iter((!all.is_empty()).then(|| table(&title, ["NAME", "EXPIRES", "LEFT"], rows)))
}

fn addons(status: &Status) -> Vec<String> {
    let rows = status.addons.iter().map(|addon| {
        let pods = addon.pods_available.zip(addon.pods_wanted);
        let pods = pods.map_or("-".into(), |(available, wanted)| format!("{available}/{wanted}"));
        [one_line(&addon.name), addon.objects.to_string(), pods, health(addon.problem.as_deref(), "ok")]
    });
    Vec::from_iter((!status.addons.is_empty()).then(|| table("Add-ons", ["NAME", "OBJECTS", "PODS", "HEALTH"], rows)))
}

fn reboots(status: &Status) -> Vec<String> {
    let lines: String =
        status.reboots.lines().iter().map(|line| format!("  {}\n", style(one_line(line)).yellow())).collect();
    Vec::from_iter((!lines.is_empty()).then(|| format!("{}\n{lines}", style("Reboots").bold())))
}

fn unwiped(status: &Status) -> Vec<String> {
    let line = |host: &Finding| format!("  {}\n    {}\n", one_line(&host.cause), one_line(&host.fix));
    let lines: String = status.unwiped_hosts.iter().map(line).collect();
    Vec::from_iter((!lines.is_empty()).then(|| format!("{}\n{lines}", style("Removed hosts").bold())))
}
