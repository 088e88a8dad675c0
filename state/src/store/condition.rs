//! What can be wrong with a stored state.

use kprov_lang::Diagnostic;

pub(super) const AFRESH: &str = "To start again from nothing and keep the history, run `kprov state new`";

/// From best to worst. Whoever opens a state names the worst that it can deal with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Whole,
    /// Only its history is left.
    Lost,
    /// It is whole, but the history has a later snapshot of it.
    Older,
    /// It is whole, but the history is another state's.
    Swapped,
    /// A part is unreadable, missing, or from elsewhere.
    Damaged,
    /// It needs another key or another program.
    Unopened,
}

pub(super) type Flaw = (Condition, Diagnostic);

/// The error of finding no state where `evidence` shows that there was one.
pub fn missing_state(place: &str, evidence: &str, remedy: &str) -> Diagnostic {
    let error = Diagnostic::error(format!("the state at {place} is gone, but {evidence}"));
    error.code("state-missing").help(format!("{remedy}. {AFRESH}"))
}

pub(super) fn older_copy(place: &str, later: u64) -> Flaw {
    let error = Diagnostic::error(format!("the state at {place} is an older copy: its history has serial {later}")).help(
        "nothing is written until you choose. `kprov state recover` goes on from that serial. To go back to this copy \
         and forget what was made since, run `kprov state pull | kprov state push -force -`",
    );
    (Condition::Older, error)
}
