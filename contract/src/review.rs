//! Checks over the planned resources.
//!
//! A check indexes what it needs once, and then states one rule for each resource that it concerns. A
//! rule that meets an unknown value is kept, and runs again before that resource's step.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use kprov_lang::{Diagnostic, Kind, Span, Str, Value};

use crate::{Change, Claim};

/// A resource that the configuration has.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    at: usize,
    pub change: &'a Change,
    pub object: &'a Value,
}

impl<'a> Planned<'a> {
    fn new(changes: &'a [Change], at: usize) -> Option<Planned<'a>> {
        let change = changes.get(at).filter(|change| !change.object.address.data)?;
        Some(Planned { at, change, object: change.after.as_ref()? })
    }

    pub fn kind(&self) -> &'a str {
        &self.change.object.address.kind
    }

    /// The planned object that a reference attribute names, or else the null or unknown that it holds.
    pub fn related(&self, attribute: &str) -> &'a Value {
        self.change.related.named(attribute).unwrap_or(self.object.attr(attribute))
    }
}

impl PartialEq for Planned<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

/// How a rule reads values, so that the engine can tell when it has met an unknown one.
pub struct Look<'a> {
    /// The resource that the rule is about.
    pub subject: Planned<'a>,
    changes: &'a [Change],
    applying: bool,
    met_unknown: Cell<bool>,
}

impl<'a> Look<'a> {
    /// The value, as far as it is known by now.
    pub fn at(&self, value: &Value) -> Value {
        // The step that uses a value reports a failure to compute it.
        let value = self.applying.then(|| value.resolve().ok()).flatten().unwrap_or_else(|| value.clone());
        self.met_unknown.set(self.met_unknown.get() || !value.is_wholly_known());
        value
    }

    /// An argument of the subject.
    pub fn get(&self, argument: &str) -> Value {
        self.at(self.subject.object.attr(argument))
    }

    pub fn text(&self, value: &Value) -> Option<Str> {
        match self.at(value).kind() {
            Kind::String(text) => Some(text.clone()),
            _ => None,
        }
    }

    /// The resource that an unknown value is a computed attribute of.
    pub fn maker(&self, value: &Value) -> Option<Planned<'a>> {
        let Kind::Unknown(unknown) = value.kind() else { return None };
        Planned::new(self.changes, unknown.origin()? as usize)
    }
}

type Verdict = dyn Fn(&Look) -> Vec<Diagnostic> + Send + Sync;

pub struct Rule {
    span: Span,
    verdict: Box<Verdict>,
}

impl Rule {
    /// The findings about change `at` that are not waived, and whether there may be more later.
    pub fn run(&self, changes: &[Change], at: usize, applying: bool) -> (Vec<Diagnostic>, bool) {
        let Some(subject) = Planned::new(changes, at) else { return (Vec::new(), false) };
        let look = Look { subject, changes, applying, met_unknown: Cell::new(false) };
        let findings = (self.verdict)(&look).into_iter();
        let findings = findings.filter_map(|finding| subject.change.standing.admit(finding.at(&self.span)));
        (findings.collect(), look.met_unknown.get())
    }
}

/// The rules that wait for apply, by change.
pub type Rules = BTreeMap<usize, Vec<Rule>>;

/// What the engine knows of each change's block.
pub trait Blocks {
    fn locate(&self, at: usize, argument: &str) -> Option<Span>;

    fn claims(&self, at: usize, planned: &Value) -> Vec<Claim>;
}

pub struct Review<'a> {
    /// The time of the plan.
    pub now: jiff::Timestamp,
    changes: &'a [Change],
    blocks: &'a dyn Blocks,
    by_kind: HashMap<&'a str, Vec<Planned<'a>>>,
    findings: Vec<Diagnostic>,
    waiting: Rules,
}

impl<'a> Review<'a> {
    pub fn run(
        checks: &[fn(&mut Review)],
        changes: &'a [Change],
        blocks: &'a dyn Blocks,
        now: jiff::Timestamp,
    ) -> (Vec<Diagnostic>, Rules) {
        let mut by_kind: HashMap<_, Vec<_>> = HashMap::new();
        for planned in (0..changes.len()).filter_map(|at| Planned::new(changes, at)) {
            by_kind.entry(planned.kind()).or_default().push(planned);
        }
        let mut review = Review { now, changes, blocks, by_kind, findings: Vec::new(), waiting: Rules::new() };
        checks.iter().for_each(|check| check(&mut review));
        (review.findings, review.waiting)
    }

    /// The resources of one type.
    pub fn planned(&self, kind: &str) -> Vec<Planned<'a>> {
        self.by_kind.get(kind).cloned().unwrap_or_default()
    }

    /// What the resources say of themselves, whichever platform they belong to.
    pub fn claims(&self) -> Vec<(Planned<'a>, Vec<Claim>)> {
        let all = (0..self.changes.len()).filter_map(|at| Planned::new(self.changes, at));
        all.map(|one| (one, self.blocks.claims(one.at, one.object))).filter(|(_, claims)| !claims.is_empty()).collect()
    }

    /// States a rule. Its findings point at `argument`, or at the block's header if there is no such argument.
    pub fn judge<F: IntoIterator<Item = Diagnostic>>(
        &mut self,
        subject: Planned,
        argument: &str,
        rule: impl Fn(&Look) -> F + Send + Sync + 'static,
    ) {
        let Some(span) = self.blocks.locate(subject.at, argument) else { return };
        let verdict = Box::new(move |look: &Look| rule(look).into_iter().collect::<Vec<_>>());
        let rule = Rule { span, verdict };
        let (findings, undecided) = rule.run(self.changes, subject.at, false);
        self.findings.extend(findings.into_iter().map(|finding| subject.change.blame(finding)));
        if undecided {
            self.waiting.entry(subject.at).or_default().push(rule);
        }
    }
}
