//! Plans the instances of one resource block.

use futures::{StreamExt, stream};
use kprov_contract::code::UNKNOWN_AT_PLAN;
use kprov_lang::Kind as Shape;

use super::body::Owner;
use super::evaluator::{Each, Evaluator, Failed, Outcome, Place};
use super::machines::Machine;
use super::reference::resource_name;
use super::repeat::collect;
use crate::catalog::Kind;
use crate::common::*;
use crate::config::ResourceBlock;
use crate::diff::{Proposal, Question, merge};
use crate::instance::{Instance, Wanted, copies_in_state, leaves};
use crate::{Mode, contract, ephemeral, secrecy};

/// How many of a block's instances its provider is asked about at once.
const ASKED_AT_ONCE: usize = 16;

static UNIT: std::sync::LazyLock<Type> = std::sync::LazyLock::new(|| {
    Type::of(
        "object({ cluster = optional(string, \"default\"), unit = string, group = optional(string, \"default\"), \
         order = optional(number, 0), max_unavailable = optional(number, 1), \
         machine = optional(string), reboots_for = optional(list(string)) })",
    )
});

impl Evaluator<'_> {
    pub(super) fn resource_block(&mut self, scope: usize, block: &Arc<ResourceBlock>) -> Outcome<Value> {
        let kind = self.kind(scope, block)?;
        let advice = self.twin_advice(scope, &kind.client, crate::choice::prefix(&kind.schema.name));
        let owner =
            Owner { name: &kind.schema.name, is_built_in: kind.client.source.is_none(), advice: advice.as_deref() };
        self.check_shape(scope, owner, &kind.schema.attributes, &block.body, &block.span)?;
        check_ignored(&kind, block).map_err(|error| self.fail(scope, error))?;
        block.provisioners.iter().try_for_each(|one| self.check_provisioner(scope, one).map(drop))?;
        let declared = self.declared(scope, &block.depends_on)?.union(&self.scopes[scope].declared);
        self.request_imports(block)?;
        let expansion = self.expand(scope, &block.repeat, &block.span)?;
        let mut shared = expansion.reads.union(&self.scopes[scope].reads);
        if !block.provisioners.is_empty() {
            shared = shared.union(&self.block_wide_reads(scope, block)?);
        }
        if expansion.instances.is_empty() {
            self.check_references(Place { each: &Each::unknown(&block.repeat), ..Place::module(scope) }, &block.body)?;
        } else {
            self.prepare(&kind.client, Some(&block.span))?;
            self.refresh(vec![kind.client.id.clone()])?;
            if let Some((config, _)) = kind.client.config.get() {
                shared = shared.union(&config.deep_marks().sources);
            }
        }

        let asks = !block.name.data && kind.resource().asks();
        let (mut changes, mut decoded) = (Vec::with_capacity(expansion.instances.len()), Vec::new());
        for (key, each) in &expansion.instances {
            let place = Place { each, ..Place::module(scope) };
            let address = block.name.address(self.scopes[scope].path.clone(), key.clone());
            let imported = self.import(&kind, &address)?;
            let subject = || format!("precondition of {address}");
            let (mut preconditions, checked) = self.conditions(place, &block.lifecycle.preconditions, subject)?;
            let config = self.decode(place, &kind.schema.attributes, &block.body, &block.span)?;
            ephemeral::check_arguments(block, &kind.schema, &config).map_err(|error| self.fail(scope, error))?;
            (1..copies_in_state(&kind)).try_for_each(|_| self.write_down(scope, &config, &block.span))?;
            preconditions.extend(self.scopes[scope].checks.iter().take_while(|_| !self.run.validating).cloned());
            let wanted = Wanted {
                block: block.clone(),
                arguments: (config.entries().iter())
                    .map(|(name, value)| (name.clone(), value.deep_marks().sources))
                    .filter(|(_, sources)| !sources.is_empty())
                    .collect(),
                reads: Sources::union_all([shared.clone(), each.reads(), checked]),
                config,
                promise: None,
                declared: declared.clone(),
                container: None,
                in_machine: false,
                preconditions,
                postconditions: Vec::new(),
                provisioning: Vec::new(),
            };
            let change = Change {
                span: Some(block.span.clone()),
                user_span: Some(self.users_call(scope).map_or(&block.span, |call| &call.span).clone()),
                standing: self.standing(place, block.waive.as_ref())?,
                imported,
                source: kind.client.source.clone(),
                ..Change::unchanged(address.into(), kind.client.key.clone())
            };
            match asks {
                true => decoded.push((place, change, wanted)),
                false => changes.push(self.plan_instance(place, &kind, change, wanted)?),
            }
        }
        self.ask_ahead(scope, &kind, &decoded)?;
        for (place, change, wanted) in decoded {
            changes.push(self.plan_instance(place, &kind, change, wanted)?);
        }
        if block.name.data && !block.name.ephemeral {
            self.read_data(scope, block, &changes)?;
        }

        let (mut values, mut leaves) = (Vec::with_capacity(changes.len()), Vec::with_capacity(changes.len()));
        for (&at, (key, each)) in changes.iter().zip(expansion.instances) {
            let value = self.expose(Place { each: &each, ..Place::module(scope) }, block, at)?;
            leaves.push(value.marks().sources.clone());
            values.push((key, value));
        }
        self.blocks.insert((scope, block.name.clone()), (changes.into(), Sources::union_all(leaves)));
        Ok(collect(&block.repeat, expansion.known, values).marked(&Marks::from_sources(expansion.reads)))
    }

    /// Asks the provider about several instances at once, so that planning each in turn finds its answer waiting.
    fn ask_ahead(&mut self, scope: usize, kind: &Arc<Kind>, decoded: &[(Place, Change, Wanted)]) -> Outcome<()> {
        if decoded.is_empty() || self.run.tape.replaying {
            return Ok(());
        }
        let (run, priors) = (self.run, &self.priors);
        let ask = |(_, change, wanted): &(Place, Change, Wanted)| {
            let (prior, config) = (priors.objects.get(&change.object), &tidied(kind, &wanted.config));
            let question = Question {
                scene: run.scene(),
                address: &change.object.address,
                kind,
                block: &wanted.block,
                config,
                prior: prior.and_then(|prior| prior.found.as_ref()),
                private: prior.map(|prior| &prior.stored.private),
                related: &change.related,
                triggers: &[],
            };
            let (consultation, ctx, config) = (question.consultation(), question.context(), config.clone());
            async move {
                match consultation {
                    Some(consultation) => consultation.answer(run.tape).await.err(),
                    None => kind
                        .resource()
                        .validate(&ctx, &config)
                        .await
                        .err()
                        .map(|error| contract::explain(&error, &[&config])),
                }
            }
        };
        let answers = stream::iter(decoded.iter().map(ask)).buffered(ASKED_AT_ONCE).enumerate();
        let mut errors =
            answers.filter_map(|(at, error)| std::future::ready(error.map(|error| decoded[at].1.blame(error))));
        let first = run.wait(errors.next()).ok_or(Failed)?;
        drop(errors);
        first.map_or(Ok(()), |error| Err(self.fail(scope, error)))
    }

    /// The value that references to an instance get: its plan, with holes for what apply will learn.
    fn expose(&mut self, place: Place, block: &Arc<ResourceBlock>, at: usize) -> Outcome<Value> {
        let mut value = match block.name.ephemeral {
            true => self.open_ephemeral(place.scope, block, at)?,
            false => self.changes[at].after.clone().unwrap_or_else(Value::null),
        };
        let is_as_found = match self.run.options.mode {
            Mode::Normal => false,
            Mode::Destroy => self.changes[at].before.is_some(),
            Mode::RefreshOnly => true,
        };
        if is_as_found && !block.name.data {
            // Nothing will be updated, so what reads it sees the object that was found.
            let change = &mut self.changes[at];
            (change.action, value) =
                (Action::NoOp, change.before.clone().unwrap_or_else(|| Value::unknown(value.ty())));
        }
        // One that a saved plan opens again has its holes already.
        let has_holes = block.name.ephemeral && self.changes[at].action == Action::NoOp;
        let promise = (!value.is_wholly_known() && !has_holes).then(|| Promise::new(at as u32));
        if let Some(promise) = &promise {
            value = promise.stand_in(&value);
        }
        let (mut postconditions, mut provisioning, mut reads) = (Vec::new(), Vec::new(), Sources::NONE);
        if !block.lifecycle.postconditions.is_empty() || !block.provisioners.is_empty() {
            let subject = format!("postcondition of {}", self.changes[at].object);
            // A block with one instance may also call it by its name.
            let own = matches!(place.each, Each::None).then(|| block.name.to_string().into());
            let bound: Vec<(Str, Value)> =
                own.into_iter().chain(["self".into()]).map(|name| (name, value.clone())).collect();
            let place = Place { bound: &bound, ..place };
            (postconditions, reads) = self.conditions(place, &block.lifecycle.postconditions, || subject.clone())?;
            provisioning = self.provisioning(place, &block.provisioners, false)?;
            let used = provisioning.iter().flat_map(|one| [&one.config, &one.connection]);
            reads = Sources::union_all(used.map(|value| value.deep_marks().sources).chain([reads]));
        }
        if let Some(wanted) = &mut self.instances[at].wanted {
            wanted.reads = wanted.reads.union(&reads);
            (wanted.promise, wanted.postconditions, wanted.provisioning) = (promise, postconditions, provisioning);
        }
        Ok(value.marked(&Marks::from_sources(Sources::leaf(at as u32))))
    }

    fn plan_instance(
        &mut self,
        place: Place,
        kind: &Arc<Kind>,
        mut change: Change,
        mut wanted: Wanted,
    ) -> Outcome<usize> {
        let block = wanted.block.clone();
        let fail = |this: &mut Self, change: &Change, error| this.fail(place.scope, change.blame(error));
        for attr in kind.schema.attributes.iter().filter(|attr| attr.refers_to.is_some()) {
            let referred = self.referred(attr, wanted.config.attr(&attr.name));
            let referred = referred.map_err(|error| fail(self, &change, error.at(&block.locate(&attr.name))))?;
            let Some(other) = referred else { continue };
            let Change { after, unit, .. } = &self.changes[other];
            change.related.0.extend(after.clone().map(|after| (attr.name.clone(), after)));
            if unit.is_some() && (change.unit.is_none() || !attr.container) {
                change.unit = unit.clone();
            }
            if attr.container {
                wanted.container = Some(other);
            }
        }
        let mut moved = None;
        if let Some(rollout) = &block.rollout
            && let Some((unit, machine)) = self.unit(place, rollout)?
        {
            change.unit = Some(unit);
            let adopted = match kind.role() {
                Role::Connection => self.adopt_machine(&machine, &change, &mut wanted),
                _ if machine.id.is_null() => Ok(None),
                _ => Err(Diagnostic::error("only a connection, such as `ssh_host`, can name a machine")
                    .help("remove `machine`")),
            };
            let line = change.standing.users_line(["machines"]).unwrap_or(rollout.span());
            moved = adopted.map_err(|error| self.fail(place.scope, error.at(line)))?;
        }
        wanted.config = tidied(kind, &wanted.config);
        let mut forced = self.replace_triggered(place, &block, &mut wanted)?;
        forced.extend(moved);

        let stored = self.priors.objects.get(&change.object).map(|prior| prior.stored.clone());
        let mut instance = Instance::new(kind.clone(), stored);
        (instance.create_first, instance.declared) = (block.lifecycle.create_before_destroy, block.disrupts);
        instance.reads_replacement = self.reads_replacement(&wanted);
        let prior = self.priors.objects.get(&change.object);
        let mut certain = false;
        if let Some(prior) = prior.filter(|prior| prior.found.is_some()) {
            (change.before, change.health) = (prior.found.clone(), prior.health.clone());
            instance.triggers = prior.stored.pending.iter().map(Trigger::parse).collect();
            instance.triggers.extend(matches!(prior.health, Health::Failing(_)).then_some(Trigger::Failing));
            forced.extend(prior.stored.tainted.then(|| "it was never completed".into()));
            let is_asked = self.run.options.replace.contains(&change.object.address);
            forced.extend(is_asked.then(|| "-replace asks for it".into()));
            let new_container = wanted.container.filter(|&at| {
                self.instances[at].role() == Role::Container
                    && matches!(self.changes[at].action, Action::Replace { .. })
            });
            certain = !forced.is_empty() || new_container.is_some_and(|at| !self.changes[at].tentative);
            let reason = |at: usize| format!("it lives in {}, which is replaced", self.changes[at].object);
            forced.extend(new_container.filter(|_| certain).map(reason));
        }
        if !block.name.data {
            let question = Question::new(self.run.scene(), &change, &instance, &wanted);
            let mut unplanned = false;
            let (action, proposal) = match decide(&question, forced) {
                Ok(decision) => decision,
                // An unset variable can leave unknown what a real plan would know.
                Err(error) if self.run.validating && error.code == Some(UNKNOWN_AT_PLAN.name) => {
                    unplanned = true;
                    (Action::Create, Proposal::of(merge(&kind.schema.attributes, &wanted.config, None)))
                }
                Err(error) => return Err(fail(self, &change, error)),
            };
            if self.priors.handed_over.contains(&change.object)
                && !certain
                && !matches!(action, Action::NoOp | Action::Update)
            {
                return Err(fail(self, &change, not_handed_over(&proposal)));
            }
            if matches!(action, Action::Replace { .. }) && !certain {
                instance.deciders = self.deciders(&question, &wanted, &proposal);
                change.tentative = !instance.deciders.is_empty();
            }
            instance.unplanned = unplanned;
            let unreachable = matches!(change.health, Health::Unreachable(_));
            change.action = if action == Action::NoOp && unreachable { Action::Verify } else { action };
            self.run.world.secrets.learn_from(&proposal.planned, proposal.effects.facts());
            change.after = Some(proposal.planned);
            (change.effects, change.replace_paths, change.reasons) =
                (proposal.effects, proposal.replace_paths, proposal.replace_reasons);
        }

        let at = self.changes.len();
        if let Some(id) = change.after.as_ref().and_then(|after| after.attr("id").as_str())
            && (kind.is_named() || block.rollout.is_some())
        {
            self.ids.entry(id.into()).or_default().push(at);
        }
        instance.wanted = Some(wanted);
        self.changes.push(change);
        self.instances.push(instance);
        Ok(at)
    }

    /// The change whose `id` a reference attribute holds.
    fn referred(&self, attr: &Attr, value: &Value) -> Result<Option<usize>, Diagnostic> {
        let wanted = attr.refers_to.unwrap_or_default();
        let fits = |at: &usize| wanted.is_empty() || *self.instances[*at].kind.schema.name == *wanted;
        let found = match value.kind() {
            Shape::Null(_) => return Ok(None),
            Shape::Unknown(unknown) => unknown.origin().map(|at| at as usize).filter(fits).or_else(|| {
                let mut leaves = leaves(&value.marks().sources);
                leaves.retain(|at| fits(at) && self.instances[*at].kind.is_named());
                leaves.into_iter().all_equal_value().ok()
            }),
            _ => value.as_str().and_then(|id| self.ids.get(id)?.iter().copied().find(fits)),
        };
        if found.is_none() && !wanted.is_empty() && !(self.run.validating && value.is_unknown()) {
            let name = &attr.name;
            let error = Diagnostic::error(format!("`{name}` must be the `id` of one `{wanted}` in this configuration"));
            return Err(error.help(format!("write `{name} = {wanted}.NAME.id`")));
        }
        Ok(found)
    }

    fn unit(&mut self, place: Place, expr: &Expr) -> Outcome<Option<(Arc<Unit>, Machine)>> {
        let value = self.eval(place, expr)?;
        if value.deep_marks().ephemeral {
            return Err(self.fail(place.scope, ephemeral::refusal("`rollout`").at(expr.span())));
        }
        let is_known = !value.is_unknown()
            && value.entries().iter().all(|(name, it)| it.is_wholly_known() || &**name == "machine");
        if value.is_null() || (self.run.validating && !is_known) {
            return Ok(None);
        }
        let read = || {
            let value = value.convert_strictly(&UNIT).map_err(|error| error.message)?;
            let text =
                |name| value.attr(name).as_str().map(Into::into).ok_or(format!("`{name}` must be known at plan time"));
            let number = |name, least| {
                let number = value.attr(name).as_i64().and_then(|n| u32::try_from(n).ok()).filter(|n| *n >= least);
                number.ok_or(format!("`{name}` must be a known whole number, at least {least}"))
            };
            let machine = Machine { id: value.attr("machine").clone(), reboots_for: value.attr("reboots_for").clone() };
            if !machine.reboots_for.is_wholly_known() {
                return Err("`reboots_for` must be known at plan time".into());
            }
            let unit = Unit {
                cluster: text("cluster")?,
                name: text("unit")?,
                group: text("group")?,
                order: number("order", 0)?,
                max_unavailable: number("max_unavailable", 1)?,
            };
            Ok((unit, machine))
        };
        let (unit, machine) = read().map_err(|problem: String| {
            let error = Diagnostic::error(format!("invalid `rollout`: {problem}")).at(expr.span());
            self.fail(
                place.scope,
                error.help("it takes cluster, unit, group, order, max_unavailable, machine and reboots_for"),
            )
        })?;
        self.run.world.secrets.learn_from(&value, [&*unit.cluster, &unit.name, &unit.group]);
        let unit = self.units.get(&unit).cloned().unwrap_or_else(|| Arc::new(unit));
        self.units.insert(unit.clone());
        Ok(Some((unit, machine)))
    }

    /// The reasons that `replace_triggered_by` gives.
    fn replace_triggered(&mut self, place: Place, block: &ResourceBlock, wanted: &mut Wanted) -> Outcome<Vec<String>> {
        let mut reasons = Vec::new();
        for expr in &block.lifecycle.replace_triggered_by {
            let names: Vec<_> =
                expr.references().iter().filter(|r| !["each", "count"].contains(&&*r.names[0])).collect();
            let ([reference], Some(name)) =
                (&names[..], names.first().and_then(|r| resource_name(r)).filter(|name| !name.data))
            else {
                let error = Diagnostic::error("`replace_triggered_by` takes resources and their attributes");
                let help = "to follow a plain value, put it in the `input` of a `terraform_data`";
                return Err(self.fail(place.scope, error.at(expr.span()).help(help)));
            };
            let now = self.eval(place, expr)?;
            let reads = now.deep_marks().sources;
            let path = &self.scopes[place.scope].path;
            let find = || {
                let mut leaves = leaves(&reads);
                leaves.retain(|at| {
                    let address = &self.changes[*at].object.address;
                    (&address.kind, &address.name, &address.module) == (&name.kind, &name.name, path)
                });
                let changes = |at: &usize| matches!(self.changes[*at].action, Action::Update | Action::Replace { .. });
                (leaves.iter().copied().find(changes), leaves.len() > 1)
            };
            let (changed, several) = match expr.references().len() {
                1 => *self.triggers.entry((place.scope, std::ptr::from_ref(expr))).or_insert_with(find),
                _ => find(),
            };
            wanted.declared = wanted.declared.union(&reads);
            let Some(changed) = changed else { continue };

            // The same expression over the prior object tells whether the part that it reads changes.
            let Change { object: ObjectKey { address, .. }, before, after, .. } = &self.changes[changed];
            let whole =
                several || now.entries().iter().map(|e| &e.0).eq(after.iter().flat_map(Value::entries).map(|e| &e.0));
            let (shown, before) = (address.to_string(), before.clone().unwrap_or_else(Value::null));
            let old_block = match &address.key {
                InstanceKey::None => before,
                InstanceKey::Index(0) => Value::tuple([before]),
                // A number indexes an object too, and no place is needed for the earlier instances.
                InstanceKey::Index(index) => Value::object([(index.to_string(), before)]),
                InstanceKey::Name(key) => Value::object([(key.clone(), before)]),
            };
            let mut bound = self.bind(place, expr)?;
            for (slot, _) in bound.iter_mut().zip(expr.references()).filter(|(_, it)| it.names == reference.names) {
                *slot = old_block.clone();
            }
            if whole || !expr.evaluate(&bound, self.run.env).is_ok_and(|old| old == now) {
                reasons.push(format!("`replace_triggered_by` names {shown}, which changes"));
            }
        }
        Ok(reasons)
    }
}

