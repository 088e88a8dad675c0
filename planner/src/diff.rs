//! Decides what one resource instance needs, from its configuration and its prior object.

use kprov_contract::dynamic::Draft;
use kprov_contract::nesting::{correspond, counterpart, is_left_to_provider};
use kprov_lang::{Kind as Shape, Path};
use std::convert::Infallible;

use crate::catalog::Kind;
use crate::common::*;
use crate::config::ResourceBlock;
use crate::instance::{Instance, Wanted};
use crate::run::Scene;
use crate::{contract, secrecy};

/// Everything that an instance's plan is a function of.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub scene: Scene<'a>,
    pub address: &'a Address,
    pub kind: &'a Arc<Kind>,
    pub block: &'a Arc<ResourceBlock>,
    pub config: &'a Value,
    pub prior: Option<&'a Value>,
    /// That of the stored object, which counts only with a prior one.
    pub private: Option<&'a Private>,
    pub related: &'a Related,
    pub triggers: &'a [Trigger],
}

pub(crate) struct Proposal {
    pub planned: Value,
    pub private: Private,
    pub effects: Effects,
    /// See [`kprov_contract::dynamic::Reply::is_loose`].
    pub is_loose: bool,
    /// The attributes that force a replacement.
    pub replace_paths: Vec<Path>,
    /// Other reasons for one.
    pub replace_reasons: Vec<String>,
}

impl Proposal {
    pub fn of(planned: Value) -> Proposal {
        let (private, effects) = Default::default();
        Proposal { planned, private, effects, is_loose: false, replace_paths: Vec::new(), replace_reasons: Vec::new() }
    }

    pub fn replaces(&self) -> bool {
        !self.replace_paths.is_empty() || !self.replace_reasons.is_empty()
    }
}

