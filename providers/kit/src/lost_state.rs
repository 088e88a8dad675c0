//! What to say when a plan would make a machine that another state has made already.

use kprov_lang::Diagnostic;

use crate::codes::{STATE_MISSING, STATE_MISSING_REMEDY};

/// `removal` says how to get rid of the old machines.
pub fn finding(evidence: &str, removal: &str) -> Diagnostic {
    let finding = STATE_MISSING.finding(format!("{evidence}, but this state doesn't have it"));
    finding.help(format!("{STATE_MISSING_REMEDY}: {removal}"))
}
