//! A provider's say in a whole plan: the order of its units, and what its steps will do to the live system.

use crate::common::*;
use crate::secrecy::{redact, unquotable};
use crate::{ChangeOf, Context, Disruption, Field, Plan, Schema, Typed};

/// The steps of `then` wait for those of `first`, and their units' turns are put off for that. Both are indexes of changes.
pub struct Precedence {
    pub first: Vec<usize>,
    pub then: Vec<usize>,
    /// Completes a sentence about a later step.
    pub reason: Str,
}

#[derive(Serialize, Deserialize)]
pub enum Remark {
    Disruption(Disruption),
    Note(String),
    Edition(u64),
}

/// What only the engine can tell of a plan. An [`Outlook`] answers these too.
#[async_trait]
pub trait Insight: Sync {
    /// Configures the provider, and says whether it may ask the world. It may not under `-refresh=false`.
    async fn is_live(&self) -> bool;

    /// Whether an earlier run began to create the change's object.
    fn is_resumed(&self, at: usize) -> bool;

    fn context(&self, at: usize) -> Context;

    fn schema(&self, at: usize) -> &Schema;

    /// Whether this run goes on to apply the plan.
    fn is_applied_next(&self) -> bool;

    /// Whether the configuration gives the change's object this argument.
    fn has_argument(&self, at: usize, name: &str) -> bool;

    /// Whether the change's step waits for another that does something in the world.
    fn follows_a_step(&self, at: usize) -> bool;
}

/// What [`crate::Provider::foresee`] looks at and adds to. It names changes by their index in the plan.
#[derive(derive_more::Deref)]
pub struct Outlook<'a> {
    pub plan: &'a Plan<'a>,
    provider: &'a str,
    #[deref(forward)]
    insight: &'a (dyn Insight + 'a),
    remarks: Mutex<Vec<(usize, Remark)>>,
    findings: Mutex<Vec<Diagnostic>>,
}

impl<'a> Outlook<'a> {
    pub fn new(plan: &'a Plan, provider: &'a str, insight: &'a dyn Insight) -> Outlook<'a> {
        Outlook { plan, provider, insight, remarks: Mutex::default(), findings: Mutex::default() }
    }

    /// The changes to this provider configuration's objects of one type.
    pub fn changes_of<R: Typed>(&self) -> impl Iterator<Item = (usize, ChangeOf<'a, R>)> + use<'a, R> {
        let (provider, changes) = (self.provider, self.plan.changes);
        (0..changes.len()).filter_map(move |at| Some((at, changes[at].of().filter(|it| *it.provider == *provider)?)))
    }

    pub fn is_given<R, V>(&self, at: usize, argument: Field<R, V>) -> bool {
        self.has_argument(at, argument.name)
    }

    /// Shows one more disruption of a step. It gives the step no turn.
    pub fn disrupts(&self, at: usize, disruption: Disruption) {
        self.remark(at, Remark::Disruption(disruption));
    }

    pub fn note(&self, at: usize, note: impl Into<String>) {
        self.remark(at, Remark::Note(note.into()));
    }

    /// Says that what the change manages bears a later edition than the state, which then counts on from that.
    pub fn found_edition(&self, at: usize, edition: u64) {
        self.remark(at, Remark::Edition(edition));
    }

    fn remark(&self, at: usize, remark: Remark) {
        self.remarks.lock().push((at, remark));
    }

    /// Points a finding at the user's own line for the change, unless it is waived there. An error refuses the plan.
    pub fn report(&self, at: usize, mut finding: Diagnostic) {
        let change = &self.plan.changes[at];
        for own in change.before.iter().chain(&change.after) {
            finding.message = redact(std::mem::take(&mut finding.message), &[&unquotable(self.schema(at), own)]);
        }
        self.findings.lock().extend(change.standing.admit(change.place(finding)));
    }

    pub fn finish(self) -> (Vec<(usize, Remark)>, Vec<Diagnostic>) {
        (self.remarks.into_inner(), self.findings.into_inner())
    }
}
