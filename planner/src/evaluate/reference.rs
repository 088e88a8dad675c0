//! Gives references their values, and follows `depends_on`.

use super::evaluator::{Caller, Changes, Each, Evaluator, Item, Outcome, Place, Scope};
use super::repeat::collect;
use crate::common::*;
use crate::config::{Dependence, Module, Repeat, ResourceName, Target};
use crate::limits::SUGGESTIONS;

impl Evaluator<'_> {
    pub(super) fn bind(&mut self, place: Place, expr: &Expr) -> Outcome<Vec<Value>> {
        expr.references().iter().map(|reference| self.lookup(place, reference)).collect()
    }

    pub(super) fn lookup(&mut self, place: Place, reference: &Reference) -> Outcome<Value> {
        let found = match self.resolve(place, reference) {
            Ok(Found::Value(value)) => return Ok(value),
            Ok(Found::Item(item)) => item,
            Err(error) => return Err(self.fail(place.scope, error.at(&reference.span))),
        };
        if let Item::Outputs(call, Some(name)) = &found
            && let Some(advice) = &self.scopes[place.scope].module.calls[call].module.outputs[name].deprecated
        {
            self.diagnostics.push(deprecation("output", name, advice, &reference.span));
        }
        // A local value may be what switches off the block that reads it.
        let is_hidden = self.run.sketching && matches!(found, Item::Local(_));
        let value = self.item(place.scope, found)?;
        Ok(if is_hidden { Value::unknown(Type::Dynamic).marked(&value.deep_marks()) } else { value })
    }

    fn resolve(&self, place: Place, reference: &Reference) -> Result<Found, Diagnostic> {
        let module = self.scopes[place.scope].module;
        let names = &reference.names;
        let root = &*names[0];
        if let Some(value) = bound_value(place.bound, reference) {
            return value.map(Found::Value);
        }
        let Some(name) = names.get(1) else {
            return Err(Diagnostic::error(format!("`{root}` by itself is not a reference"))
                .help(format!("write `var.{root}` or `local.{root}`, or put it in quotes if it is text")));
        };
        let text = |path: &std::path::Path| Ok(Found::Value(path.to_string_lossy().as_ref().into()));
        let item = |kind: fn(Str) -> Item| Found::Item(kind(name.clone()));
        match (root, &**name, place.each) {
            ("var", ..) => self.declared_in(&module.variables, "variable", name).map(|()| item(Item::Variable)),
            ("local", ..) => self.declared_in(&module.locals, "local value", name).map(|()| item(Item::Local)),
            ("module", ..) => {
                self.declared_in(&module.calls, "module", name)?;
                let outputs = &module.calls[name].module.outputs;
                let only = reference.then.clone().filter(|output| outputs.contains_key(output));
                Ok(Found::Item(Item::Outputs(name.clone(), only)))
            }
            ("each", "key", Each::Entry(key, _)) => Ok(Found::Value(key.clone())),
            ("each", "value", Each::Entry(_, value)) | ("count", "index", Each::Index(value)) => {
                Ok(Found::Value(value.clone()))
            }
            ("each", _, Each::Entry(..)) => Err(no_attribute(root, name, ["key", "value"])),
            ("count", _, Each::Index(_)) => Err(no_attribute(root, name, ["index"])),
            ("each", ..) => Err(Diagnostic::error("`each` exists only inside a block that has `for_each`")
                .help("add `for_each`, or remove this")),
            ("count", ..) => Err(Diagnostic::error("`count.index` exists only inside a block that has `count`")
                .help("add `count`, or remove this")),
            ("self", ..) => {
                Err(Diagnostic::error("`self` exists only in postconditions, provisioners and connections")
                    .help("refer to another resource, or to a local value"))
            }
            ("path", "module", _) => text(&module.dir),
            ("path", "root", _) => text(&self.run.root.dir),
            ("path", "cwd", _) => text(self.run.dir),
            ("path", ..) => Err(no_attribute(root, name, ["module", "root", "cwd"])),
            ("terraform" | "tofu", "workspace", _) => Ok(Found::Value(self.run.workspace.into())),
            _ => {
                let resource = resource_name(reference).ok_or_else(|| {
                    let what = if root == "data" { "a data source" } else { "an ephemeral resource" };
                    Diagnostic::error(format!("a reference to {what} needs its type and its name"))
                        .help(format!("write `{root}.TYPE.NAME`"))
                })?;
                self.declared_resource(module, &resource).map(|()| Found::Item(Item::Resource(resource)))
            }
        }
    }

    /// The instances that a `depends_on` list names.
    pub(super) fn declared(&mut self, scope: usize, list: &[Dependence]) -> Outcome<Sources> {
        let parts: Outcome<Vec<_>> = list.iter().map(|dependence| self.dependence(scope, dependence)).collect();
        Ok(Sources::union_all(parts?))
    }

    fn dependence(&mut self, scope: usize, Dependence { on, key, span }: &Dependence) -> Outcome<Sources> {
        let module = self.scopes[scope].module;
        match on {
            Target::Module(name) => {
                self.declared_in(&module.calls, "module", name).map_err(|error| self.fail(scope, error.at(span)))?;
                Ok(self.item(scope, Item::Contents(name.clone()))?.marks().sources.clone())
            }
            Target::Value(reference) => Ok(self.lookup(Place::module(scope), reference)?.deep_marks().sources),
            Target::Resource(name) => {
                let (changes, all) = self.block_changes(scope, name, span)?;
                let one = changes.binary_search_by_key(&key, |at| &self.changes[*at].object.address.key);
                Ok(one.ok().filter(|_| *key != InstanceKey::None).map_or(all, |one| Sources::leaf(changes[one] as u32)))
            }
        }
    }

    pub(super) fn block_changes(&mut self, scope: usize, name: &ResourceName, span: &Span) -> Outcome<Changes> {
        self.declared_resource(self.scopes[scope].module, name).map_err(|error| self.fail(scope, error.at(span)))?;
        self.item(scope, Item::Resource(name.clone()))?;
        Ok(self.blocks[&(scope, name.clone())].clone())
    }

    pub(super) fn call_instances(&mut self, scope: usize, name: &Str) -> Outcome<Vec<(InstanceKey, usize)>> {
        self.item(scope, Item::Call(name.clone()))?;
        Ok(self.calls[&(scope, name.clone())].clone())
    }

    /// Makes a scope for each instance. The value says whether the instances are known.
    pub(super) fn expand_call(&mut self, scope: usize, name: &Str) -> Outcome<Value> {
        let call = &self.scopes[scope].module.calls[name];
        let declared = self.declared(scope, &call.depends_on)?.union(&self.scopes[scope].declared);
        let expansion = self.expand(scope, &call.repeat, &call.span)?;
        let mut children = Vec::new();
        for (key, each) in expansion.instances {
            let mut standing = self.standing(Place { each: &each, ..Place::module(scope) }, call.waive.as_ref())?;
            if call.module.built_in {
                let arguments = call.arguments.values().map(|it| (it.name.clone(), it.name_span.clone()));
                standing = standing.inside(&call.span, arguments);
            }
            let parent = &self.scopes[scope];
            let child = Scope {
                module: &call.module,
                path: parent.path.child(name.clone(), key.clone()),
                reads: parent.reads.union(&expansion.reads).union(&each.reads()),
                caller: Some(Caller { scope, call, each }),
                declared: declared.clone(),
                checks: Vec::new(),
                standing,
            };
            children.push((key, self.scopes.len()));
            self.scopes.push(child);
        }
        self.calls.insert((scope, name.clone()), children);
        Ok(Value::from(expansion.known).marked(&Marks::from_sources(expansion.reads)))
    }

    /// With `only`, other outputs are left out, so two modules may each use an output of the other.
    pub(super) fn call_value(&mut self, scope: usize, name: &Str, only: Option<&Str>) -> Outcome<Value> {
        let call = &self.scopes[scope].module.calls[name];
        let known = self.item(scope, Item::Call(name.clone()))?;
        let children = self.call_instances(scope, name)?;
        // In `module.a.b`, `b` may be an instance's key as well as an output's name.
        let is_key = |only: &&Str| {
            matches!(call.repeat, Repeat::ForEach(_))
                && children.iter().any(|(key, _)| *key == InstanceKey::Name((*only).clone()))
        };
        let only = only.filter(|only| !is_key(only));
        let mut values = Vec::new();
        for (key, child) in children {
            let mut outputs = Vec::new();
            for output in only.into_iter().chain(call.module.outputs.keys().take_while(|_| only.is_none())) {
                outputs.push((output.clone(), self.item(child, Item::Output(output.clone()))?));
            }
            values.push((key, Value::object(outputs)));
        }
        Ok(collect(&call.repeat, known.as_bool() == Some(true), values).marked(known.marks()))
    }

    pub(super) fn call_contents(&mut self, scope: usize, name: &Str) -> Outcome<Value> {
        let mut parts = Vec::new();
        for (_, child) in self.call_instances(scope, name)? {
            let module = self.scopes[child].module;
            if self.run.sketching && module.built_in {
                continue;
            }
            for (name, block) in &module.resources {
                parts.push(self.block_changes(child, name, &block.span)?.1);
            }
            for name in module.calls.keys() {
                parts.push(self.item(child, Item::Contents(name.clone()))?.marks().sources.clone());
            }
        }
        Ok(Value::null().marked(&Marks::from_sources(Sources::union_all(parts))))
    }
}

