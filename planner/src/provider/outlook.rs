//! A provider's say in a whole plan: the order of its units, and what its steps will do to the live system.

use std::sync::Mutex;

use kprov_lang::{Diagnostic, Str};
use serde::{Deserialize, Serialize};

use super::{Context, Disruption};
use crate::Plan;
use crate::catalog::Client;

/// The steps of `then` wait for those of `first`, and their units' turns are put off for that. Both are indexes of changes.
pub struct Precedence {
    pub first: Vec<usize>,
    pub then: Vec<usize>,
    /// Completes a sentence about a later step.
    pub reason: Str,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Remark {
    Disruption(Disruption),
    Note(String),
    Edition(u64),
}

/// What [`super::Provider::foresee`] looks at and adds to. It names changes by their index in the plan.
pub struct Outlook<'a> {
    pub plan: &'a Plan,
    client: &'a Client,
    remarks: Mutex<Vec<(usize, Remark)>>,
    findings: Mutex<Vec<Diagnostic>>,
}

impl<'a> Outlook<'a> {
    pub(crate) fn new(plan: &'a Plan, client: &'a Client) -> Outlook<'a> {
        Outlook { plan, client, remarks: Mutex::default(), findings: Mutex::default() }
    }

    /// The changes to this provider configuration's objects of one type.
    pub fn changes_of(&self, kind: &'a str) -> impl Iterator<Item = (usize, &'a crate::Change)> + use<'a> {
        let provider = &self.client.key;
        let changes = self.plan.changes.iter().enumerate();
        changes.filter(move |(_, change)| {
            let address = &change.object.address;
            &*address.kind == kind && !address.data && change.provider == *provider
        })
    }

    /// Configures the provider, and says whether it may ask the world. It may not under `-refresh=false`.
    pub async fn is_live(&self) -> bool {
        let script = &self.plan.inner;
        !script.options.skip_refresh && self.client.connect(script.world.dir()).await.is_ok()
    }

    /// Whether an earlier run began to create the change's object.
    pub fn is_resumed(&self, at: usize) -> bool {
        self.plan.inner.world.premises().intended.contains(&self.plan.changes[at].object.address)
    }

    pub fn context(&self, at: usize) -> Context {
        let change = &self.plan.changes[at];
        Context::new(self.plan.inner.world.clone(), change.object.address.clone())
            .with_standing(change.standing.clone())
    }

    /// Shows one more disruption of a step. It gives the step no turn.
    pub fn disrupts(&self, at: usize, disruption: Disruption) {
        self.remarks.lock().expect("no holder panics").push((at, Remark::Disruption(disruption)));
    }

    pub fn note(&self, at: usize, note: impl Into<String>) {
        self.remarks.lock().expect("no holder panics").push((at, Remark::Note(note.into())));
    }

    /// Says that what the change manages bears a later edition than the state, which then counts on from that.
    pub fn found_edition(&self, at: usize, edition: u64) {
        self.remarks.lock().expect("no holder panics").push((at, Remark::Edition(edition)));
    }

    /// Points a finding at the user's own line for the change, unless it is waived there. An error refuses the plan.
    pub fn report(&self, at: usize, finding: Diagnostic) {
        let change = &self.plan.changes[at];
        self.findings.lock().expect("no holder panics").extend(change.standing.admit(change.place(finding)));
    }

    pub(crate) fn finish(self) -> (Vec<(usize, Remark)>, Vec<Diagnostic>) {
        (self.remarks.into_inner().expect("no holder panics"), self.findings.into_inner().expect("no holder panics"))
    }
}
