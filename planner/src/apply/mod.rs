//! Carries a plan out.
//!
//! One thread owns the graph and the journal. It takes steps from a ready queue, hands provider
//! calls to the runtime, and commits what has gathered with one sync: a call starts only once its
//! intent is durable, and a step's dependents only once its outcome is.

mod applier;
mod call;
mod decision;
mod fetch;
mod lanes;
mod ledger;
mod step;

use kprov_lang::budget::{WRITTEN, written_size};
use std::sync::mpsc;
use tokio::sync::Semaphore;

use crate::common::*;
use crate::instance::leaves;
use crate::{Mode, Plan, ephemeral};
pub use applier::Outcome;
use applier::{Applier, Place, Then};
use call::Answer;
pub use ledger::Journal;
use ledger::Ledger;

pub(crate) fn apply(plan: &Plan, store: &mut dyn Journal, runtime: &tokio::runtime::Handle) -> Outcome {
    let (script, graph) = (&plan.inner, &plan.graph);
    if script.basis != (store.state().lineage.clone(), store.state().serial) {
        let error = Diagnostic::error("the state has changed since this plan was made").help("make a new plan");
        return Outcome { errors: vec![error], ..Outcome::default() };
    }
    // A plan that was just made has seen for itself that the state is not out of date.
    let unseen = script.tape.replaying || script.options.skip_refresh;
    let mut warnings = Vec::new();
    let ready = async {
        if plan.changes.iter().any(Change::acts) || !script.checks.is_empty() {
            ephemeral::reopen(&script.reopenings).await?;
        }
        warnings = fetch::files(plan).await?;
        if unseen { call::mark_edition(plan, script.world.premises().edition).await } else { Ok(()) }
    };
    if let Err(error) = runtime.block_on(ready) {
        return Outcome { errors: vec![error], ..Outcome::default() };
    }
    for client in script.clients.iter().filter(|client| client.source.is_some() && plan.mode == Mode::Normal) {
        let mut read = client.config.get().into_iter().flat_map(|(settings, _)| leaves(&settings.deep_marks().sources));
        if read.any(|at| plan.changes[at].acts()) {
            client.renew();
        }
    }
    let mut waiting = vec![0; graph.node_count()];
    graph.edge_references().filter(|edge| edge.weight().orders).for_each(|edge| waiting[edge.target().index()] += 1);
    let (answers, inbox) = mpsc::channel();
    let slots = |limit: usize| Arc::new(Semaphore::new(limit.clamp(1, Semaphore::MAX_PERMITS)));
    let mut applier = Applier {
        plan,
        script,
        runtime,
        lease: store.lease(),
        ledger: Ledger::new(store, script),
        ready: graph.node_indices().filter(|node| waiting[node.index()] == 0).collect(),
        waiting,
        reported: vec![false; graph.node_count()],
        after_commit: Vec::new(),
        running: HashMap::new(),
        answers,
        contents: HashMap::new(),
        displaced: HashMap::new(),
        spared: HashMap::new(),
        host_slots: HashMap::new(),
        lanes: lanes::Lanes::new(script.options.parallelism),
        all_slots: script.options.parallelism.map(slots),
        judged: HashSet::new(),
        warned: plan.warnings.iter().map(place).collect(),
        written: script.written,
        outcome: Outcome { warnings, ..Outcome::default() },
    };
    applier.emit(Event::Applying { steps: graph.node_indices().filter(|node| applier.shown(*node).is_some()).count() });
    applier.commit();
    // The world's mark follows the state's, so that a crash between them leaves no state looking old.
    match runtime.block_on(call::mark_edition(plan, applier.ledger.state().edition)) {
        Ok(()) => applier.run(&inbox),
        Err(error) => applier.outcome.errors.push(error),
    }
    applier.finish()
}

fn place(warning: &Diagnostic) -> Place {
    (warning.code, warning.span.as_ref().map(|span| (Arc::as_ptr(&span.file), span.bytes.start)))
}

/// The most steps that are prepared between two commits, which bounds memory and the time to the first call.
const BATCH: usize = 4096;

