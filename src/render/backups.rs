//! The backups that a cluster takes by itself.

use kprov_cluster::diagnosis::Status;
use kprov_cluster::operations::kept::Catalogue;

use super::table::table;
use crate::prelude::*;

const TIME: &str = "%F %T UTC";

fn size(bytes: u64) -> String {
    if bytes < 10 << 20 { format!("{} KiB", bytes.div_ceil(1 << 10)) } else { format!("{} MiB", bytes >> 20) }
}

pub fn catalogue(catalogue: &Catalogue) -> String {
    if catalogue.backups.is_empty() {
        return "Found no backup.\n".into();
    }
    let rows = catalogue.backups.iter().map(|kept| {
        let (time, places) = (kept.time.strftime(TIME).to_string(), kept.places.join(", "));
        [one_line(&kept.name), time, size(kept.bytes), one_line(&places)]
    });
    table(["NAME", "TAKEN", "SIZE", "KEPT IN"], rows).concat()
}

/// Their section of `kprov status`.
pub fn section(status: &Status) -> Vec<String> {
    let sections = status.backups.iter().map(|backups| {
        let title =
            format!("Backups of {}: every {}, in {}", backups.name, backups.every, backups.places.join(" and "));
        let newest = backups.newest.iter().map(|it| {
            format!("  newest: {} ({}, {}, by {})\n", it.name, it.time.strftime(TIME), size(it.bytes), it.node)
        });
        let problem = backups.problem.iter().map(|problem| format!("  {}\n", style(one_line(problem)).red()));
        let lines: String = newest.map(|line| printable(&line).to_string()).chain(problem).collect();
        format!("{}\n{lines}", style(one_line(&title)).bold())
    });
    sections.collect()
}