enum Found {
    Value(Value),
    Item(Item),
}

/// The resource or data source that a reference names, if it names one.
pub(super) fn resource_name(reference: &Reference) -> Option<ResourceName> {
    match &reference.names[..] {
        [root, kind, name] => Some(ResourceName::new(root, kind, name)),
        [root, _]
            if ["data", "ephemeral", "var", "local", "module", "each", "count", "self", "path"].contains(&&**root) =>
        {
            None
        }
        [kind, name] => Some(ResourceName::new("resource", kind, name)),
        _ => None,
    }
}

/// The value of a reference to one of these names, if it is one. Later names hide earlier ones.
pub(super) fn bound_value(bound: &[(Str, Value)], reference: &Reference) -> Option<Result<Value, Diagnostic>> {
    let (root, rest) = reference.names.split_first()?;
    bound.iter().rev().find_map(|(name, value)| {
        if name == root {
            return Some(rest.iter().try_fold(value.clone(), |value, name| attribute(&value, root, name)));
        }
        name.split('.').eq(reference.names.iter().map(|name| &**name)).then(|| Ok(value.clone()))
    })
}

fn attribute(value: &Value, root: &str, name: &str) -> Result<Value, Diagnostic> {
    match value.get(name) {
        Some(found) => Ok(found.clone().marked(value.marks())),
        None => Err(no_attribute(root, name, value.entries().iter().map(|(key, _)| &**key))),
    }
}