impl<'a> Question<'a> {
    pub fn new(scene: Scene<'a>, change: &'a Change, instance: &'a Instance, wanted: &'a Wanted) -> Question<'a> {
        Question {
            scene,
            address: &change.object.address,
            kind: &instance.kind,
            block: &wanted.block,
            config: &wanted.config,
            prior: change.before.as_ref(),
            private: instance.stored.as_ref().map(|stored| &stored.private),
            related: &change.related,
            triggers: &instance.triggers,
        }
    }

    fn ignoring(&self, value: &Value) -> Value {
        let ignored = self.prior.iter().cartesian_product(&self.block.lifecycle.ignore_changes);
        ignored.fold(value.clone(), |value, (prior, (path, _))| keep(&value, prior, path))
    }

    /// The arguments, with the prior value of each whose changes are ignored.
    pub fn heeded(&self) -> Value {
        let (config, ignored) = (self.ignoring(self.config), &self.block.lifecycle.ignore_changes);
        if ignored.is_empty() || self.prior.is_none() || self.kind.client.source.is_none() {
            return config;
        }
        // A plugin would take what it has computed for an argument that users may not write.
        without_computed(&self.kind.schema.attributes, &config, ignored.iter().any(|(path, _)| path.is_empty()))
    }

    pub fn prior_private(&self) -> Private {
        self.prior.and(self.private).cloned().unwrap_or_default()
    }

    /// The object as it should be, given the prior one.
    pub fn propose(&self) -> Result<Proposal, Diagnostic> {
        let (schema, config, Scene { world, tape, runtime, .. }) = (&self.kind.schema, self.heeded(), self.scene);
        let settings = self.kind.client.config.get().map(|(settings, _)| settings.resolve()).transpose()?;
        let (planned, mut volatile, private, is_loose) = match self.consultation() {
            Some(consultation) => {
                let asked = runtime.block_on(world.stop.run_until_cancelled(consultation.answer(tape)));
                let asked = asked.unwrap_or_else(|| Err(Diagnostic::error(Interrupted.to_string())))?;
                let planned = if asked.is_loose { self.ignoring(&asked.planned.0) } else { asked.planned.0 };
                (planned, asked.replace, asked.private, asked.is_loose)
            }
            None => (merge(&schema.attributes, &config, self.prior), Vec::new(), self.prior_private(), false),
        };
        let mut draft = Draft {
            settings: &settings.map_or_else(Value::null, |settings| settings.without_sources()),
            prior: self.prior,
            config: &config,
            related: self.related,
            triggers: self.triggers,
            request: &self.scene.world.premises().request,
            now: self.scene.now,
            dir: self.scene.world.dir(),
            secrets: &self.scene.world.secrets,
            locate: &|name| self.block.locate(name),
            planned,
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
        if !is_loose {
            contract::check_planned(schema, &config, self.prior, &planned)?;
        }

        let mut proposal = Proposal { effects, private, is_loose, ..Proposal::of(planned) };
        if let Some(prior) = self.prior {
            let mut paths = forced(&schema.attributes, prior, &proposal.planned);
            volatile
                .retain(|path| changes_at(prior, &proposal.planned, path) || is_write_only(&schema.attributes, path));
            for because in replace {
                match schema.attribute(&because) {
                    Some(attr) => volatile.push(vec![Step::Key(attr.name.clone())]),
                    None => proposal.replace_reasons.push(because),
                }
            }
            for path in volatile {
                paths.extend((!paths.contains(&path)).then_some(path));
            }
            proposal.replace_paths = paths;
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
    merge_with(attributes, config, prior, Value::unknown)
}

/// Gives the value of a computed attribute that has no prior one.
type Undecided = fn(Type) -> Value;

pub(crate) fn merge_with(attributes: &[Attr], config: &Value, prior: Option<&Value>, undecided: Undecided) -> Value {
    let pairs = attributes.iter().map(|attr| {
        let written = config.attr(&attr.name);
        let before = prior.map(|prior| prior.attr(&attr.name));
        let value = match &attr.nested {
            _ if is_left_to_provider(attr, written) => {
                let computed = before
                    .filter(|before| !(attr.configurable && attr.as_block().is_none() && was_written(attr, before)));
                computed.cloned().unwrap_or_else(|| undecided(attr.ty.plain()))
            }
            Some(nested) if nested.has(|attr| attr.computed) => merge_objects(nested, written, before, undecided),
            _ => written.clone(),
        };
        (attr.name.clone(), value)
    });
    Value::object(pairs)
}

/// The object with null for what only its provider may set or, with `all`, for whatever its provider may set.
fn without_computed(attributes: &[Attr], object: &Value, all: bool) -> Value {
    let pairs = attributes.iter().map(|attr| {
        let value = object.attr(&attr.name);
        let Ok(value) = match &attr.nested {
            _ if attr.computed && (all || !attr.configurable) => Ok::<_, Infallible>(Value::null_of(attr.ty.plain())),
            Some(nested) => nested.try_map(value, |_, inner| Ok(without_computed(&nested.attributes, inner, all))),
            None => Ok(value.clone()),
        };
        (attr.name.clone(), value)
    });
    Value::object(pairs)
}

/// No plan shows a change there, so only the provider can tell of one.
fn is_write_only(attributes: &[Attr], path: &[Step]) -> bool {
    let Some((Step::Key(name), rest)) = path.split_first() else { return false };
    attributes.iter().find(|attr| attr.name == *name).is_some_and(|attr| {
        let inside = |nested: &Nested| {
            let index = usize::from(!matches!(nested.nesting, Nesting::Single | Nesting::Group));
            is_write_only(&nested.attributes, rest.get(index..).unwrap_or_default())
        };
        attr.write_only || attr.nested.as_ref().is_some_and(inside)
    })
}

/// Whether a value holds something that no provider computes, so that leaving it out is a change.
fn was_written(attr: &Attr, value: &Value) -> bool {
    attr.nested.as_ref().is_some_and(|nested| {
        let holds = |object: &Value, inner: &Attr| {
            let value = object.attr(&inner.name);
            !value.is_null() && (!inner.computed || was_written(inner, value))
        };
        nested.objects(value).iter().any(|(_, object)| nested.attributes.iter().any(|inner| holds(object, inner)))
    })
}

fn merge_objects(nested: &Nested, written: &Value, before: Option<&Value>, undecided: Undecided) -> Value {
    let pairs =
        before.filter(|_| nested.nesting == Nesting::Set).map(|before| pair_up(nested, written.items(), before));
    let Ok(merged) = nested.try_map(written, |step, object| {
        let old = match (&pairs, &step) {
            (Some(pairs), Some(Step::Index(at))) => pairs[*at],
            _ => before.and_then(|before| counterpart(before, &step)),
        };
        Ok::<_, Infallible>(merge_with(&nested.attributes, object, old, undecided))
    });
    merged
}

/// For each written object of a set, the old one that it would leave as it is.
fn pair_up<'v>(nested: &Nested, written: &[Value], before: &'v Value) -> Vec<Option<&'v Value>> {
    let fixed: Vec<_> = nested.attributes.iter().filter(|attr| !attr.computed && attr.nested.is_none()).collect();
    let bucket = |object: &Value| fixed.iter().map(|attr| object.attr(&attr.name).to_json_string()).collect_vec();
    let (mut pairs, mut free) = (vec![None; written.len()], before.items().iter().into_group_map_by(|old| bucket(old)));
    // Those that say the most choose first, since one that says less may fit their partners too.
    let mut order: Vec<_> = written.iter().enumerate().collect();
    order.sort_by_key(|(_, object)| object.children().filter(|value| value.is_null()).count());
    for (at, object) in order {
        let Some(free) = free.get_mut(&bucket(object)) else { continue };
        let stays = |old: &&Value| merge(&nested.attributes, object, Some(old)) == **old;
        pairs[at] = free.iter().position(stays).map(|found| free.remove(found));
    }
    pairs
}

