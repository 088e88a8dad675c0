//! What a provider's name means in a module: whose `provider` block, and which plugin.

use kprov_contract::plugin::Source;
use kprov_contract::versions::Constraints;

use super::reader::constant;
use super::{Module, ProviderName};
use crate::common::*;

/// An entry of `required_providers`. It is read only once a plugin is needed, since built-in providers ignore it.
#[derive(Default)]
struct Entry {
    source: Option<Source>,
    constraints: Constraints,
}

pub(super) fn parsed<T: std::str::FromStr<Err = Diagnostic>>(expr: &Expr, name: &str) -> Result<T, Diagnostic> {
    constant(expr, name, &Type::String)?
        .as_str()
        .unwrap_or_default()
        .parse()
        .map_err(|error: Diagnostic| error.at(expr.span()))
}

fn entry(expr: &Expr) -> Result<Entry, Diagnostic> {
    let Some(pairs) = expr.as_pairs() else { return Ok(Entry { source: None, constraints: parsed(expr, "version")? }) };
    let mut entry = Entry::default();
    for (key, value) in pairs {
        match key.constant()?.as_str().unwrap_or_default() {
            "source" => entry.source = Some(parsed(&value, "source")?),
            "version" => entry.constraints = parsed(&value, "version")?,
            "configuration_aliases" => {}
            other => {
                let names = ["source", "version", "configuration_aliases"];
                let error = Diagnostic::error(format!("a required provider has no `{other}`")).at(key.span());
                return Err(error.help(format!("it takes {}", names.join(", "))).suggesting(other, names));
            }
        }
    }
    Ok(entry)
}

/// Where a provider's name leads, out through module calls.
pub(crate) struct Route<'a> {
    /// That of the `provider` block, which need not exist.
    pub key: Str,
    /// What the outermost module calls that block.
    name: ProviderName,
    /// Each module on the way, innermost first, with what it calls the provider.
    hops: Vec<(&'a Module, Str)>,
}

impl Route<'_> {
    /// What the outermost module calls it.
    pub fn name(&self) -> &Str {
        &self.name.name
    }

    /// The key of a block that configures the same source under another name, where this name has no block.
    pub fn stand_in(&self) -> Option<Str> {
        let (module, _) = self.hops.last().filter(|(module, _)| !module.providers.contains_key(&self.name))?;
        let (source, name) = (self.source().ok()?, &self.name);
        let is_same = |other: &&ProviderName| {
            other.alias == name.alias && module.source_of(&other.name).is_some_and(|it| it == source)
        };
        let other = module.providers.keys().find(is_same)?;
        let path = self.key.strip_suffix(&name.to_string())?;
        Some(format!("{path}{other}").into())
    }

    /// The plugin that the modules on the way name.
    pub fn source(&self) -> Result<Source, Diagnostic> {
        let mut found: Option<(Source, &Span)> = None;
        for required in self.hops.iter().filter_map(|(module, name)| module.required.get(name)) {
            match (entry(&required.expr)?.source, &found) {
                (Some(source), Some((inner, span))) if source != *inner => {
                    let problem = format!("`{}` is {source} here, but {inner} in a module that uses it", required.name);
                    let error = Diagnostic::error(problem).at(required.expr.span()).related(span, "the other source");
                    return Err(
                        error.help("give both the same source, or pass that module another provider in `providers`")
                    );
                }
                (Some(source), None) => found = Some((source, required.expr.span())),
                _ => {}
            }
        }
        found.map_or_else(|| self.hops[0].1.parse(), |(source, _)| Ok(source))
    }
}

impl Module {
    /// The plugin that a name stands for here, as far as this module alone says.
    fn source_of(&self, name: &str) -> Option<Source> {
        let written = self.required.get(name).and_then(|required| entry(&required.expr).ok()?.source);
        written.or_else(|| name.parse().ok())
    }

    /// Follows a provider's name out from the module at `path`.
    pub fn route(&self, path: &ModulePath, mut name: ProviderName) -> Route<'_> {
        let modules: Vec<_> = self.modules_along(path).collect();
        let mut depth = modules.len() - 1;
        let mut hops = vec![(modules[depth], name.name.clone())];
        while depth > 0 {
            let (outer, inner) = (modules[depth - 1], modules[depth]);
            match outer.calls[&path.0[depth - 1].0].providers.get(&name) {
                Some(passed) => name = passed.clone(),
                None if inner.providers.contains_key(&name) => break,
                None => name = outer.namesake(inner, name),
            }
            depth -= 1;
            hops.push((outer, name.name.clone()));
        }
        Route { key: format!("{}{name}", ModulePath(path.0[..depth].into())).into(), name, hops }
    }

    /// A module inherits a provider by its source, which its caller may have configured under another name.
    fn namesake(&self, inner: &Module, name: ProviderName) -> ProviderName {
        if inner.built_in || self.providers.contains_key(&name) || self.required.contains_key(&name.name) {
            return name;
        }
        let is_same = |other: &&ProviderName| {
            other.alias == name.alias
                && self.required.contains_key(&other.name)
                && self.source_of(&other.name) == inner.source_of(&name.name)
        };
        self.providers.keys().find(is_same).cloned().unwrap_or(name)
    }

    /// This module and each that it calls at any depth, but for the built-in ones. A call comes once, by one of its paths.
    pub fn descendants(&self) -> Vec<(ModulePath, &Module)> {
        let (mut all, mut seen, mut next) = (vec![(ModulePath::default(), self)], HashSet::new(), 0);
        while let Some((path, module)) = all.get(next).cloned() {
            let calls =
                module.calls.iter().filter(|(_, call)| !call.module.built_in && seen.insert(std::ptr::from_ref(*call)));
            all.extend(calls.map(|(name, call)| (path.child(name.clone(), InstanceKey::None), &*call.module)));
            next += 1;
        }
        all
    }

    /// What all the modules ask of a plugin's version.
    pub fn constraints_on(&self, source: &Source) -> Result<Constraints, Diagnostic> {
        let mut all = Constraints::default();
        for (path, module) in self.descendants() {
            let means_it =
                |name: &Str| self.route(&path, ProviderName::plain(name)).source().is_ok_and(|it| it == *source);
            for required in module.required.values().filter(|required| means_it(&required.name)) {
                all.add(entry(&required.expr)?.constraints);
            }
            for (_, block) in module.providers.iter().filter(|(name, _)| means_it(&name.name)) {
                block.version.iter().try_for_each(|version| parsed(version, "version").map(|more| all.add(more)))?;
            }
        }
        Ok(all)
    }

    /// Notes the providers whose functions the body calls.
    pub(super) fn note_functions(&mut self, body: &Body) {
        for (name, span) in body.attributes.iter().flat_map(|argument| argument.expr.calls()) {
            if let Some((provider, _)) = name.strip_prefix("provider::").and_then(|rest| rest.split_once("::")) {
                self.functions.entry(provider.into()).or_insert_with(|| span.clone());
            }
        }
        body.blocks.iter().for_each(|block| self.note_functions(&block.body));
    }
}
