//! Facts: what can be true of a cluster or a host. And triggers: why an object is updated though it is no different.

use crate::common::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactKind {
    Host,
    Preflight,
    Boot,
    File,
    Service,
    Trial,
    Clearance,
    DnsName,
    DnsRecord,
    EtcdQuorum,
    KubernetesApi,
    LocalFile,
    Drain,
    VsphereFolder,
    AwsObject,
    LabRange,
    LabAddress,
    Matchbox,
    /// One that a configuration has made up.
    Other,
}

/// The words before each kind's name, and between that and its scope. State and configurations hold these phrases, so
/// their wording is a promise.
pub(crate) const WORDING: [(FactKind, &str, &str); 18] = [
    (FactKind::Host, "host ", ""),
    (FactKind::Preflight, "preflight of ", ""),
    (FactKind::Boot, "boot of ", ""),
    (FactKind::File, "file ", " on "),
    (FactKind::Service, "service ", " on "),
    (FactKind::Trial, "trial of ", " on "),
    (FactKind::Clearance, "clearance for ", " on "),
    (FactKind::DnsName, "DNS name ", ""),
    (FactKind::DnsRecord, "DNS record ", ""),
    (FactKind::EtcdQuorum, "etcd quorum of ", ""),
    (FactKind::KubernetesApi, "Kubernetes API of ", ""),
    (FactKind::LocalFile, "local file ", ""),
    (FactKind::Drain, "drain of ", ""),
    (FactKind::VsphereFolder, "vSphere ", ""),
    (FactKind::AwsObject, "AWS ", ""),
    (FactKind::LabRange, "lab range ", ""),
    (FactKind::LabAddress, "lab address ", ""),
    (FactKind::Matchbox, "matchbox ", " in "),
];

/// A kind, a name and a scope, such as the file `/etc/hosts` on `cp1`. [`crate::facts`] makes them. Two are the same
/// if they read the same, since that is how users write them.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{phrase}")]
pub struct Fact {
    phrase: Str,
    kind: FactKind,
    name: (usize, usize),
    scope: usize,
    is_parsed: bool,
}

impl Fact {
    pub(crate) fn new(kind: FactKind, name: &str, scope: &str) -> Fact {
        let (_, opening, joint) = WORDING[kind as usize];
        let end = opening.len() + name.len();
        let phrase = [opening, name, joint, scope].concat().into();
        Fact { phrase, kind, name: (opening.len(), end), scope: end + joint.len(), is_parsed: false }
    }

    /// The fact that a phrase from a configuration or from state stands for.
    pub fn parse(phrase: impl Into<Str>) -> Fact {
        let phrase: Str = phrase.into();
        let built_in = WORDING.iter().find_map(|(kind, opening, joint)| {
            let end = opening.len() + phrase.strip_prefix(opening)?.rfind(joint)?;
            Some((*kind, (opening.len(), end), end + joint.len()))
        });
        let (kind, name, scope) = built_in.unwrap_or((FactKind::Other, (0, phrase.len()), phrase.len()));
        Fact { phrase, kind, name, scope, is_parsed: true }
    }

    /// Whether it came as a phrase, rather than from a provider that knows its parts.
    pub fn is_parsed(&self) -> bool {
        self.is_parsed
    }

    pub fn kind(&self) -> FactKind {
        self.kind
    }

    pub fn name(&self) -> &str {
        &self.phrase[self.name.0..self.name.1]
    }

    /// Where its name holds, such as a file's host. It is empty for a name that holds everywhere.
    pub fn scope(&self) -> &str {
        &self.phrase[self.scope..]
    }

    /// It reads well after "needs".
    pub fn phrase(&self) -> &Str {
        &self.phrase
    }
}

impl PartialEq for Fact {
    fn eq(&self, other: &Fact) -> bool {
        self.phrase == other.phrase
    }
}

impl Eq for Fact {}

impl std::hash::Hash for Fact {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.phrase.hash(state);
    }
}

impl Ord for Fact {
    fn cmp(&self, other: &Fact) -> std::cmp::Ordering {
        self.phrase.cmp(&other.phrase)
    }
}

impl PartialOrd for Fact {
    fn partial_cmp(&self, other: &Fact) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A step was interrupted, or failed.
    Unfinished,
    /// Its read said so.
    Failing,
    /// etcd was founded again from a snapshot.
    Restored,
    /// A fact that it watches, or the address of a step that disrupts its whole unit.
    Changed(Fact),
}

impl Trigger {
    /// Reads what [`Trigger::stored`] wrote.
    pub fn parse(stored: &Str) -> Trigger {
        let known =
            [Trigger::Unfinished, Trigger::Failing, Trigger::Restored].into_iter().find(|it| *it.stored() == **stored);
        known.unwrap_or_else(|| Trigger::Changed(Fact::parse(stored.clone())))
    }

    /// Its form in state.
    pub fn stored(&self) -> &str {
        match self {
            Trigger::Unfinished => "an earlier run left it unfinished",
            Trigger::Failing => "it is failing",
            Trigger::Restored => "etcd's data",
            Trigger::Changed(fact) => &fact.phrase,
        }
    }

    /// Whether the object itself is amiss, rather than something that it depends on being new.
    pub fn is_repair(&self) -> bool {
        matches!(self, Trigger::Unfinished | Trigger::Failing)
    }
}