pub(super) fn deprecation(what: &str, name: &str, advice: &str, span: &Span) -> Diagnostic {
    Diagnostic::warning(format!("the {what} `{name}` is deprecated")).at(span).help(advice)
}

fn no_attribute<'n>(root: &str, name: &str, known: impl IntoIterator<Item = &'n str>) -> Diagnostic {
    let known: Vec<_> = known.into_iter().collect();
    let error = Diagnostic::error(format!("`{root}` has no attribute `{name}`"));
    error.help(format!("it has {}", known.join(", "))).suggesting(name, known)
}

impl Evaluator<'_> {
    fn declared_in<V>(&self, all: &BTreeMap<Str, V>, what: &str, name: &str) -> Result<(), Diagnostic> {
        if all.contains_key(name) {
            return Ok(());
        }
        let error = Diagnostic::error(format!("this module has no {what} `{name}`")).help("declare it");
        Err(error.suggesting(name, all.keys().map(|name| &**name).take_while(|_| self.failures < SUGGESTIONS)))
    }

    fn declared_resource(&self, module: &Module, name: &ResourceName) -> Result<(), Diagnostic> {
        if module.resources.contains_key(name) {
            return Ok(());
        }
        let what = if name.data && !name.ephemeral { "data source" } else { "resource" };
        let error = Diagnostic::error(format!("this module has no {what} `{name}`")).help("declare it");
        let twin = ResourceName { data: !name.data, ephemeral: false, ..name.clone() };
        if module.resources.contains_key(&twin) {
            return Err(error.help(format!("did you mean `{twin}`?")));
        }
        let known: Vec<_> = (module.resources.keys().map(ToString::to_string))
            .chain(module.variables.keys().map(|name| format!("var.{name}")))
            .chain(module.locals.keys().map(|name| format!("local.{name}")))
            .chain(module.calls.keys().map(|name| format!("module.{name}")))
            .take_while(|_| self.failures < SUGGESTIONS)
            .collect();
        Err(error.suggesting(&name.to_string(), known.iter().map(String::as_str)))
    }
}
