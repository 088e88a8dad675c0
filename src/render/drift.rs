//! What has changed outside kprov.

use super::{block_header, count, diff};
use crate::prelude::*;

/// Completes a sentence about the object.
pub fn verdict(drift: &Drift) -> String {
    match (&drift.found, &drift.health, &drift.gone_with) {
        (None, _, Some(container)) => format!("has been deleted with {container}"),
        (None, _, None) => "has been deleted".into(),
        (_, Health::Unreachable(why), _) => format!("could not be checked: {}", one_line(why)),
        (_, Health::Failing(why), _) => format!("is failing: {}", one_line(why)),
        (_, Health::Fine, _) => "has changed".into(),
    }
}

pub fn text<'a>(drifts: impl IntoIterator<Item = &'a Drift>) -> String {
    let (contents, mut drifts): (Vec<_>, Vec<_>) = drifts.into_iter().partition(|drift| drift.gone_with.is_some());
    let mut lost = HashMap::new();
    contents.iter().for_each(|drift| *lost.entry(drift.gone_with.as_ref()).or_insert(0) += 1);
    // A container that went with its own container still accounts for what was in it.
    drifts.extend(contents.into_iter().filter(|drift| lost.contains_key(&Some(&drift.object))));
    drifts.sort_by_key(|drift| &drift.object);

    let mut out = String::new();
    for drift in drifts {
        out += &format!("\n  {} {}\n", style(format!("# {}", drift.object)).bold(), verdict(drift));
        if let Some(number) = lost.get(&Some(&drift.object)) {
            out += &format!("  # (and with it {})\n", count(*number, "object"));
        }
        if let Some(found) = drift.found.as_ref().filter(|found| **found != drift.stored) {
            out += &format!("  {} {} {{\n", diff::symbol("~"), block_header(&drift.object.address));
            diff::attributes(&mut out, [Some(&drift.stored), Some(found)], &[], None);
            out += "    }\n";
        }
    }
    out
}
