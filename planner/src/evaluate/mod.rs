//! Evaluates a configuration on demand, planning each resource block when it is first referred to.
//!
//! Each variable, local, output and block is evaluated once. What is not yet known stays suspended
//! inside the values, so apply never comes back here.

mod body;
mod data;
mod decode;
mod ephemerals;
mod evaluator;
mod imports;
mod machines;
mod orphans;
mod providers;
mod provisioners;
mod reference;
mod repeat;
mod resource;
mod tentative;
mod variables;
mod waivers;

use kprov_contract::standing::Standing;
use kprov_lang::budget::{self, WRITTEN, written_size};

use crate::Selector;
use crate::catalog::Catalog;
use crate::common::*;
use crate::config::{Call, Condition};
use crate::instance::Check;
use crate::limits::MAX_REFERENCE_DEPTH;
use crate::moves::Moves;
use crate::refresh::Priors;
use crate::run::Run;
pub(crate) use body::{recheck, with_blocks};
pub(crate) use data::{read as read_data, with_known};
pub(crate) use evaluator::{Evaluator, Unplanned};
use evaluator::{Failed, Item, Outcome, Place, ROOT, Scope, Verdicts};
pub(crate) use machines::made_first;
pub(crate) use variables::read_inputs;

impl<'a> Evaluator<'a> {
    pub fn new(
        run: Run<'a>,
        registry: &'a Registry,
        state: &State,
        moves: &Moves,
    ) -> Result<Evaluator<'a>, Diagnostics> {
        let mut catalog = Catalog::new(registry).with_plugins(run.plugins);
        let priors = Priors::new(run, state, moves, &mut catalog)?;
        let standing = Arc::new(Standing::new(registry.all_codes().collect()));
        let mut evaluator = Evaluator {
            catalog,
            priors,
            changes: Vec::new(),
            instances: Vec::new(),
            diagnostics: Vec::new(),
            checks: Vec::new(),
            unplanned: Unplanned::default(),
            written: 0,
            given: BTreeMap::new(),
            reopenings: Vec::new(),
            failures: 0,
            halted: false,
            import_aims: imports::aims(run.root),
            triggers: HashMap::new(),
            run,
            scopes: vec![Scope::new(run.root, ModulePath::default(), standing)],
            imports: run.options.imports.iter().map(|(address, id)| (address.clone(), (id.clone(), None))).collect(),
            import_blocks: HashSet::new(),
            expanded: 0,
            inputs: BTreeMap::new(),
            memo: HashMap::new(),
            stack: Vec::new(),
            calls: HashMap::new(),
            blocks: HashMap::new(),
            ids: HashMap::new(),
            refreshed: HashSet::new(),
            unusable: HashSet::new(),
            changing: Verdicts::default(),
            replacing: Verdicts::default(),
            units: HashSet::new(),
        };
        evaluator.inputs = variables::read_inputs(run.root, &run.options.inputs, &mut evaluator.diagnostics);
        evaluator.supply_withheld();
        Ok(evaluator)
    }

    /// Evaluates the whole configuration, and gives the root module's outputs.
    pub fn evaluate_all(&mut self, stored: &BTreeMap<Str, Value>) -> BTreeMap<Str, Value> {
        // Failures are recorded in `diagnostics` or `unplanned`.
        let _ = self.evaluate_scope(ROOT);
        if self.unplanned.causes.is_empty() {
            self.check_imports();
        }
        let names = self.run.root.outputs.keys();
        let mut value =
            |name: &Str| self.item(ROOT, Item::Output(name.clone())).ok().or_else(|| stored.get(name).cloned());
        names.filter_map(|name| Some((name.clone(), value(name)?))).collect()
    }

    /// The errors of a run that is [`Run::sketching`].
    pub fn sketch(mut self) -> Vec<Diagnostic> {
        let _ = self.evaluate_scope(ROOT);
        self.diagnostics.retain(|diagnostic| diagnostic.severity == Severity::Error);
        self.diagnostics
    }

    /// The outputs over the objects as they were found. One that cannot be computed from those stays as it is.
    pub fn refresh_outputs(&mut self, stored: &BTreeMap<Str, Value>) -> BTreeMap<Str, Value> {
        let (mut outputs, earlier) = (stored.clone(), self.diagnostics.len());
        for name in self.run.root.outputs.keys() {
            let value = self.item(ROOT, Item::Output(name.clone())).ok().filter(Value::is_wholly_known);
            outputs.extend(value.map(|value| (name.clone(), value.without_sources())));
        }
        for error in self.diagnostics[earlier..].iter_mut().filter(|found| found.severity == Severity::Error) {
            error.severity = Severity::Warning;
            error.message = format!("an output stays as it is: {}", error.message);
        }
        self.checks.clear();
        outputs
    }

    /// Evaluates an expression in the root module, and only the blocks that it needs.
    pub fn evaluate_one(mut self, expr: &Expr) -> Result<Value, Diagnostics> {
        let value = self.eval(Place::module(ROOT), expr);
        self.diagnostics.retain(|diagnostic| diagnostic.severity == Severity::Error);
        value.ok().filter(|_| self.diagnostics.is_empty()).ok_or(Diagnostics(self.diagnostics))
    }

    fn evaluate_scope(&mut self, scope: usize) -> Outcome<()> {
        if self.halted {
            return Err(Failed);
        }
        let module = self.scopes[scope].module;
        // With an invalid variable, most other errors would only be its symptoms.
        let variables: Vec<_> =
            module.variables.keys().map(|name| self.item(scope, Item::Variable(name.clone()))).collect();
        variables.into_iter().try_for_each(|variable| variable.map(drop))?;
        if self.run.sketching && module.built_in {
            return Ok(());
        }
        self.check_provider_blocks(scope);
        let items = (module.locals.keys().cloned().map(Item::Local))
            .chain(module.resources.keys().cloned().map(Item::Resource))
            .chain(module.outputs.keys().cloned().map(Item::Output));
        for name in module.calls.keys() {
            for (_, child) in self.call_instances(scope, name).unwrap_or_default() {
                let _ = self.evaluate_scope(child);
            }
        }
        items.for_each(|item| drop(self.item(scope, item)));
        for (name, block) in &module.checks {
            for assertion in &block.assertions {
                let subject = || format!("check `{name}` fails");
                let Ok((Some(check), _)) = self.check(Place::module(scope), assertion, subject) else { continue };
                let check = Check { advisory: true, ..check };
                self.diagnostics.extend(check.holds().err());
                self.checks.push(check);
            }
        }
        Ok(())
    }

    fn item(&mut self, scope: usize, item: Item) -> Outcome<Value> {
        let key = (scope, item);
        match self.memo.get(&key) {
            Some(Some(outcome)) => return outcome.clone(),
            Some(None) => return Err(self.cycle(&key)),
            None => {}
        }
        if self.halted {
            return Err(Failed);
        }
        budget::hold(budget::COLLECTION).map_err(|error| self.fail(scope, error.at(&self.describe(&key).1)))?;
        if self.stack.len() >= MAX_REFERENCE_DEPTH {
            let error =
                Diagnostic::error(format!("more than {MAX_REFERENCE_DEPTH} blocks refer to one another in a chain"));
            return Err(self.fail(scope, error.at(&self.describe(&key).1).code("limit").help("shorten the chain")));
        }
        self.memo.insert(key.clone(), None);
        self.stack.push(key.clone());
        let module = self.scopes[scope].module;
        let outcome = match &key.1 {
            Item::Variable(name) => self.variable(scope, name),
            Item::Local(name) => self.eval(Place::module(scope), &module.locals[name].expr),
            Item::Output(name) => self.output(scope, name),
            Item::Resource(name) => self.resource_block(scope, &module.resources[name]),
            Item::Call(name) => self.expand_call(scope, name),
            Item::Outputs(name, only) => self.call_value(scope, name, only.as_ref()),
            Item::Contents(name) => self.call_contents(scope, name),
            Item::Provider(name, client) => self.provider_config(scope, name, client),
        };
        self.stack.pop();
        if outcome.is_err() && !self.unplanned.causes.is_empty() {
            self.leave_unplanned(&key);
        }
        self.memo.insert(key, Some(outcome.clone()));
        outcome
    }

    /// Notes the blocks that go without a plan because this item has failed.
    fn leave_unplanned(&mut self, (scope, item): &(usize, Item)) {
        let mut block = Selector { calls: self.scopes[*scope].path.0.to_vec(), resource: None };
        match item {
            Item::Resource(name) => block.resource = Some((name.clone(), InstanceKey::None)),
            Item::Call(name) => block.calls.push((name.clone(), InstanceKey::None)),
            Item::Variable(_) => {}
            _ => return,
        }
        self.unplanned.blocks.push(block);
    }

    fn cycle(&mut self, key: &(usize, Item)) -> Failed {
        let start = self.stack.iter().position(|entry| entry == key).unwrap_or_default();
        let mut names: Vec<_> = self.stack[start..].iter().chain([key]).map(|entry| self.describe(entry).0).collect();
        if names.len() > 2 {
            names.dedup();
        }
        let error = Diagnostic::error(format!("these refer to one another in a cycle: {}", names.join(" → ")));
        self.fail(key.0, error.at(&self.describe(key).1).help("remove one of the references"))
    }

    fn describe(&self, (scope, item): &(usize, Item)) -> (String, Span) {
        let Scope { module, path, .. } = &self.scopes[*scope];
        let (name, span) = match item {
            Item::Variable(name) => (format!("var.{name}"), &module.variables[name].span),
            Item::Local(name) => (format!("local.{name}"), &module.locals[name].name_span),
            Item::Output(name) => (format!("output.{name}"), &module.outputs[name].span),
            Item::Resource(name) => (name.to_string(), &module.resources[name].span),
            Item::Call(name) | Item::Outputs(name, _) | Item::Contents(name) => {
                (format!("module.{name}"), &module.calls[name].span)
            }
            Item::Provider(key, _) => (format!("provider.{key}"), &self.provider_block(*scope, key).1.span),
        };
        (format!("{path}{name}"), span.clone())
    }

    fn eval(&mut self, place: Place, expr: &Expr) -> Outcome<Value> {
        if self.halted {
            return Err(Failed);
        }
        let bound = self.bind(place, expr)?;
        expr.evaluate(&bound, self.run.env).map_err(|error| self.fail(place.scope, error))
    }

    /// Counts a value that the plan and the state will hold whole, whatever it shares now.
    fn write_down(&mut self, scope: usize, value: &Value, span: &Span) -> Outcome<()> {
        self.written += written_size(value);
        WRITTEN.check(self.written).map_err(|error| self.fail(scope, error.at(span)))
    }

    fn output(&mut self, scope: usize, name: &Str) -> Outcome<Value> {
        if self.run.sketching && self.scopes[scope].module.built_in {
            return Ok(Value::unknown(Type::Dynamic));
        }
        let output = &self.scopes[scope].module.outputs[name];
        let subject = || format!("precondition of output `{name}`");
        let (waiting, _) = self.conditions(Place::module(scope), &output.preconditions, subject)?;
        self.checks.extend(waiting);
        let value = self.eval(Place::module(scope), &output.value)?;
        if (scope == ROOT && output.ephemeral) || (!output.ephemeral && value.deep_marks().ephemeral) {
            let error = match scope {
                ROOT => Diagnostic::error(format!(
                    "the output `{name}` is ephemeral, but the root module's outputs are stored"
                ))
                .help("remove it, or wrap its value in `ephemeralasnull(…)`"),
                _ => Diagnostic::error(format!("the output `{name}` holds an ephemeral value"))
                    .help("add `ephemeral = true`"),
            };
            return Err(self.fail(scope, error.at(&output.span)));
        }
        if scope == ROOT && !self.run.sketching && !output.sensitive && value.deep_marks().sensitive {
            let error = Diagnostic::error(format!("the output `{name}` holds a sensitive value")).at(&output.span);
            return Err(self.fail(scope, error.help("add `sensitive = true` to say that this is intended")));
        }
        if scope == ROOT {
            self.write_down(scope, &value, &output.span)?;
        }
        let sources = self.declared(scope, &output.depends_on)?;
        let value = if scope == ROOT { value.with_keys_sensitive() } else { value };
        Ok(value.marked(&Marks {
            sensitive: output.sensitive || output.ephemeral,
            ephemeral: output.ephemeral,
            sources,
        }))
    }

    /// Fails if a condition is false. Gives those that are unknown, and what all of them read.
    fn conditions(
        &mut self,
        place: Place,
        conditions: &[Condition],
        subject: impl Fn() -> String,
    ) -> Outcome<(Vec<Check>, Sources)> {
        let (mut waiting, mut reads) = (Vec::new(), Sources::NONE);
        for condition in conditions {
            let (check, sources) = self.check(place, condition, &subject)?;
            reads = reads.union(&sources);
            if let Some(check) = check
                && !check.holds().map_err(|error| self.fail(place.scope, error))?
            {
                waiting.push(check);
            }
        }
        Ok((waiting, reads))
    }

    /// The condition, unless it plainly holds, and what it read.
    fn check(
        &mut self,
        place: Place,
        rule: &Condition,
        subject: impl Fn() -> String,
    ) -> Outcome<(Option<Check>, Sources)> {
        let (standing, written) = (self.scopes[place.scope].standing.clone(), rule.condition.span());
        let code = rule.code.as_ref().map(|name| standing.code(name).copied()).transpose();
        let code = code.map_err(|error| self.fail(place.scope, error.at(written)))?;
        let condition = self.eval(place, &rule.condition)?;
        let reads = condition.deep_marks().sources;
        if self.run.sketching {
            return self.bind(place, &rule.message).map(|_| (None, reads));
        }
        if condition.as_bool() == Some(true) || code.is_some_and(|code| standing.waives(code.name)) {
            return Ok((None, reads));
        }
        budget::hold(budget::COLLECTION).map_err(|error| self.fail(place.scope, error.at(written)))?;
        let message = self.eval(place, &rule.message)?;
        let names = rule.suggest.as_ref().map(|names| self.eval(place, names)).transpose()?;
        // In a built-in module, a check is about the first of the user's arguments that it reads.
        let references = rule.condition.references().iter().chain(rule.message.references());
        let variables = references.filter(|reference| &*reference.names[0] == "var");
        let inputs = variables.filter_map(|reference| reference.names.get(1)).map(|name| &**name);
        let span = code.and_then(|_| standing.users_line(inputs)).unwrap_or(written).clone();
        Ok((
            Some(Check { condition, message, names, subject: subject(), span, related: None, advisory: false, code }),
            reads,
        ))
    }

    /// The user's own call of the built-in module that `scope` is in, if it is in one.
    fn users_call(&self, mut scope: usize) -> Option<&'a Call> {
        let mut call = None;
        while let Scope { module, caller: Some(caller), .. } = &self.scopes[scope]
            && module.built_in
        {
            (call, scope) = (Some(caller.call), caller.scope);
        }
        call
    }

    fn fail(&mut self, scope: usize, mut error: Diagnostic) -> Failed {
        if let Some(call) = self.users_call(scope)
            && error.span.as_ref().is_none_or(|span| !Arc::ptr_eq(&span.file, &call.span.file))
        {
            error = error.related(&call.span, "in this call");
        }
        self.failures += 1;
        self.halted |= error.code == Some("limit");
        self.diagnostics.push(error);
        Failed
    }
}
