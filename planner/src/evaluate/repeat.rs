//! `count`, `for_each` and `enabled`.

use kprov_lang::Kind;

use super::evaluator::{Each, Evaluator, Failed, Outcome, Place};
use crate::common::*;
use crate::config::Repeat;
use crate::limits::MAX_INSTANCES;

pub(super) struct Expansion {
    pub instances: Vec<(InstanceKey, Each)>,
    pub reads: Sources,
    /// False only in `validate`, where one instance stands for an unknown number of them.
    pub known: bool,
}

impl Evaluator<'_> {
    pub(super) fn expand(&mut self, scope: usize, repeat: &Repeat, header: &Span) -> Outcome<Expansion> {
        let (name, expr) = match repeat {
            Repeat::Once => {
                self.make_room(scope, 1, header)?;
                let instances = vec![(InstanceKey::None, Each::None)];
                return Ok(Expansion { instances, reads: Sources::NONE, known: true });
            }
            Repeat::Enabled(expr) => ("enabled", expr),
            Repeat::Count(expr) => ("count", expr),
            Repeat::ForEach(expr) => ("for_each", expr),
        };
        let value = self.eval(Place::module(scope), expr)?;
        let reads = value.marks().sources.clone();
        let unknown = self.run.sketching
            || value.is_unknown()
            || (matches!(value.kind(), Kind::Set(_)) && !value.is_wholly_known());
        let instances = match repeat {
            _ if value.marks().ephemeral => Err(crate::ephemeral::refusal(&format!("`{name}`"))),
            _ if unknown && self.run.validating => Ok(vec![(InstanceKey::None, Each::unknown(repeat))]),
            _ if unknown => {
                let error = Diagnostic::error(format!("`{name}` depends on values that are known only after apply")).help(
                    "kprov must know the instances to plan them: build the keys from variables, and put unknown values \
                     in a map's values; or first apply what it reads, with -target",
                );
                if !self.run.options.targets.is_empty() {
                    self.unplanned.causes.push(error.at(expr.span()));
                    return Err(Failed);
                }
                Err(error)
            }
            Repeat::Enabled(_) => enabled(&value),
            Repeat::Count(_) => {
                let count = count(&value).map_err(|error| self.fail(scope, error.at(expr.span())))?;
                self.make_room(scope, count, expr.span())?;
                Ok((0..count as i64).map(|at| (InstanceKey::Index(at as u64), Each::Index(at.into()))).collect())
            }
            _ => for_each(&value),
        };
        let instances = instances.map_err(|error| self.fail(scope, error.at(expr.span())))?;
        if unknown || !matches!(repeat, Repeat::Count(_)) {
            self.make_room(scope, instances.len(), expr.span())?;
        }
        Ok(Expansion { instances, reads, known: !unknown })
    }

    /// Only the block that passes the limit is reported. Nothing expands after it.
    fn make_room(&mut self, scope: usize, instances: usize, span: &Span) -> Outcome<()> {
        if self.expanded > MAX_INSTANCES {
            return Err(Failed);
        }
        self.expanded = self.expanded.saturating_add(instances);
        if self.expanded > MAX_INSTANCES {
            let error = Diagnostic::error(format!("this makes more than {MAX_INSTANCES} instances in all")).at(span);
            let error = error.code("limit").help("check `count` and `for_each`, or split the configuration");
            return Err(self.fail(scope, error));
        }
        Ok(())
    }
}

fn enabled(value: &Value) -> Result<Vec<(InstanceKey, Each)>, Diagnostic> {
    if value.marks().sensitive {
        return Err(Diagnostic::error("`enabled` cannot be sensitive, because the plan shows it")
            .help("wrap it in `nonsensitive(…)`"));
    }
    let enabled = value.convert(&Type::Bool).ok().and_then(|value| value.as_bool());
    let enabled = enabled.ok_or_else(|| {
        Diagnostic::error(format!("`enabled` must be true or false, not {value}")).help("write a condition")
    })?;
    Ok(enabled.then_some((InstanceKey::None, Each::None)).into_iter().collect())
}

fn count(value: &Value) -> Result<usize, Diagnostic> {
    let count = value.convert(&Type::Number).ok().and_then(|number| number.as_i64()?.try_into().ok());
    count.ok_or_else(|| {
        Diagnostic::error(format!("`count` must be a whole number from 0 to {MAX_INSTANCES}, not {value}"))
            .help("for a condition, write `count = CONDITION ? 1 : 0`")
    })
}

fn for_each(value: &Value) -> Result<Vec<(InstanceKey, Each)>, Diagnostic> {
    let is_set = matches!(value.kind(), Kind::Set(_));
    if value.marks().sensitive || (is_set && value.deep_marks().sensitive) {
        return Err(Diagnostic::error("`for_each` cannot be sensitive, because its keys are shown in addresses")
            .help("iterate over `nonsensitive(toset(keys(…)))`, and look the secret up by `each.key`"));
    }
    let invalid = |what: &str, help: &str| {
        Diagnostic::error(format!("`for_each` must be a map or a set of strings, not {what}")).help(help)
    };
    let entry = |key: &Str, it: &Value| (InstanceKey::Name(key.clone()), Each::Entry(key.clone().into(), it.clone()));
    match value.kind() {
        Kind::Map(_) | Kind::Object(_) => Ok(value.entries().iter().map(|(key, it)| entry(key, it)).collect()),
        Kind::Set(_) => (value.items().iter())
            .map(|item| match item.kind() {
                Kind::String(key) => Ok((InstanceKey::Name(key.clone()), Each::Entry(item.clone(), item.clone()))),
                Kind::Null(_) => Err(invalid("a set that holds null", "remove it with `compact`")),
                _ => Err(invalid(&format!("a set of {}", item.ty()), "make a map: `{ for x in … : KEY => x }`")),
            })
            .collect(),
        Kind::List(_) | Kind::Tuple(_) => {
            Err(invalid("a list", "wrap it in `toset(…)`, or make a map: `{ for x in … : KEY => x }`"))
        }
        Kind::Null(_) => Err(invalid("null", "use `{}` for no instances")),
        _ => Err(invalid(&format!("a {}", value.ty()), "use `count` for a number of instances")),
    }
}

/// A block's value from those of its instances.
pub(super) fn collect(repeat: &Repeat, known: bool, mut instances: Vec<(InstanceKey, Value)>) -> Value {
    match repeat {
        _ if !known => Value::unknown(Type::Dynamic),
        Repeat::Once | Repeat::Enabled(_) => instances.pop().map_or_else(Value::null, |(_, value)| value),
        Repeat::Count(_) => Value::tuple(instances.into_iter().map(|(_, value)| value)),
        Repeat::ForEach(_) => Value::object(instances.into_iter().filter_map(|(key, value)| match key {
            InstanceKey::Name(name) => Some((name, value)),
            _ => None,
        })),
    }
}