impl Applier<'_> {
    fn run(&mut self, inbox: &mpsc::Receiver<(NodeIndex, (Answer, Private))>) {
        loop {
            while self.after_commit.len() < BATCH
                && !self.stopping()
                && let Some(node) = self.ready.pop_front().or_else(|| self.lanes.next())
            {
                self.begin(node);
            }
            self.commit();
            let idle = (self.ready.is_empty() && !self.lanes.has_next()) || self.stopping();
            if idle && self.running.is_empty() {
                return;
            }
            let first = if idle { inbox.recv().ok() } else { None };
            for (node, (answer, private)) in first.into_iter().chain(inbox.try_iter()) {
                self.conclude(node, answer, private);
            }
        }
    }

    fn stopping(&self) -> bool {
        self.script.world.stop.is_cancelled() || self.ledger.is_broken() || WRITTEN.check(self.written).is_err()
    }

    /// Counts what a value has grown by, now that it is known.
    fn write_down(&mut self, planned: &Value, known: Value, copies: usize) -> Result<Value, Diagnostic> {
        if !planned.is_wholly_known() {
            self.written += copies * written_size(&known).saturating_sub(written_size(planned));
            WRITTEN.check(self.written)?;
        }
        Ok(known)
    }

    fn commit(&mut self) {
        if let Err(error) = self.ledger.commit() {
            self.outcome.errors.push(error);
            // Nothing more can be recorded, so waits and queued calls end too.
            self.script.world.stop.cancel();
        }
        for then in std::mem::take(&mut self.after_commit) {
            match then {
                Then::Start(node, _) if self.ledger.is_broken() => drop(self.running.remove(&node)),
                _ if self.ledger.is_broken() => {}
                Then::Start(node, call) => {
                    let answers = self.answers.clone();
                    self.runtime.spawn(async move { answers.send((node, call.run().await)).ok() });
                }
                Then::Release(node) => self.release(node),
                Then::Announce(event) => self.emit(event),
            }
        }
    }

    /// Lets a finished node's dependents go.
    fn release(&mut self, node: NodeIndex) {
        for edge in self.plan.graph.edges(node).filter(|edge| edge.weight().orders) {
            let waiting = &mut self.waiting[edge.target().index()];
            *waiting -= 1;
            if *waiting == 0 {
                self.ready.push_back(edge.target());
            }
        }
    }

    fn emit(&self, event: Event) {
        self.script.world.events.emit(event);
    }

    /// Runs the rules about a change that met unknown values in the plan.
    fn judge(&mut self, at: usize) -> Result<(), Diagnostic> {
        let (mut first_error, mut settled) = (None, true);
        for rule in self.script.rules.get(&at).into_iter().flatten() {
            let (findings, undecided) = rule.run(&self.plan.changes, at, true);
            settled &= !undecided;
            for finding in findings {
                if finding.severity == Severity::Error {
                    first_error.get_or_insert(finding);
                } else {
                    self.warn(self.plan.changes[at].blame(finding));
                }
            }
        }
        if settled {
            self.judged.insert(at);
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Says nothing of a place that has had a warning with this code already.
    fn warn(&mut self, warning: Diagnostic) {
        if self.warned.insert(place(&warning)) {
            self.outcome.warnings.push(warning);
        }
    }

    fn finish(mut self) -> Outcome {
        for node in self.plan.graph.node_indices().filter(|node| !self.reported[node.index()]) {
            if let Some((at, operation)) = self.shown(node) {
                self.outcome.skipped += 1;
                self.emit(Event::Skipped { object: self.plan.changes[at].object.clone(), operation });
            }
        }
        self.outcome.interrupted =
            self.script.world.stop.is_cancelled() && !self.ledger.is_broken() && self.outcome.skipped > 0;
        let complete = self.outcome.skipped == 0 && self.outcome.errors.is_empty();
        let shown: HashSet<_> = self.plan.warnings.iter().map(|shown| &shown.message).collect();
        for problem in self.script.checks.iter().filter(|_| complete).filter_map(|check| check.holds().err()) {
            if problem.severity == Severity::Error {
                self.outcome.errors.push(problem);
            } else if !shown.contains(&problem.message) {
                self.outcome.warnings.push(problem);
            }
        }
        let warned = std::mem::take(&mut *self.script.world.warnings.lock()).into_iter();
        let is_new = |warning: &Diagnostic| !shown.iter().any(|shown| shown.starts_with(&warning.message));
        self.outcome.warnings.extend(warned.filter(is_new).unique_by(|warning| warning.message.clone()));
        // A rule may be about a change with no step, or read what was learnt after that step.
        for &at in self.script.rules.keys().filter(|_| complete) {
            if !self.judged.contains(&at)
                && let Err(error) = self.judge(at)
            {
                self.outcome.errors.push(self.plan.changes[at].blame(error));
            }
        }

        // An output that a failure left unknown keeps its old value.
        let stored = self.ledger.state().outputs.clone();
        let whole = complete && !self.script.instances.iter().any(|instance| instance.excluded);
        let mut outputs = if whole { BTreeMap::new() } else { stored.clone() };
        for (name, value) in &self.script.outputs {
            let fits = WRITTEN.check(self.written).is_ok();
            let write_down = |known| if fits { self.write_down(value, known, 1) } else { Ok(value.clone()) };
            match value.resolve().and_then(write_down) {
                Ok(value) if value.deep_marks().ephemeral => {
                    self.outcome.errors.push(ephemeral::refusal(&format!("the output `{name}`")))
                }
                Ok(value) if value.is_null() => drop(outputs.remove(name)),
                Ok(value) if value.is_wholly_known() && (complete || !stored.contains_key(name)) => {
                    outputs.insert(name.clone(), value.without_sources().with_keys_sensitive());
                }
                Ok(_) => outputs.extend(stored.get(name).map(|old| (name.clone(), old.clone()))),
                Err(error) if error.span.is_none() => {
                    self.outcome.errors.push(prefixed(&format!("output `{name}`: "), error))
                }
                Err(error) => self.outcome.errors.push(error),
            }
        }
        if outputs != stored || (complete && !self.plan.outputs.is_empty()) {
            self.ledger.record(Record::Outputs(outputs.clone()), None);
        }
        if whole && self.plan.mode != Mode::RefreshOnly {
            let inputs = self.script.calls.records();
            if inputs != self.ledger.state().inputs {
                self.ledger.record(Record::Inputs(inputs), None);
            }
        }
        self.commit();
        let Outcome { errors, warnings, .. } = &mut self.outcome;
        errors.iter_mut().chain(warnings).for_each(|found| self.script.world.secrets.hide_in(found));
        Outcome { outputs, ..self.outcome }
    }
}
