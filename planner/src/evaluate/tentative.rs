//! Replacements whose only cause is a value that apply can learn before it deletes anything.

use super::evaluator::Evaluator;
use crate::common::*;
use crate::diff::{Proposal, Question};
use crate::instance::{Wanted, leaves};

impl Evaluator<'_> {
    /// The changes whose values decide whether the object is replaced. None if it certainly is.
    pub(super) fn deciders(&self, question: &Question, wanted: &Wanted, replacement: &Proposal) -> Vec<usize> {
        let Some(prior) = question.prior else { return Vec::new() };
        // Contents learn of their container's fate from its ID alone.
        if question.kind.role() == Role::Container && !replacement.planned.attr("id").is_unknown() {
            return Vec::new();
        }
        let is_cause = |name: &str| {
            let mut roots = replacement.replace_paths.iter().filter_map(|path| path.first());
            !replacement.replace_reasons.is_empty()
                || roots.any(|root| matches!(root, Step::Key(key) if &**key == name))
        };
        let (mut hoped, mut deciders) = (wanted.config.clone(), Vec::new());
        for (name, sources) in wanted.arguments.iter().filter(|(name, _)| !wanted.config.attr(name).is_wholly_known()) {
            let mut read = leaves(sources);
            read.retain(|at| self.has_unknowns(*at));
            if read.iter().all(|at| self.changes[*at].tentative || !self.follows_deletion(*at)) {
                hoped = hoped.with(name, as_before(wanted.config.attr(name), prior.attr(name)));
                deciders.extend(read.into_iter().filter(|_| is_cause(name)));
            }
        }
        deciders.sort_unstable();
        deciders.dedup();
        let may_stay = || Question { config: &hoped, ..*question }.propose().is_ok_and(|proposal| !proposal.replaces());
        if deciders.is_empty() || may_stay() { deciders } else { Vec::new() }
    }

    /// Whether an unknown argument comes from an object that is replaced.
    pub(super) fn reads_replacement(&mut self, wanted: &Wanted) -> bool {
        let mut unknown = wanted.arguments.iter().filter(|(name, _)| !wanted.config.attr(name).is_wholly_known());
        let mut verdicts = std::mem::take(&mut self.replacing);
        let is_replaced = |at| self.follows_deletion(at) && self.has_unknowns(at);
        let found = unknown.any(|(_, sources)| verdicts.any(sources.root(), &is_replaced));
        self.replacing = verdicts;
        found
    }

    fn follows_deletion(&self, at: usize) -> bool {
        matches!(self.changes[at].action, Action::Replace { .. }) || self.instances[at].reads_replacement
    }

    fn has_unknowns(&self, at: usize) -> bool {
        self.changes[at].after.as_ref().is_some_and(|after| !after.is_wholly_known())
    }
}

/// The value, were each unknown in it to turn out as it was.
fn as_before(value: &Value, prior: &Value) -> Value {
    if value.is_unknown() {
        return prior.clone();
    }
    value.map_children(|step, child| {
        let before = prior.child(&step).filter(|_| !child.is_wholly_known());
        before.map_or_else(|| child.clone(), |before| as_before(child, before))
    })
}
