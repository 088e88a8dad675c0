//! A cluster's add-ons.

use kprov_cluster::summary::Manifest;

use super::brief::{self, wrapped};
use super::manifests::objects;
use crate::prelude::*;
use crate::render::{diff, plan};

pub fn lines(addons: &[(String, Option<Manifest>)]) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, manifest) in addons.iter().filter_map(|(name, manifest)| Some((name, manifest.as_ref()?))) {
        let change = manifest.change;
        let repairs = matches!(change.health, Health::Failing(_)).then_some(" (to repair it)");
        let head = format!("{} {}{}", diff::symbol(plan::words(change).0), one_line(name), repairs.unwrap_or_default());
        let is_whole =
            change.before.is_none() || change.after.is_none() || matches!(change.action, Action::Replace { .. });
        let settings = manifest.settings.iter().flat_map(brief::lines);
        let notes =
            manifest.notes().filter(|_| !change.goes_with_container).map(|note| format!("# ({})", one_line(note)));
        let details = settings.chain(objects(manifest)).chain(notes);
        lines.push(if is_whole && manifest.unchanged > 0 { format!("{head} (applied anew)") } else { head });
        lines.extend(details.map(|line| format!("    {line}")));
    }
    let unchanged = addons.iter().filter(|(_, manifest)| manifest.is_none()).map(|(name, _)| one_line(name));
    lines.extend(wrapped("unchanged: ", unchanged));
    lines
}
