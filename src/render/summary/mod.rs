//! A cluster's part of a plan, in its owner's terms.

mod addons;
mod brief;
mod items;
pub mod manifests;
mod nodes;
pub mod waves;

use kprov_cluster::summary::{Fate, Opening, Program, Summary};

use self::brief::{capped, sign, wrapped};
use crate::prelude::*;

pub fn text(plan: &Plan, cluster: &Summary) -> String {
    let fate = match cluster.fate {
        Fate::Added => "will be created",
        Fate::Removed => "will be destroyed",
        Fate::Forgotten => "will be removed from the state, and left running",
        Fate::Unchanged => "stays as it is",
        Fate::Changed | Fate::Replaced => "will change",
    };
    let title = format!("Cluster {} ({}, {}) {fate}", cluster.name, cluster.call.module.address(), cluster.call.source);
    let sections = [
        ("Changed outside kprov", items::lines(&cluster.drift, &cluster.nodes)),
        (
            if cluster.fate == Fate::Added { "Inputs" } else { "Inputs that changed" },
            inputs(cluster).into_iter().map(|line| plan.shown(line)).collect(),
        ),
        ("Nodes", nodes::table(&cluster.nodes)),
        ("Versions", wrapped("", cluster.versions.iter().map(version))),
        ("Add-ons", addons::lines(&cluster.addons)),
        ("Open ports", openings(cluster)),
        ("Other changes", items::lines(&cluster.items, &cluster.nodes)),
        (if cluster.fate == Fate::Added { "Also created" } else { "Also destroyed" }, shared(cluster)),
        ("Notes", capped(cluster.notes.iter().map(|note| one_line(note)).collect(), 40, "note")),
    ];
    let mut out = format!("\n{}\n", style(one_line(&title.replace("  ", " "))).bold());
    let is_shown = |title: &str| match cluster.fate {
        Fate::Unchanged => title.ends_with("kprov"),
        Fate::Forgotten => title == "Nodes",
        _ => true,
    };
    for (title, lines) in sections.iter().filter(|(title, lines)| !lines.is_empty() && is_shown(title)) {
        out += &format!("\n  {}\n", style(format_args!("{title}:")).bold());
        lines.iter().for_each(|line| out.extend(["    ", line, "\n"]));
    }
    out
}

fn inputs(cluster: &Summary) -> Vec<String> {
    match &cluster.inputs {
        None => vec!["Not known. The state has none to compare with until an apply finishes.".into()],
        Some(edits) if edits.is_empty() && cluster.call.inputs.is_some() => {
            vec!["None, since the last apply that finished.".into()]
        }
        Some(edits) => capped(edits.iter().flat_map(brief::input).collect(), 30, "line"),
    }
}

fn version(Program { name, versions }: &Program) -> String {
    match versions.each_ref().map(|all| one_line(&all.iter().join(" and "))) {
        [before, after] if before.is_empty() || before == after => format!("{name} {after}"),
        [before, after] if after.is_empty() => format!("{name} {before}"),
        [before, after] => style(format!("{name} {before} -> {after}")).yellow().to_string(),
    }
}

/// Those that stay are shown beside any that change, so that the reader sees who can still get in.
fn openings(cluster: &Summary) -> Vec<String> {
    let line = |Opening { ports, to, from, open }: &Opening| {
        format!("{} {}", sign(*open, false), one_line(&format!("on {to}, from {from}: {ports}")))
    };
    let changes = cluster.openings.iter().any(|opening| opening.open != [true, true]);
    let ordered = cluster.openings.iter().filter(|_| changes).sorted_by_key(|opening| opening.open == [true, true]);
    ordered.map(line).collect()
}

fn shared(cluster: &Summary) -> Vec<String> {
    wrapped(
        "",
        cluster.shared.iter().map(|(kind, number)| {
            if kind.contains('_') { format!("{number} {kind}") } else { super::count(*number, kind) }
        }),
    )
}
