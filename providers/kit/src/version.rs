//! Which upgrades are allowed. A refresh gives each gate the `version` that runs, so the rules hold
//! across interrupted upgrades too. One that doesn't answer keeps the last that was seen.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kprov_contract::Attr;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Action, Change, Plan};
use kprov_lang::{Diagnostic, Type, Value};

use crate::attrs::Attrs;
use crate::codes::UNSAFE_UPGRADE;

/// The oldest patch from which etcd may leave each minor version, and what goes wrong from an older one.
const ETCD_FLOORS: [(Version, &str); 2] = [
    (Version(3, 5, 26), "removed members can come back, and promoted ones can become learners again"),
    (Version(3, 6, 11), "older members may not work beside the new ones"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32, u32);

impl Version {
    /// Reads `1.34.3` and `v1.34.3-rc.1+abc`, without their suffixes.
    pub fn parse(text: &str) -> Option<Version> {
        let core = text.trim_start_matches('v').split(['-', '+']).next()?;
        let numbers: Vec<u32> = core.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let [major, minor, patch] = numbers[..] else { return None };
        Some(Version(major, minor, patch))
    }

    pub fn minor(self) -> u32 {
        self.1
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub fn attribute() -> Attr {
    Attr::optional("version", Type::String, "The version that must be running. It may rise one minor at a time.")
}

pub fn validate(draft: &Draft) -> Result<(), Diagnostic> {
    match draft.get("version").as_str() {
        Some(version) if Version::parse(version).is_none() => {
            Err(draft.invalid("version", format!("{version:?} is not a version")).help("write it like \"1.34.3\""))
        }
        _ => Ok(()),
    }
}

/// The gate with the version that runs, if it asks for one at all.
pub fn observe(gate: &Value, running: &str) -> Value {
    match Version::parse(gate.text("version")).zip(Version::parse(running)) {
        Some((recorded, running)) if recorded != running => gate.with("version", running.to_string()),
        _ => gate.clone(),
    }
}

/// Fails if the gate asks for another version than the one that runs.
pub fn confirm(gate: &Value, running: &str) -> Result<()> {
    if let Some(wanted) = Version::parse(gate.text("version")) {
        ensure!(Version::parse(running) == Some(wanted), "it runs version {running}, not {wanted}");
    }
    Ok(())
}

/// Judges the versions that the plan brings to gates of one kind against all that their cluster has.
pub fn check(plan: &Plan, kind: &str, product: &str) -> Vec<Diagnostic> {
    let gates = || plan.changes_of_untyped(kind);
    let version = |gate: &Value| Version::parse(gate.text("version"));
    let mut running: BTreeMap<&str, BTreeSet<Version>> = BTreeMap::new();
    for before in gates().filter_map(|change| change.before.as_ref()) {
        running.entry(before.text("cluster")).or_default().extend(version(before));
    }
    // A gate that has vanished may have left newer data behind, but an old one holds back none that remain.
    let oldest: BTreeMap<_, _> = running.iter().map(|(cluster, all)| (*cluster, all.first().copied())).collect();
    for gone in plan.drift.iter().filter(|drift| &*drift.object.address.kind == kind).map(|drift| &drift.stored) {
        let oldest = oldest.get(gone.text("cluster")).copied().flatten();
        let counts = |gone: &Version| oldest.is_none_or(|oldest| gone.minor() != oldest.minor() || *gone > oldest);
        running.entry(gone.text("cluster")).or_default().extend(version(gone).filter(counts));
    }
    let mut findings = BTreeMap::new();
    for change in gates().filter(|change| change.action != Action::NoOp) {
        let Some(after) = &change.after else { continue };
        let (cluster, Some(to)) = (after.text("cluster"), version(after)) else { continue };
        if change.before.as_ref().and_then(version) == Some(to) {
            continue;
        }
        if let Some(refusal) = running.get(cluster).and_then(|running| judge(product, running, to)) {
            findings.entry((cluster, to)).or_insert_with(|| at_change(refusal, change));
        }
    }
    findings.into_values().collect()
}

/// Why a cluster that runs these versions cannot move to `to`.
pub fn judge(product: &str, running: &BTreeSet<Version>, to: Version) -> Option<Diagnostic> {
    let refusal = running.iter().find_map(|from| judge_distance(product, *from, to));
    refusal.or_else(|| judge_etcd_patch(running, to).filter(|_| product == "etcd"))
}

/// Once a member runs the new minor version there is no way back, so that upgrade may be finished.
fn judge_etcd_patch(running: &BTreeSet<Version>, to: Version) -> Option<Diagnostic> {
    let (from, newest) = (*running.first()?, running.last()?);
    let (floor, harm) = ETCD_FLOORS.iter().find(|(floor, _)| (floor.0, floor.1) == (from.0, from.1))?;
    (from < *floor && newest.1 < to.1).then(|| {
        UNSAFE_UPGRADE.finding(format!("upgrading etcd from {from} to {to} is not safe: {harm}")).help(format!(
            "first apply etcd {floor} or a later {}.{} to every member, or leave etcd out of `versions`",
            floor.0, floor.1
        ))
    })
}

fn judge_distance(product: &str, from: Version, to: Version) -> Option<Diagnostic> {
    if to < from {
        let refusal = Diagnostic::error(format!("{product} cannot be downgraded from {from} to {to}"));
        return Some(refusal.code("downgrade").help(format!("keep {from}, or restore a backup made with {to}")));
    }
    (to.0 != from.0 || to.1 - from.1 > 1).then(|| {
        Diagnostic::error(format!("upgrading {product} from {from} to {to} skips a minor version"))
            .code("skipped-minor")
            .help(format!("upgrade every node to {}.{} first", from.0, from.1.saturating_add(1)))
    })
}

/// Points a finding at the user's own source for a change.
pub fn at_change(finding: Diagnostic, change: &Change) -> Diagnostic {
    match &change.user_span {
        Some(span) => finding.at(span),
        None => finding,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_rise_one_minor_at_a_time() {
        for (from, to, code) in [
            ("1.33.4", "1.33.4", None),
            ("1.33.4", "1.33.10", None),
            ("v1.33.4+k", "1.34.0", None),
            ("1.33.4", "1.35.0", Some("skipped-minor")),
            ("1.33.4", "2.0.0", Some("skipped-minor")),
            ("1.34.3", "1.33.9", Some("downgrade")),
            ("3.5.16", "3.5.9", Some("downgrade")),
        ] {
            let refusal = judge("it", &[Version::parse(from).unwrap()].into(), Version::parse(to).unwrap());
            assert_eq!(refusal.and_then(|refusal| refusal.code), code, "{from} to {to}");
        }
        assert!(["", "1.34", "1.2.3.4", "latest"].iter().all(|text| Version::parse(text).is_none()));
    }

    #[test]
    fn etcd_leaves_a_minor_version_only_from_a_safe_patch() {
        for (running, to, code) in [
            ("3.5.16", "3.5.33", None),
            ("3.5.16", "3.6.14", Some("unsafe-upgrade")),
            ("3.5.25 3.5.33", "3.6.14", Some("unsafe-upgrade")),
            ("3.5.26 3.5.33", "3.6.14", None),
            ("3.5.24 3.6.5", "3.6.5", None),
            ("3.5.33", "3.7.1", Some("skipped-minor")),
            ("3.6.10", "3.7.1", Some("unsafe-upgrade")),
            ("3.6.11", "3.7.1", None),
        ] {
            let versions = running.split(' ').filter_map(Version::parse).collect();
            let refusal = judge("etcd", &versions, Version::parse(to).unwrap());
            assert_eq!(refusal.and_then(|refusal| refusal.code), code, "{running} to {to}");
        }
    }
}
