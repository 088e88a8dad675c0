//! Which upgrades are allowed. A refresh gives each gate the `version` that runs, so the rules hold
//! across interrupted upgrades too. One that doesn't answer keeps the last that was seen.

use kprov_contract::prelude::*;

use crate::codes::UNSAFE_UPGRADE;

/// How many minor versions a kubelet may be behind an API server.
pub const KUBELET_LAG: u32 = 3;

/// The oldest patch from which etcd may leave each minor version, and what goes wrong from an older one.
const ETCD_FLOORS: [(Version, &str); 2] = [
    (Version(3, 5, 26), "removed members can come back, and promoted ones can become learners again"),
    (Version(3, 6, 11), "older members may not work beside the new ones"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0}.{_1}.{_2}")]
pub struct Version(u32, u32, u32);

impl Version {
    /// Reads `1.34.3` and `v1.34.3-rc.1+abc`, without their suffixes.
    pub fn parse(text: &str) -> Option<Version> {
        let core = text.trim_start_matches('v').split(['-', '+']).next()?;
        let (major, minor, patch) = core.split('.').map(|part| part.parse().ok()).collect_tuple()?;
        Some(Version(major?, minor?, patch?))
    }

    pub fn minor(self) -> u32 {
        self.1
    }
}

impl Text for Version {
    fn parse(text: &str) -> Result<Version, Diagnostic> {
        let refusal = || Diagnostic::error(format!("{text:?} is not a version")).help("write it like \"1.34.3\"");
        Version::parse(text).ok_or_else(refusal)
    }

    fn text(&self) -> Str {
        self.to_string().into()
    }
}

/// The part of a gate that asks for a version. Its type validates it.
#[derive(Schema, Clone)]
pub struct Pinned {
    /// The version that must be running. It may rise one minor at a time.
    pub version: Option<Version>,
}

impl Pinned {
    /// Takes up the version that runs, if the gate asks for one at all.
    pub fn observe(&mut self, running: &str) {
        self.version = self.version.map(|recorded| Version::parse(running).unwrap_or(recorded));
    }

    /// Fails if the gate asks for another version than the one that runs.
    pub fn confirm(&self, running: &str) -> Result<()> {
        let Some(wanted) = self.version else { return Ok(()) };
        ensure!(Version::parse(running) == Some(wanted), "it runs version {running}, not {wanted}");
        Ok(())
    }
}

/// Judges the versions that the plan brings to gates of one type against all that their `cluster` has.
pub fn check<R: Typed, C>(plan: &Plan, cluster: Field<R, Ref<C>>, product: &str) -> Vec<Diagnostic> {
    let version = |gate| Partial::<Pinned>::of(gate).known(Pinned::VERSION);
    let cluster = |gate| Partial::<R>::of(gate).text(cluster);
    let mut running: BTreeMap<_, BTreeSet<Version>> = BTreeMap::new();
    for before in plan.changes_of::<R>().filter_map(|change| change.0.before.as_ref()) {
        running.entry(cluster(before)).or_default().extend(version(before));
    }
    // A gate that has vanished may have left newer data behind, but an old one holds back none that remain.
    let oldest: BTreeMap<_, _> = running.iter().map(|(cluster, all)| (*cluster, all.first().copied())).collect();
    let drifts = plan.drift.iter().filter(|drift| *drift.object.address.kind == *R::TYPE_NAME);
    for gone in drifts.map(|drift| &drift.stored) {
        let oldest = oldest.get(&cluster(gone)).copied().flatten();
        let counts = |gone: &Version| oldest.is_none_or(|oldest| gone.minor() != oldest.minor() || *gone > oldest);
        running.entry(cluster(gone)).or_default().extend(version(gone).filter(counts));
    }
    let mut findings = BTreeMap::new();
    for change in plan.changes_of::<R>().map(|change| change.0).filter(|change| change.action != Action::NoOp) {
        let Some(after) = &change.after else { continue };
        if let Some(to) = version(after).filter(|to| change.before.as_ref().and_then(version) != Some(*to))
            && let Some(refusal) = running.get(&cluster(after)).and_then(|running| judge(product, running, to))
        {
            findings.entry((cluster(after), to)).or_insert_with(|| at_change(refusal, change));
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
    let message = format!("upgrading etcd from {from} to {to} is not safe: {harm}");
    let Version(major, minor, _) = floor;
    let help =
        format!("first apply etcd {floor} or a later {major}.{minor} to every member, or leave etcd out of `versions`");
    (from < *floor && newest.1 < to.1).then(|| UNSAFE_UPGRADE.finding(message).help(help))
}

fn judge_distance(product: &str, from: Version, to: Version) -> Option<Diagnostic> {
    if to < from {
        let refusal = Diagnostic::error(format!("{product} cannot be downgraded from {from} to {to}"));
        return Some(refusal.code("downgrade").help(format!("keep {from}, or restore a backup made with {to}")));
    }
    let skip = Diagnostic::error(format!("upgrading {product} from {from} to {to} skips a minor version"));
    let help = format!("upgrade every node to {}.{} first", from.0, from.1.saturating_add(1));
    (to.0 != from.0 || to.1 - from.1 > 1).then(|| skip.code("skipped-minor").help(help))
}

/// Points a finding at the user's own source for a change.
pub fn at_change(finding: Diagnostic, change: &Change) -> Diagnostic {
    change.user_span.iter().fold(finding, Diagnostic::at)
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
