//! What the checks report.

use kprov_state::Address;
use serde::Serialize;

use super::damage::Piece;
use super::inputs::{Input, Setting};
use super::subject::Entry;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// One sentence, which names the host if there is one.
    pub cause: String,
    /// The address in state of what is affected.
    pub resource: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// The link whose checks found it.
    pub link: &'static str,
    /// The input to change, if the configuration is known to be the cause.
    pub input: Option<String>,
    #[serde(skip)]
    pub(super) breaks: Vec<Piece>,
    /// If one of these is broken, this finding only follows from that.
    #[serde(skip)]
    pub(super) unless: Vec<Piece>,
    /// Evidence that goes to its cause, if it turns out to follow from one.
    #[serde(skip)]
    pub(super) stakes: Option<String>,
}

impl Finding {
    pub(super) fn new(item: &impl AsRef<Entry>, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
        let address = &item.as_ref().address;
        let (resource, breaks) = (address.to_string(), vec![Piece::Object(address.clone())]);
        Finding { cause: cause.into(), resource, fix: fix.into(), breaks, ..Finding::default() }
    }

    #[must_use]
    pub(super) fn breaks(mut self, pieces: impl IntoIterator<Item = Piece>) -> Finding {
        self.breaks.extend(pieces);
        self
    }

    /// It may keep the node on this host from working.
    #[must_use]
    pub(super) fn on_host(self, host: &str) -> Finding {
        self.breaks([Piece::OnHost(host.to_owned()), Piece::OnSomeHost])
    }

    #[must_use]
    pub(super) fn unless(mut self, pieces: impl IntoIterator<Item = Piece>) -> Finding {
        self.unless.extend(pieces);
        self
    }

    #[must_use]
    pub(super) fn caused_by(self, input: &Input) -> Finding {
        Finding { fix: input.fix(), input: Some(input.name.clone()), ..self }
    }

    /// For a program that has refused a setting, in this line of its log.
    #[must_use]
    pub(super) fn refused(self, object: &Address, program: &str, (line, setting): (&str, Setting)) -> Finding {
        let input = Input::of_program(object, program, setting, line);
        match setting {
            // The host may have lost an address that is right.
            Setting::Address => {
                let fix = format!(
                    "the host lacks that address: give it back or, if the configuration is wrong, correct {input}; then apply"
                );
                Finding { fix, ..self }
            }
            Setting::Flag | Setting::File => self.caused_by(&input),
        }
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
    /// Something was not looked at, because what leads to it is broken.
    pub skipped: bool,
}

impl Checked {
    pub fn of(count: usize, faults: impl IntoIterator<Item = Finding>) -> Checked {
        Checked { count, faults: faults.into_iter().collect(), ..Checked::default() }
    }

    pub fn skipped() -> Checked {
        Checked { skipped: true, ..Checked::default() }
    }

    pub fn warning(warning: Finding) -> Checked {
        Checked { warnings: vec![warning], ..Checked::default() }
    }

    pub fn absorb(&mut self, other: Checked) {
        self.skipped |= other.skipped;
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
