//! The table of a cluster's nodes, and what the plan does to each.

use kprov_cluster::summary::{Fate, Node, Nodes, Traits};
use kprov_contract::Harm;

use super::brief::sign;
use crate::prelude::*;
use crate::render::{count, diff, grouped, table};

/// With more nodes than this, those that are alike share a row.
const MOST_ROWS: usize = 30;
const WIDEST_NAME: usize = 32;

pub fn table(nodes: &Nodes) -> Vec<String> {
    let rows = nodes.iter().map(row).collect_vec();
    let mut groups = (0..rows.len()).map(|at| vec![at]).collect_vec();
    // First whatever their addresses, and then whatever their sizes too.
    for columns in [&[0, 2, 4, 5, 6][..], &[0, 2, 5, 6]] {
        if groups.len() > MOST_ROWS {
            let alike = (0..rows.len()).map(|at| (columns.iter().map(|it| &rows[at][*it]).collect_vec(), at));
            groups = grouped(alike).into_iter().map(|(_, members)| members).collect();
        }
    }
    let mut spelt_out = Vec::new();
    let shared = groups.iter().map(|group| {
        let mut shared = rows[group[0]].clone();
        let names = one_line(&nodes.list(group.iter().copied()));
        let is_long = group.len() > 1 && names.len() > WIDEST_NAME;
        shared[1] = if is_long { count(group.len(), "node") } else { names.clone() };
        spelt_out.push(is_long.then(|| format!("     ({names})")));
        let addresses = group.iter().map(|at| &rows[*at][3]).sorted_by_key(|it| it.parse::<std::net::IpAddr>().ok());
        if let Some((first, last)) =
            addresses.dedup().collect_vec().split_first().and_then(|(first, rest)| Some((first, rest.last()?)))
        {
            shared[3] = format!("{first} … {last}");
        }
        if !group.iter().map(|at| &rows[*at][4]).all_equal() {
            shared[4] = "various".into();
        }
        shared
    });
    let lines = table::table(["", "NODE", "ROLES", "ADDRESS", "SIZE", "VERSION", "PLAN"], shared.collect_vec());
    let lines = lines.into_iter().map(|line| line[2..].trim_end().to_owned());
    lines.zip([None].into_iter().chain(spelt_out)).flat_map(|(line, names)| [line].into_iter().chain(names)).collect()
}

fn row(node: &Node) -> [String; 7] {
    let column = |read: fn(&Traits) -> String| {
        let both = node.traits.iter().map(read).filter(|text| !text.is_empty()).dedup().join(" -> ");
        if both.is_empty() { "-".into() } else { one_line(&both) }
    };
    let roles = |traits: &Traits| {
        let roles = ["etcd", "controller", "worker"].iter().filter(|it| traits.roles.contains(*it)).join(",");
        if traits.pool.is_empty() { roles } else { format!("{roles} ({})", traits.pool) }
    };
    let version = |traits: &Traits| match (&*traits.kubernetes, &*traits.etcd) {
        ("", "") => String::new(),
        ("", etcd) => format!("etcd {etcd}"),
        (kubernetes, _) => kubernetes.into(),
    };
    let symbol = match node.fate {
        Fate::Replaced => diff::symbol("-/+"),
        Fate::Forgotten => ".".into(),
        fate => sign([fate != Fate::Added, fate != Fate::Removed], fate == Fate::Changed),
    };
    let [address, size] = [column(|traits| traits.address.clone()), column(|traits| traits.size.clone())];
    [symbol, one_line(&node.name), column(roles), address, size, column(version), fate(node)]
}

fn fate(node: &Node) -> String {
    let harm = |(harm, services): (&Harm, &BTreeSet<Str>)| match harm {
        Harm::DataLoss => "lose data".into(),
        Harm::MembershipChange => "change etcd's members".into(),
        Harm::MachineDown if node.may_reboot => "reboot if needed".into(),
        Harm::MachineDown => "reboot".into(),
        Harm::Drain => "drain".into(),
        Harm::ServiceRestart if (1..=2).contains(&services.len()) => {
            format!("restart {}", services.iter().map(|it| it.trim_end_matches(".service")).join(" and "))
        }
        Harm::ServiceRestart if services.is_empty() => "restart services".into(),
        Harm::ServiceRestart => format!("restart {} services", services.len()),
    };
    let words = match node.fate {
        Fate::Added if node.spare => "add as a spare, then remove".into(),
        Fate::Unchanged if node.spare => "keep as a spare, then remove".into(),
        Fate::Added => "add".into(),
        Fate::Removed => "remove".into(),
        Fate::Forgotten => "forget".into(),
        Fate::Replaced if node.tentative => "replace the machine, if it has to be".into(),
        Fate::Replaced => "replace the machine".into(),
        Fate::Changed if !node.harms.is_empty() => one_line(&node.harms.iter().map(harm).join(", ")),
        Fate::Changed if node.failing => "repair".into(),
        Fate::Changed if node.unreachable => "check again".into(),
        Fate::Changed => "change, with no restart".into(),
        Fate::Unchanged if !node.exists() => "not made by this plan".into(),
        Fate::Unchanged => "no change".into(),
    };
    let remarks = [(node.erased, ", erase its disk"), (node.unreachable, " (could not be read)")];
    remarks.iter().filter(|(holds, _)| *holds).fold(words, |words, (_, remark)| words + remark)
}
