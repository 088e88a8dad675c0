//! A provider's say in a whole plan: the order of its units, and what its steps will do to the live system.

use std::sync::Mutex;

use kprov_lang::{Diagnostic, Str};
use petgraph::visit::{Dfs, Reversed, Walker};
use serde::{Deserialize, Serialize};

use super::{Context, Disruption, Role};
use crate::catalog::Client;
use crate::secrecy::{redact, unquotable};
use crate::{Node, Plan};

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
            .within(self.plan.inner.container_of(at))
            .hiding(Vec::from_iter(change.after.clone()))
    }

    /// Whether this run goes on to apply the plan.
    pub fn is_applied_next(&self) -> bool {
        self.plan.inner.options.applied_next
    }

    /// Whether the configuration gives the change's object this argument.
    pub fn is_given(&self, at: usize, argument: &str) -> bool {
        self.plan.inner.instances[at].wanted.as_ref().is_some_and(|wanted| !wanted.config.attr(argument).is_null())
    }

    /// Whether the change's step waits for another that does something in the world.
    pub fn follows_a_step(&self, at: usize) -> bool {
        let (plan, earlier) = (self.plan, Reversed(&self.plan.graph));
        let acts = |other: usize| {
            let instance = &plan.inner.instances[other];
            other != at
                && plan.changes[other].puts()
                && (instance.kind.role() != Role::Logical || instance.is_provisioned())
        };
        let own = plan.graph.node_indices().find(|node| plan.graph[*node] == Node::Put(at));
        let mut steps = own.into_iter().flat_map(|own| Dfs::new(earlier, own).iter(earlier));
        steps.any(|node| matches!(plan.graph[node], Node::Put(other) if acts(other)))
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
    pub fn report(&self, at: usize, mut finding: Diagnostic) {
        let (change, schema) = (&self.plan.changes[at], &self.plan.inner.instances[at].kind.schema);
        for own in change.before.iter().chain(&change.after) {
            finding.message = redact(std::mem::take(&mut finding.message), &[&unquotable(schema, own)]);
        }
        self.findings.lock().expect("no holder panics").extend(change.standing.admit(change.place(finding)));
    }

    pub(crate) fn finish(self) -> (Vec<(usize, Remark)>, Vec<Diagnostic>) {
        (self.remarks.into_inner().expect("no holder panics"), self.findings.into_inner().expect("no holder panics"))
    }
}