/// The places that differ and that force a replacement.
fn forced(attributes: &[Attr], prior: &Value, planned: &Value) -> Vec<Path> {
    let (mut found, null) = (Vec::new(), Value::null());
    for attr in attributes {
        let nested = attr.nested.as_ref().filter(|nested| nested.has(|attr| attr.force_new));
        let (before, after) = (prior.attr(&attr.name), planned.attr(&attr.name));
        if !(attr.force_new || nested.is_some()) || (before == after && !planned.is_unknown()) {
            continue;
        }
        let here = || vec![Step::Key(attr.name.clone())];
        match nested.filter(|_| !attr.force_new && !after.is_unknown() && !planned.is_unknown()) {
            None => found.push(here()),
            Some(nested) if nested.nesting == Nesting::Set => {
                // An object with nothing that forces may come and go.
                let [before, after] = [before, after].map(|set| [set.items(), std::slice::from_ref(&null)].concat());
                let stays = correspond(&before, &after, |old, new| forced(&nested.attributes, old, new).is_empty());
                found.extend((!stays).then(here));
            }
            Some(nested) => {
                let objects = [before, after].into_iter().flat_map(|value| nested.objects(value));
                for step in objects.map(|(step, _)| step).collect::<BTreeSet<_>>() {
                    let [old, new] = [before, after].map(|value| counterpart(value, &step).unwrap_or(&null));
                    let inside = forced(&nested.attributes, old, new).into_iter();
                    found.extend(inside.map(|path| [here(), Vec::from_iter(step.clone()), path].concat()));
                }
            }
        }
    }
    found
}

/// Whether the values differ at `path`, or may.
fn changes_at(prior: &Value, planned: &Value, path: &[Step]) -> bool {
    let (Some((step, rest)), false) = (path.split_first(), planned.is_unknown()) else { return prior != planned };
    let null = Value::null();
    changes_at(prior.child(step).unwrap_or(&null), planned.child(step).unwrap_or(&null), rest)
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
        _ => config.map_children(|at, child| match prior.child(step).filter(|_| at == *step) {
            Some(before) => keep(child, before, rest),
            None => child.clone(),
        }),
    }
}
