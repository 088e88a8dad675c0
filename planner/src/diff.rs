//! Decides what one resource instance needs, from its configuration and its prior object.

use kprov_lang::{Diagnostic, Kind as Shape, Path, Step, Str, Value};

use crate::catalog::Kind;
use crate::config::ResourceBlock;
use crate::{contract, secrecy};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Effects, Nesting, Related, Trigger, World};

/// Everything that an instance's plan is a function of.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub kind: &'a Kind,
    pub block: &'a ResourceBlock,
    pub config: &'a Value,
    pub prior: Option<&'a Value>,
    pub related: &'a Related,
    pub triggers: &'a [Trigger],
    pub now: jiff::Timestamp,
    pub world: &'a World,
}

pub(crate) struct Proposal {
    pub planned: Value,
    pub effects: Effects,
    /// The attributes that force a replacement.
    pub replace_paths: Vec<Path>,
    /// Other reasons for one.
    pub replace_reasons: Vec<String>,
}

impl Proposal {
    pub fn replaces(&self) -> bool {
        !self.replace_paths.is_empty() || !self.replace_reasons.is_empty()
    }
}

impl Question<'_> {
    /// The object as it should be, given the prior one.
    pub fn propose(&self) -> Result<Proposal, Diagnostic> {
        let schema = &self.kind.schema;
        let mut config = self.config.clone();
        if let Some(prior) = self.prior {
            for (path, _) in &self.block.lifecycle.ignore_changes {
                config = keep(&config, prior, path);
            }
        }
        let settings = self.kind.client.config.get().map(|(settings, _)| settings.resolve()).transpose()?;
        let mut draft = Draft {
            settings: &settings.map_or_else(Value::null, |settings| settings.without_sources()),
            prior: self.prior,
            config: &config,
            related: self.related,
            triggers: self.triggers,
            request: &self.world.premises().request,
            now: self.now,
            dir: self.world.dir(),
            secrets: &self.world.secrets,
            locate: &|name| self.block.locate(name),
            planned: merge(&schema.attributes, &config, self.prior),
            replace: Vec::new(),
            effects: Effects::default(),
        };
        self.kind.resource().plan(&mut draft).map_err(|mut error| {
            error.message = secrecy::redact(std::mem::take(&mut error.message), &[self.config]);
            error.help = error.help.take().map(|help| secrecy::redact(help, &[self.config]));
            error
        })?;
        let Draft { planned, replace, effects, .. } = draft;
        let planned = contract::conform(schema, &planned, self.config)?;
        contract::check_planned(schema, &config, self.prior, &planned)?;

        let mut proposal = Proposal { planned, effects, replace_paths: Vec::new(), replace_reasons: Vec::new() };
        if let Some(prior) = self.prior {
            forced(&schema.attributes, prior, &proposal.planned, &mut Path::new(), &mut proposal.replace_paths);
            for because in replace {
                match schema.attribute(&because).map(|attr| vec![Step::Key(attr.key.clone())]) {
                    Some(path) if proposal.replace_paths.contains(&path) => {}
                    Some(path) => proposal.replace_paths.push(path),
                    None => proposal.replace_reasons.push(because),
                }
            }
        }
        Ok(proposal)
    }

    /// The object as it would be made from nothing.
    pub fn propose_afresh(&self) -> Result<Proposal, Diagnostic> {
        Question { prior: None, triggers: &[], ..*self }.propose()
    }
}

/// The configuration, with computed attributes from the prior object, or unknown if there is none.
pub(crate) fn merge(attributes: &[Attr], config: &Value, prior: Option<&Value>) -> Value {
    let pairs = attributes.iter().map(|attr| {
        let written = config.attr(attr.name);
        let before = prior.map(|prior| prior.attr(attr.name));
        let absent = written.is_null() || (attr.block.is_some() && !written.is_unknown() && written.items().is_empty());
        let value = match &attr.block {
            _ if attr.computed && absent => before.cloned().unwrap_or_else(|| Value::unknown(attr.ty.clone())),
            Some((Nesting::List { .. }, inner)) => written.map_children(|step, item| {
                let Step::Index(at) = step else { return item.clone() };
                merge(inner, item, before.and_then(|before| before.items().get(at))).marked(item.marks())
            }),
            _ => written.clone(),
        };
        (attr.key.clone(), value)
    });
    Value::object(pairs)
}

fn forced(attributes: &[Attr], prior: &Value, planned: &Value, path: &mut Path, found: &mut Vec<Path>) {
    for attr in attributes {
        let (before, after) = (prior.attr(attr.name), planned.attr(attr.name));
        if !(attr.force_new || attr.block.is_some()) || before == after {
            continue;
        }
        path.push(Step::Key(attr.key.clone()));
        match &attr.block {
            _ if attr.force_new => found.push(path.clone()),
            Some((_, inner)) if after.is_unknown() && inner.iter().any(|attr| attr.force_new) => {
                found.push(path.clone())
            }
            Some((_, inner)) => {
                let null = Value::null();
                for at in 0..before.items().len().max(after.items().len()) {
                    path.push(Step::Index(at));
                    forced(
                        inner,
                        before.items().get(at).unwrap_or(&null),
                        after.items().get(at).unwrap_or(&null),
                        path,
                        found,
                    );
                    path.pop();
                }
            }
            None => {}
        }
        path.pop();
    }
}

/// `config`, with the prior value at `path`.
fn keep(config: &Value, prior: &Value, path: &[Step]) -> Value {
    let Some((step, rest)) = path.split_first() else { return prior.clone() };
    match (step, config.kind(), prior.kind()) {
        // An ignored map key stays present or absent, as it was.
        (Step::Key(key), Shape::Map(_) | Shape::Null(_), Shape::Map(_) | Shape::Null(_)) if rest.is_empty() => {
            let others = config.entries().iter().filter(|(name, _)| name != key).cloned();
            let pairs: Vec<_> = others.chain(prior.get(key).map(|value| (key.clone(), value.clone()))).collect();
            match pairs.first() {
                Some((_, first)) => Value::map(first.ty(), pairs).marked(config.marks()),
                None if prior.entries().is_empty() => prior.clone(),
                None if config.is_null() => config.clone(),
                None => Value::map::<Str>(prior.entries()[0].1.ty(), []),
            }
        }
        _ => config.map_children(|at, child| {
            let before = match step {
                Step::Key(key) => prior.get(key),
                Step::Index(index) => prior.items().get(*index),
            };
            match before.filter(|_| at == *step) {
                Some(before) => keep(child, before, rest),
                None => child.clone(),
            }
        }),
    }
}