/// The arguments as a provider is given them.
fn tidied(kind: &Kind, config: &Value) -> Value {
    secrecy::mark(&kind.schema, config.without_sources(), config)
}

/// Asking for a plugin must cost no object, as it would if the plugin read one differently.
fn not_handed_over(proposal: &Proposal) -> Diagnostic {
    let (problem, remedy) =
        match proposal.replace_paths.iter().map(|path| format!("`{}`", contract::show_path(path))).join(", ") {
            causes if causes.is_empty() => {
                ("doesn't find it".into(), "give the plugin's `provider` block the same account and region")
            }
            causes => (
                format!("would replace it, for {causes}"),
                "change those in another apply, or list them in `ignore_changes`",
            ),
        };
    Diagnostic::error(format!("it was made by the built-in provider, and the plugin that is to take it over {problem}"))
        .help(format!("{remedy}. Or remove it with `kprov state rm`, and import it"))
}

fn decide(question: &Question, forced: Vec<String>) -> Result<(Action, Proposal), Diagnostic> {
    let mut proposal = question.propose()?;
    let Some(prior) = question.prior else { return Ok((Action::Create, proposal)) };
    proposal.replace_reasons.extend(forced);
    if proposal.replaces() {
        let Proposal { planned, private, effects, is_loose, .. } = question.propose_afresh()?;
        return Ok((
            Action::Replace { create_first: false },
            Proposal { planned, private, effects, is_loose, ..proposal },
        ));
    }
    let same = proposal.planned == *prior && question.triggers.is_empty();
    Ok((if same { Action::NoOp } else { Action::Update }, proposal))
}

fn check_ignored(kind: &Kind, block: &ResourceBlock) -> Result<(), Diagnostic> {
    for (path, span) in &block.lifecycle.ignore_changes {
        if let Some(Step::Key(name)) = path.first()
            && kind.schema.attribute(name).is_none()
        {
            let error = Diagnostic::error(format!("`{}` has no attribute `{name}`", kind.schema.name)).at(span);
            let names = kind.schema.attributes.iter().map(|attr| &*attr.name);
            return Err(error.help("remove it").suggesting(name, names));
        }
    }
    Ok(())
}
