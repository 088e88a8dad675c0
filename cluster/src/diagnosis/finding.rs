//! What the checks report.

use serde::Serialize;

use super::subject::Entry;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// One sentence, which names the host if there is one.
    pub cause: String,
    /// The address in state of what is affected.
    pub resource: String,
    pub evidence: Vec<String>,
    pub fix: String,
}

impl Finding {
    pub(super) fn new(item: &impl AsRef<Entry>, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
        let resource = item.as_ref().address.to_string();
        Finding { cause: cause.into(), resource, evidence: Vec::new(), fix: fix.into() }
    }

    #[must_use]
    pub(super) fn seen(mut self, evidence: impl AsRef<str>) -> Finding {
        self.evidence.extend(evidence.as_ref().lines().map(str::to_owned));
        self
    }
}

/// The outcome of one link's checks.
#[derive(Default)]
pub struct Checked {
    pub count: usize,
    /// The likeliest cause first.
    pub faults: Vec<Finding>,
    /// What is amiss but breaks nothing, or could not be looked at.
    pub warnings: Vec<Finding>,
}

impl Checked {
    pub fn of(count: usize, faults: impl IntoIterator<Item = Finding>) -> Checked {
        Checked { count, faults: faults.into_iter().collect(), warnings: Vec::new() }
    }

    pub fn warning(warning: Finding) -> Checked {
        Checked { warnings: vec![warning], ..Checked::default() }
    }

    pub fn absorb(&mut self, other: Checked) {
        self.count += other.count;
        self.faults.extend(other.faults);
        self.warnings.extend(other.warnings);
    }
}

impl FromIterator<Checked> for Checked {
    fn from_iter<I: IntoIterator<Item = Checked>>(parts: I) -> Checked {
        let mut all = Checked::default();
        parts.into_iter().for_each(|part| all.absorb(part));
        all
    }
}
