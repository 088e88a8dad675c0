//! Checks over the planned resources.
//!
//! A check indexes what it needs once, and then states one rule for each resource that it concerns. A
//! rule that meets an unknown value is kept, and runs again before that resource's step.

use kprov_lang::Kind;
use std::cell::Cell;

use crate::common::*;
use crate::{Change, Claim, Field, PartOf, Partial, Ref, Typed};

/// A resource that the configuration has, of type `R` or of any.
pub struct Planned<'a, R = ()> {
    at: usize,
    pub change: &'a Change,
    object: &'a Value,
    kind: PhantomData<fn() -> R>,
}

impl<R> Copy for Planned<'_, R> {}

impl<R> Clone for Planned<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, R> Planned<'a, R> {
    fn new(changes: &'a [Change], at: usize) -> Option<Self> {
        let change = changes.get(at).filter(|change| !change.object.address.data)?;
        Some(Planned { at, change, object: change.after.as_ref()?, kind: PhantomData })
    }

    /// It, if it is of type `T`.
    pub fn of<T: Typed>(self) -> Option<Planned<'a, T>> {
        self.change.of::<T>().map(|_| self.cast())
    }

    pub fn any(self) -> Planned<'a> {
        self.cast()
    }

    fn cast<T>(self) -> Planned<'a, T> {
        Planned { at: self.at, change: self.change, object: self.object, kind: PhantomData }
    }

    pub fn object(self) -> Partial<'a, R> {
        Partial::of(self.object)
    }

    pub fn value<V>(self, field: Field<impl PartOf<R>, V>) -> &'a Value {
        self.object().value(field)
    }

    /// The planned object that a reference names. If there is none, all its attributes are null.
    pub fn related<T>(self, field: Field<impl PartOf<R>, Ref<T>>) -> Partial<'a, T> {
        self.change.related.get(field).unwrap_or(Partial::of(self.value(field)))
    }
}

impl<R, T> PartialEq<Planned<'_, T>> for Planned<'_, R> {
    fn eq(&self, other: &Planned<T>) -> bool {
        self.at == other.at
    }
}

/// How a rule reads values, so that the engine can tell when it has met an unknown one.
pub struct Look<'a> {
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

    pub fn text(&self, value: &Value) -> Option<Str> {
        match self.at(value).kind() {
            Kind::String(text) => Some(text.clone()),
            _ => None,
        }
    }

    /// Like [`Look::text`], if a message may quote it.
    pub fn public(&self, value: &Value) -> Option<Str> {
        let value = self.at(value);
        self.text(&value).filter(|_| !value.marks().sensitive)
    }

    /// The resource that an unknown value is a computed attribute of.
    pub fn maker(&self, value: &Value) -> Option<Planned<'a>> {
        let Kind::Unknown(unknown) = value.kind() else { return None };
        Planned::new(self.changes, unknown.origin()? as usize)
    }
}

type Verdict = dyn for<'a> Fn(&Look<'a>, Planned<'a>) -> Vec<Diagnostic> + Send + Sync;

pub struct Rule {
    span: Span,
    verdict: Box<Verdict>,
}

impl Rule {
    /// The findings about change `at` that are not waived, and whether there may be more later.
    pub fn run(&self, changes: &[Change], at: usize, applying: bool) -> (Vec<Diagnostic>, bool) {
        let Some(subject) = Planned::new(changes, at) else { return (Vec::new(), false) };
        let look = Look { changes, applying, met_unknown: Cell::new(false) };
        let findings = (self.verdict)(&look, subject).into_iter();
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
    /// What the resources say of themselves, whichever platform they belong to.
    pub claims: std::rc::Rc<[(Planned<'a>, Claim)]>,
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
        let (mut by_kind, mut claims) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for one in (0..changes.len()).filter_map(|at| Planned::new(changes, at)) {
            by_kind.entry(&*one.change.object.address.kind).or_default().push(one);
            claims.extend(blocks.claims(one.at, one.object).into_iter().map(|claim| (one, claim)));
        }
        let (claims, findings, waiting) = (claims.into(), Vec::new(), Rules::new());
        let mut review = Review { now, claims, changes, blocks, by_kind, findings, waiting };
        checks.iter().for_each(|check| check(&mut review));
        (review.findings, review.waiting)
    }

    /// The resources of one type.
    pub fn planned<R: Typed>(&self) -> Vec<Planned<'a, R>> {
        self.by_kind.get(R::TYPE_NAME).into_iter().flatten().map(|one| one.cast()).collect()
    }

    /// States a rule. Its findings point at `argument`, or at the block's header if there is no such argument.
    pub fn judge<R, F: IntoIterator<Item = Diagnostic>>(
        &mut self,
        subject: Planned<R>,
        argument: &str,
        rule: impl for<'b> Fn(&Look<'b>, Planned<'b, R>) -> F + Send + Sync + 'static,
    ) {
        let Some(span) = self.blocks.locate(subject.at, argument) else { return };
        let verdict: Box<Verdict> = Box::new(move |look, subject| rule(look, subject.cast()).into_iter().collect());
        let rule = Rule { span, verdict };
        let (findings, undecided) = rule.run(self.changes, subject.at, false);
        self.findings.extend(findings.into_iter().map(|finding| subject.change.blame(finding)));
        if undecided {
            self.waiting.entry(subject.at).or_default().push(rule);
        }
    }
}
