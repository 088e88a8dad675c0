//! What happens before and after each step's call: planning it again, and recording it.

use kprov_contract::Refused;
use kprov_contract::dynamic::Incomplete;
use tokio::sync::Semaphore;

use super::applier::{Applier, Outcome, Running, Then};
use super::call::{Answer, Call, Work};
use super::fetch;
use crate::catalog::Handler;
use crate::common::*;
use crate::diff::{Proposal, Question};
use crate::graph::Duty;
use crate::instance::{Instance, Removal, Wanted, copies_in_state};
use crate::plan::Script;
use crate::run::{Phase, Scene};
use crate::{Mode, Node, contract, ephemeral, refresh, secrecy};

/// How many steps may run at once inside one container or over one connection.
const PER_HOST: usize = 8;

/// How the step that stores an object went.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Unneeded,
    Done,
    Failed,
}

impl Applier<'_> {
    /// The change and operation of a node that users see as a step.
    pub(super) fn shown(&self, node: NodeIndex) -> Option<(usize, Operation)> {
        match self.plan.graph[node] {
            Node::Put(at) if self.spared.contains_key(&at) => Some((at, Operation::Update)),
            Node::Put(at) => match self.plan.changes[at].action {
                Action::Create | Action::Replace { .. } => Some((at, Operation::Create)),
                Action::Update => Some((at, Operation::Update)),
                Action::Read => Some((at, Operation::Read)),
                Action::Verify => Some((at, Operation::Verify)),
                Action::NoOp | Action::Delete | Action::Forget => None,
            },
            Node::Delete(at) if !self.plan.changes[at].removes() || self.spared.contains_key(&at) => None,
            Node::Delete(at) => match self.script.instances[at].removal {
                Removal::With(container) if self.spared.contains_key(&container) => Some((at, Operation::Delete)),
                Removal::Delete => Some((at, Operation::Delete)),
                Removal::With(_) | Removal::Abandon => Some((at, Operation::Forget)),
            },
            Node::Barrier(_) => None,
        }
    }

    pub(super) fn begin(&mut self, node: NodeIndex) {
        if self.shown(node).is_some_and(|(at, _)| self.lanes.holds(&self.script.instances[at].kind.client, node)) {
            return;
        }
        let begun = match self.shown(node) {
            Some((at, Operation::Delete)) => self.begin_delete(node, at),
            Some((at, Operation::Forget)) => return self.begin_forget(node, at),
            Some((at, operation)) => self.begin_put(node, at, operation),
            None => self.check_unchanged(node).and_then(|()| self.do_duty(node)),
        };
        begun.unwrap_or_else(|error| self.fail(node, error));
    }

    fn do_duty(&mut self, node: NodeIndex) -> Result<(), Diagnostic> {
        let included = |at: &usize| !self.script.instances[*at].excluded;
        match self.script.duties.get(&node) {
            Some(Duty::Open(unit, at)) if included(at) => {
                let work = Work::Guard { unit: unit.clone(), clients: self.script.clients.clone() };
                self.launch(node, work, Running { at: *at, ..Running::default() });
            }
            Some(Duty::Prepare(at)) if included(at) => {
                let key = &self.plan.changes[*at].object;
                let object = self.ledger.object(key).ok_or_else(vanished)?;
                self.ledger.add_pending(key, &Trigger::Unfinished);
                self.launch(node, Work::Prepare { prior: object.attributes.clone() }, Running::on(*at, &object));
            }
            Some(Duty::Decide(at)) => {
                self.decide(*at).map_err(|error| self.plan.changes[*at].blame(error))?;
                self.release(node);
            }
            _ => self.release(node),
        }
        Ok(())
    }

    /// An object that stays as it is may still have conditions that read what has changed.
    fn check_unchanged(&self, node: NodeIndex) -> Result<(), Diagnostic> {
        let Node::Put(at) = self.plan.graph[node] else { return Ok(()) };
        let instance = &self.script.instances[at];
        let wanted = instance.wanted.iter().filter(|_| !instance.excluded && self.plan.mode == Mode::Normal);
        let mut checks = wanted.flat_map(|wanted| wanted.preconditions.iter().chain(&wanted.postconditions));
        checks.try_for_each(|check| check.holds().map(drop))
    }

    /// Where the object that change `at` removes is now, if it is still in state.
    fn old_key(&self, at: usize) -> Option<ObjectKey> {
        self.displaced.get(&at).cloned().unwrap_or_else(|| Some(self.plan.changes[at].object.clone()))
    }

    fn remove_old(&mut self, at: usize) {
        if let Some(Remains { key, object, .. }) = self.script.bequests.get(&at).map(|at| &self.plan.remains[*at])
            && self.ledger.object(key).is_none()
        {
            self.ledger.record(Record::Put(key.clone(), object.clone()), None);
        }
        if let Some(key) = self.old_key(at) {
            self.ledger.record(Record::Remove(key), None);
        }
        self.displaced.insert(at, None);
    }

    fn begin_delete(&mut self, node: NodeIndex, at: usize) -> Result<(), Diagnostic> {
        let (key, object) =
            self.old_key(at).and_then(|key| Some((key.clone(), self.ledger.object(&key)?))).ok_or_else(vanished)?;
        if !matches!(self.script.instances[at].kind.role(), Role::Logical | Role::Remains) {
            // If the deletion stops halfway and the object is kept after all, an update mends it.
            self.ledger.add_pending(&key, &Trigger::Unfinished);
        }
        // As in Terraform: they would undo what the provisioners of the replacement have done.
        let farewell = if key.deposed.is_some() { Vec::new() } else { self.script.instances[at].farewell.clone() };
        self.launch(node, Work::Delete { prior: object.attributes.clone(), farewell }, Running::on(at, &object));
        Ok(())
    }

    /// Contents stay in state until their container is really gone.
    fn begin_forget(&mut self, node: NodeIndex, at: usize) {
        match self.script.instances[at].removal {
            Removal::With(container) if self.old_key(container).is_some() => {
                self.contents.entry(container).or_default().push((node, at))
            }
            _ => self.forget(node, at),
        }
        self.after_commit.push(Then::Release(node));
    }

    fn forget(&mut self, node: NodeIndex, at: usize) {
        self.remove_old(at);
        let change = &self.plan.changes[at];
        self.outcome.destroyed += usize::from(self.script.instances[at].removal != Removal::Abandon || change.puts());
        let (object, took) = (change.object.clone(), Default::default());
        self.announce(node, Event::Finished { object, operation: Operation::Forget, took });
    }

    fn begin_put(&mut self, node: NodeIndex, at: usize, operation: Operation) -> Result<(), Diagnostic> {
        let (change, instance) = (&self.plan.changes[at], &self.script.instances[at]);
        let wanted = instance.wanted.as_ref().ok_or_else(vanished)?;
        wanted.preconditions.iter().try_for_each(|check| check.holds().map(drop))?;
        let config = resolved_config(instance, wanted)?;
        if operation == Operation::Read {
            let config = self.admit(at, wanted, config)?;
            let config = match (&instance.kind.handler, &change.after) {
                (Handler::Data(source), Some(planned)) if source.fetches_files() => fetch::pinned(&config, planned),
                _ => config,
            };
            let running = Running { at, given: vec![config.clone()], ..Running::default() };
            self.launch(node, Work::Read { config }, running);
            return Ok(());
        }

        let stored = self.ledger.object(&change.object);
        let prior = match operation {
            Operation::Create => None,
            _ => Some(stored.as_ref().ok_or_else(vanished)?.attributes.clone()),
        };
        let mut triggers: Vec<Trigger> =
            stored.iter().filter(|_| prior.is_some()).flat_map(|stored| &stored.pending).map(Trigger::parse).collect();
        if operation == Operation::Verify || instance.triggers.contains(&Trigger::Failing) {
            triggers.extend(prior.is_some().then_some(Trigger::Failing));
        }
        // Its inputs are known now, so it is planned again.
        let consultation = self.with_question(at, wanted, &config, prior.as_ref(), &triggers, |it| it.consultation());
        if let Some(consultation) = consultation.filter(|it| !self.script.tape.has(&it.question)) {
            let work = Work::Ask { consultation: Box::new(consultation), tape: self.script.tape.clone() };
            self.launch(node, work, Running { at, asking: true, arguments: config, ..Running::default() });
            return Ok(());
        }
        let config = self.admit(at, wanted, config)?;
        let proposal = self.propose(at, wanted, &config, prior.as_ref(), &triggers)?;
        self.check_approved(at, &proposal)?;
        let Proposal { planned, private, effects, is_loose, .. } = proposal;
        let mut running = Running {
            at,
            given: vec![planned.clone()],
            effects,
            private,
            triggers,
            is_loose,
            arguments: config,
            ..Running::default()
        };
        let work = match prior {
            Some(prior) if operation == Operation::Verify => {
                Work::Verify { prior, may_mend: running.effects.disruptions.is_empty() && instance.declared.is_none() }
            }
            Some(prior) if prior == planned && running.triggers.is_empty() => {
                self.store(planned, &running, Ending::Unneeded)?;
                self.announce(node, Event::Unneeded { object: change.object.clone() });
                self.after_commit.push(Then::Release(node));
                return Ok(());
            }
            Some(prior) => {
                let planned_for = |now: &Disruption| {
                    self.spared.contains_key(&at) || (instance.put_disrupts && change.causes(now.harm))
                };
                if let Some(more) = running.effects.disruptions.iter().find(|now| !planned_for(now)) {
                    return Err(grew(&more.text));
                }
                if instance.kind.role() != Role::Logical {
                    self.ledger.add_pending(&change.object, &Trigger::Unfinished);
                }
                running.given.push(prior.clone());
                Work::Update { prior, planned }
            }
            None => self.intend(planned, &mut running),
        };
        for gate in self.script.watchers.shaken(change, instance) {
            if self.may_stay(*gate) {
                let cause = Trigger::Changed(Fact::parse(change.object.to_string()));
                self.ledger.add_pending(&self.plan.changes[*gate].object, &cause);
            }
        }
        self.launch(node, work, running);
        Ok(())
    }

    /// Counts and judges a step's arguments, now that they are known.
    fn admit(&mut self, at: usize, wanted: &Wanted, config: Value) -> Result<Value, Diagnostic> {
        let config = self.write_down(&wanted.config, config, copies_in_state(&self.script.instances[at].kind))?;
        self.judge(at).map(|()| config)
    }

    fn may_stay(&self, at: usize) -> bool {
        !self.plan.changes[at].removes() || self.plan.changes[at].tentative
    }

    /// What was approved must still hold.
    fn check_approved(&self, at: usize, proposal: &Proposal) -> Result<(), Diagnostic> {
        if proposal.replaces() {
            return Err(grew("must be replaced"));
        }
        // What was approved for a replacement says nothing of the object that stays.
        let approved = self.plan.changes[at].after.as_ref().filter(|_| !self.spared.contains_key(&at));
        let schema = &self.script.instances[at].kind.schema;
        approved.map_or(Ok(()), |approved| contract::check_holds(schema, approved, &proposal.planned))
    }

    pub(super) fn propose(
        &self,
        at: usize,
        wanted: &Wanted,
        config: &Value,
        prior: Option<&Value>,
        triggers: &[Trigger],
    ) -> Result<Proposal, Diagnostic> {
        self.with_question(at, wanted, config, prior, triggers, |question| question.propose())
    }

    fn with_question<T>(
        &self,
        at: usize,
        wanted: &Wanted,
        config: &Value,
        prior: Option<&Value>,
        triggers: &[Trigger],
        work: impl FnOnce(Question) -> T,
    ) -> T {
        let (change, instance) = (&self.plan.changes[at], &self.script.instances[at]);
        let ctx = Context::new(self.script.world.clone(), change.object.address.clone());
        let related = change.related.0.iter().map(|(name, planned)| {
            let live = config.attr(name).as_str().and_then(|id| ctx.named(id).ok());
            (name.clone(), live.unwrap_or_else(|| planned.clone()))
        });
        let Script { now, world, tape, .. } = self.script;
        let scene = Scene { phase: Phase::Applying, now: *now, world, tape, runtime: self.runtime };
        let related = &Related(related.collect());
        work(Question { config, prior, related, triggers, ..Question::new(scene, change, instance, wanted) })
    }

    /// Records that a creation is about to start, under the key of any earlier attempt.
    fn intend(&mut self, planned: Value, running: &mut Running) -> Work {
        let (change, instance) = (&self.plan.changes[running.at], &self.script.instances[running.at]);
        let address = &change.object.address;
        if change.removes() && !instance.create_first {
            self.remove_old(running.at);
        }
        let earlier = self.ledger.intent(address);
        let fresh = || uuid::Uuid::new_v4().simple().to_string().into();
        let key: Str = earlier.as_ref().map_or_else(fresh, |intent| intent.key.clone());
        running.key = Some((key.clone(), earlier.is_none()));
        let doubt =
            earlier.filter(|_| self.script.unchecked.contains(address)).map(|intent| intent.object.attributes.clone());
        if instance.kind.role() != Role::Logical && doubt.is_none() {
            let known = contract::without_unknowns(&planned);
            let object = instance.object(change, known, running.private.clone(), &running.effects);
            let object = Object { tainted: instance.is_provisioned(), ..object };
            self.ledger.record(Record::Intend(address.clone(), Arc::new(Intent { key, object })), None);
        }
        Work::Create { planned, doubt }
    }

    fn launch(&mut self, node: NodeIndex, work: Work, running: Running) {
        let (change, instance) = (&self.plan.changes[running.at], &self.script.instances[running.at]);
        let ctx = Context::new(self.script.world.clone(), change.object.address.clone())
            .with_key(running.key.clone().map(|(key, _)| key).unwrap_or_default())
            .with_private(running.private.clone())
            .with_triggers(running.triggers.as_slice().into())
            .with_standing(change.standing.clone())
            .within(self.script.container_of(running.at).and_then(|kind| kind.attester()))
            .in_new_machine(self.plan.is_in_new_machine(running.at))
            .with_arguments(running.arguments.clone())
            .locating(instance.wanted.as_ref().map(|wanted| wanted.block.locator()))
            .applying(true)
            .hiding(running.secrets(instance));
        let announce = self
            .shown(node)
            .filter(|_| !running.provisioning && !running.asking)
            .map(|(_, operation)| (change.object.clone(), operation));
        let mut slots = Vec::new();
        if self.shown(node).is_some() {
            if let Some(host) = instance.wanted.as_ref().and_then(|wanted| wanted.container) {
                slots.push(self.host_slots.entry(host).or_insert_with(|| Arc::new(Semaphore::new(PER_HOST))).clone());
            }
            slots.extend((instance.kind.role() != Role::Logical).then(|| instance.kind.client.slots.clone()));
            slots.extend(self.all_slots.clone());
        }
        let recheck = instance.put_disrupts && matches!(work, Work::Create { .. } | Work::Update { .. });
        // An update that only starts something is a restart if that has come back since the plan.
        let guarded = recheck || matches!(work, Work::Update { .. });
        let guards = if guarded { self.script.clients.clone() } else { Vec::new() };
        let kinds = |holders: &[usize]| holders.iter().map(|at| self.script.instances[*at].kind.clone()).collect();
        let assumed =
            instance.assumed.iter().filter(|_| recheck).map(|(fact, holders)| (fact.clone(), kinds(holders))).collect();
        let (kind, world, lease) = (instance.kind.clone(), self.script.world.clone(), self.lease.clone());
        let call = Call { work, kind, ctx, world, announce, slots, assumed, guards, lease };
        self.lanes.enter(&instance.kind.client);
        self.running.insert(node, running);
        self.after_commit.push(Then::Start(node, Box::new(call)));
    }

    pub(super) fn conclude(&mut self, node: NodeIndex, answer: Answer, private: Private) {
        let Some(running) = self.running.remove(&node) else { return };
        let mut running = Running { private, ..running };
        let (change, instance) = (&self.plan.changes[running.at], &self.script.instances[running.at]);
        self.lanes.leave(&instance.kind.client);
        let error = match answer {
            Answer::Done(..) if running.asking => return self.ready.push_front(node),
            Answer::Done(value, took) => {
                let operation = self.shown(node).map(|(_, operation)| operation);
                if let Err(error) = operation.map_or(Ok(()), |operation| self.accept(operation, &value, &running)) {
                    return self.fail(node, error);
                }
                if let Some(wanted) = &instance.wanted
                    && operation == Some(Operation::Create)
                    && instance.is_provisioned()
                    && !running.provisioning
                {
                    let work = Work::Provision { steps: wanted.provisioning.clone() };
                    return self.launch(node, work, Running { provisioning: true, key: None, ..running });
                }
                if let Some(operation) = operation {
                    self.announce(node, Event::Finished { object: change.object.clone(), operation, took });
                }
                return self.after_commit.push(Then::Release(node));
            }
            Answer::Found(value) => {
                let stored = contract::conform(&instance.kind.schema, &value, &running.given[0])
                    .and_then(|value| self.store(contract::without_unknowns(&value), &running, Ending::Done));
                self.ledger.add_pending(&change.object, &Trigger::Unfinished);
                let adopted = Diagnostic::error("an earlier run had created it after all, and it is now in state")
                    .help("run apply again");
                return self.fail(node, stored.err().unwrap_or(adopted));
            }
            Answer::NotStarted(error) => {
                let intended = self.ledger.intent(&change.object.address).is_some();
                if intended && matches!(running.key, Some((_, true))) {
                    self.ledger.record(Record::Abandon(change.object.address.clone()), None);
                }
                error
            }
            Answer::Failed(error) => {
                if let Some(Incomplete(left)) = error.downcast_ref() {
                    let salvaged = self.salvage(node, left, &mut running);
                    self.outcome.errors.extend(salvaged.err().map(|error| change.blame(error)));
                } else if running.key.is_some() && error.is::<Refused>() {
                    self.ledger.record(Record::Abandon(change.object.address.clone()), None);
                }
                error
            }
        };
        if contract::is_interruption(&error) {
            return;
        }
        let mut error = contract::explain(&error, &running.secrets(instance).iter().collect::<Vec<_>>());
        // The data source of a `check` block stops nothing, and nor do remains, which stay listed.
        let object = change.object.clone();
        let end = if instance.kind.role() == Role::Remains {
            Event::Skipped { object, operation: Operation::Delete }
        } else if instance.wanted.as_ref().is_some_and(|wanted| wanted.block.advisory) {
            Event::Finished { object, operation: Operation::Read, took: Default::default() }
        } else {
            return self.fail(node, error);
        };
        error.severity = Severity::Warning;
        self.outcome.warnings.push(change.blame(error));
        self.announce(node, end);
        self.after_commit.push(Then::Release(node));
    }

    /// Stores what a failed creation or update has left.
    fn salvage(&mut self, node: NodeIndex, left: &Value, running: &mut Running) -> Result<(), Diagnostic> {
        if !matches!(self.shown(node), Some((_, Operation::Create | Operation::Update))) || !left.has_entries() {
            return Ok(());
        }
        let left = contract::conform(&self.script.instances[running.at].kind.schema, left, &running.given[0])?;
        // It may hold a new secret, which the error must not show either.
        running.given.push(left.clone());
        self.store(contract::without_unknowns(&left), running, Ending::Failed)
    }

    /// Records a successful call.
    fn accept(&mut self, operation: Operation, value: &Value, running: &Running) -> Result<(), Diagnostic> {
        let (at, instance) = (running.at, &self.script.instances[running.at]);
        match operation {
            Operation::Delete | Operation::Forget => {
                self.remove_old(at);
                self.outcome.destroyed += 1;
                self.contents.remove(&at).into_iter().flatten().for_each(|(node, content)| self.forget(node, content));
                Ok(())
            }
            Operation::Read | Operation::Verify => {
                if instance.kind.is_remembered() {
                    self.ledger.record(self.plan.changes[at].remembering(value), None);
                }
                instance.wanted.iter().try_for_each(|wanted| wanted.fulfil(value))
            }
            Operation::Create if running.provisioning => {
                let key = &self.plan.changes[at].object;
                let object = Object { tainted: false, ..(*self.ledger.object(key).ok_or_else(vanished)?).clone() };
                self.ledger.record(Record::Put(key.clone(), Arc::new(object)), None);
                Ok(())
            }
            Operation::Create | Operation::Update => {
                let (schema, planned) = (&instance.kind.schema, &running.given[0]);
                let value = contract::conform(schema, value, planned)?;
                let kept = contract::check_known(schema, &value).and_then(|()| {
                    if running.is_loose { Ok(()) } else { contract::check_holds(schema, planned, &value) }
                });
                let Outcome { added, changed, .. } = &mut self.outcome;
                *(if operation == Operation::Create { added } else { changed }) += 1;
                // Even a wrong answer is stored, since the object exists.
                let stored = self.store(contract::without_unknowns(&value), running, Ending::Done);
                kept.and(stored)
            }
        }
    }

    /// Stores a change's new object, and if its step acted marks its watchers as pending in the same commit.
    fn store(&mut self, value: Value, running: &Running, ending: Ending) -> Result<(), Diagnostic> {
        let (at, acted, failed) = (running.at, ending != Ending::Unneeded, ending == Ending::Failed);
        let (change, instance) = (&self.plan.changes[at], &self.script.instances[at]);
        let mut object = instance.object(change, value.clone(), running.private.clone(), &running.effects);
        object.tainted = running.key.is_some() && (failed || instance.is_provisioned());
        match (self.ledger.object(&change.object), &running.key) {
            (Some(old), Some((key, _))) => {
                let deposed = refresh::deposed(&change.object.address, key);
                let old = Object { pending: Vec::new(), ..(*old).clone() };
                // In this order, so that calls that are running find the old one all along.
                self.ledger.record(Record::Put(deposed.clone(), Arc::new(old)), Some(&instance.kind));
                self.ledger.record(Record::Put(change.object.clone(), Arc::new(object)), Some(&instance.kind));
                self.displaced.insert(at, Some(deposed));
            }
            (old, _) => {
                // A trigger that fired while the step ran still stands, and after a failure they all do.
                let unseen = |trigger: Trigger| {
                    failed || (trigger != Trigger::Unfinished && !running.triggers.contains(&trigger))
                };
                let pending = old.iter().flat_map(|old| &old.pending);
                object.pending = pending.filter(|reason| unseen(Trigger::parse(reason))).cloned().collect();
                self.ledger.record(Record::Put(change.object.clone(), Arc::new(object)), Some(&instance.kind));
            }
        }
        for provision in running.effects.provides.iter().filter(|provision| acted && provision.triggers) {
            for watcher in self.script.watchers.set_off(&self.plan.changes, at, &provision.fact) {
                if self.may_stay(watcher) {
                    let cause = Trigger::Changed(provision.fact.clone());
                    self.ledger.add_pending(&self.plan.changes[watcher].object, &cause);
                }
            }
        }
        if failed {
            return Ok(());
        }
        self.spared.get(&at).into_iter().for_each(|promise| promise.fulfil(value.clone()));
        instance.wanted.iter().try_for_each(|wanted| wanted.fulfil(&value))
    }

    fn announce(&mut self, node: NodeIndex, event: Event) {
        self.reported[node.index()] = true;
        self.after_commit.push(Then::Announce(event));
    }

    /// Nothing releases the node, so its dependents never start.
    fn fail(&mut self, node: NodeIndex, mut error: Diagnostic) {
        self.reported[node.index()] = true;
        self.script.world.secrets.hide_in(&mut error);
        if let Some((at, operation)) = self.shown(node) {
            let change = &self.plan.changes[at];
            error = change.blame(error);
            self.emit(Event::Failed { object: change.object.clone(), operation, error: error.clone() });
        } else if let Some(Duty::Open(unit, _)) = self.script.duties.get(&node) {
            error.message = format!("the rollout stopped before {}: {}", unit.name, error.message);
        } else if let Some(Duty::Prepare(at)) = self.script.duties.get(&node) {
            error = self.plan.changes[*at].blame(error);
        }
        self.outcome.errors.push(error);
    }
}

fn resolved_config(instance: &Instance, wanted: &Wanted) -> Result<Value, Diagnostic> {
    if wanted.config.is_wholly_known() {
        return Ok(wanted.config.clone());
    }
    let config = wanted.config.resolve()?.without_sources();
    if let Some((name, _)) = config.entries().iter().find(|(_, value)| !value.is_wholly_known()) {
        let error = Diagnostic::error(format!("`{name}` is still unknown")).at(&wanted.block.locate(name));
        return Err(error.help("this is a bug in kprov; please report it"));
    }
    let schema = &instance.kind.schema;
    ephemeral::check_arguments(&wanted.block, schema, &config)?;
    let config = crate::evaluate::recheck(&schema.attributes, &config).map_err(|error| error.at(&wanted.block.span))?;
    Ok(secrecy::mark(schema, config.clone(), &config))
}

pub(super) fn grew(how: &str) -> Diagnostic {
    Diagnostic::error(format!("now that its inputs are known, it {how}, which the plan did not show"))
        .help("run apply again to review that")
}

pub(super) fn vanished() -> Diagnostic {
    Diagnostic::error("it has left state during this run").help("run apply again")
}
