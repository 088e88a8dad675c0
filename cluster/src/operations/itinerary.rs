//! A plan of reboots or patches, in words.

use kprov_contract::request::{Chore, Maintenance, Round, Work};
use kprov_host::host::maintenance::describe;

use crate::names::runs;
use crate::prelude::*;

pub fn description(Maintenance { chore, round, resumed, abandoned, work }: &Maintenance) -> String {
    let Round { command, began, boots } = round;
    let nodes = |number: usize| if number == 1 { "1 node".into() } else { format!("{number} nodes") };
    let done = boots.keys().filter(|host| !work.contains_key(*host)).count();
    match chore {
        _ if *abandoned => format!("This plan abandons `{command}`, begun at {began}, and reboots nothing."),
        _ if *resumed => format!(
            "This plan carries on `{command}`, begun at {began}. Done already: {}. Left: {}.",
            nodes(done),
            nodes(work.len())
        ),
        Chore::Reboot => format!("This plan reboots {}, in turns.", nodes(work.len())),
        Chore::Patch if work.is_empty() => "No node has updates to install or is waiting for a reboot.".into(),
        Chore::Patch => format!("This plan patches {}, in turns.", nodes(work.len())),
    }
}

/// Each package and each reason for a reboot once, under the hosts that have it.
pub fn details(maintenance: &Maintenance) -> Vec<String> {
    let packages = by_hosts(&maintenance.work, |work| work.packages.iter().map(describe).collect());
    let reasons = by_hosts(&maintenance.work, |work| work.reasons.clone());
    let packages = packages.into_iter().flat_map(|(hosts, packages)| {
        [format!("Updates on {hosts}:")].into_iter().chain(packages.into_iter().map(|package| format!("  {package}")))
    });
    let reasons =
        reasons.into_iter().map(|(hosts, reasons)| format!("A reboot is due on {hosts}: {}", reasons.join("; ")));
    packages.chain(reasons).collect()
}

/// What the hosts have, gathered by which of them have it.
pub fn by_hosts(all: &BTreeMap<String, Work>, read: impl Fn(&Work) -> Vec<String>) -> Vec<(String, Vec<String>)> {
    let (mut having, mut groups) = (BTreeMap::<_, Vec<&str>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (host, work) in all {
        read(work).into_iter().for_each(|text| having.entry(text).or_default().push(host));
    }
    having.into_iter().for_each(|(text, hosts)| groups.entry(hosts).or_default().push(text));
    groups.into_iter().map(|(hosts, texts)| (runs(hosts).join(", "), texts)).collect()
}
