//! What `kprov adopt` found, and what comes next.

use kprov_cluster::adoption::Adoption;

use crate::prelude::*;

/// `state` says where that is.
pub fn text(adoption: &Adoption, state: &str, is_encrypted: bool) -> String {
    let list = |title: &str, lines: Vec<String>| {
        let items = lines.iter().map(|line| format!("  {}\n", one_line(line))).join("");
        (!lines.is_empty()).then(|| format!("{}\n{items}", style(title).bold()))
    };
    let keys = format!("{state}, which now has the cluster's keys{}", if is_encrypted { "" } else { ", unencrypted" });
    let sections = [
        Some(format!("Adopted {}\nNothing on the cluster was changed.\n", one_line(&adoption.description))),
        list("Wrote", adoption.files.keys().cloned().chain([keys]).collect()),
        list("Not carried over as it was, or left to you", adoption.notes.clone()),
        list(
            "Host keys that known_hosts lacks; check each on its console before you apply",
            adoption.unverified.iter().map(|(server, fingerprint)| format!("{server}  {fingerprint}")).collect(),
        ),
        Some(
            "Read main.tf, and run `kprov backup`. Then `kprov plan` shows the takeover, and `kprov apply` makes it.\n"
                .into(),
        ),
    ];
    sections.into_iter().flatten().join("\n")
}
