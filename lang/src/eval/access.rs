//! Attributes, indexes and splats.

use std::sync::Arc;

use itertools::Itertools;

use super::{Evaluated, Operand, Scope};
use crate::syntax::tree::Access;
use crate::value::{Demand, Outline, Stop, lazily};
use crate::{Diagnostic, Kind, Marks, Span, Type, Value, quote};

impl Scope {
    pub(super) fn access(&self, start: Value, accesses: &[Access]) -> Evaluated {
        accesses.iter().try_fold(start, |value, access| match access {
            Access::Attribute(name, span) => match value.get(name) {
                Some(found) => Ok(found.clone().marked(value.marks())),
                None => index(value, Operand { value: name.clone().into(), span: span.clone() }, true),
            },
            Access::Index(key) => index(value, self.operand(key)?, false),
            Access::Splat(each, span) => self.splat(value, each, span).map_err(|error| error.at(span)),
        })
    }

    fn splat(&self, source: Value, each: &Arc<[Access]>, span: &Span) -> Evaluated {
        lazily(
            (Operand { value: source, span: span.clone() }, self.clone(), each.clone()),
            |(operand, scope, each), demand| {
                let source = demand.iterable(&operand.value)?;
                let items = match source.kind() {
                    Kind::Null(Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
                        return Err(operand.error("a splat can't be applied to a null list, set or tuple").into());
                    }
                    _ if source.is_null() || source.has_items() => source.items(),
                    _ => std::slice::from_ref(&source),
                };
                scope.frame.run.turns.count(items.len())?;
                let results = items.iter().map(|item| scope.access(item.clone().marked(source.marks()), each));
                let results = Value::tuple(results.collect::<Result<Vec<_>, _>>()?);
                let result = match source.element_type().filter(|_| source.has_items()) {
                    None => results,
                    Some(element) if items.is_empty() => {
                        let sample = scope.access(Value::unknown(element.clone()), each);
                        Value::list(sample.map_or(Type::Dynamic, |sample| sample.ty()), [])
                    }
                    Some(_) => results.convert(&Type::list(Type::Dynamic)).unwrap_or(results),
                };
                Ok(result.marked(source.marks()))
            },
            |(source, scope, each)| {
                let element = match source.value.ty() {
                    Type::List(element) | Type::Set(element) => Some((*element).clone()),
                    _ => None,
                };
                let sample = scope.access(Value::unknown(element.clone().unwrap_or(Type::Dynamic)), each)?;
                let ty = element.map_or(Type::Dynamic, |_| Type::list(sample.ty()));
                Ok(Outline::of(ty).marked([source.value.reach(), sample.sources()]).never_null())
            },
        )
    }
}

fn index(collection: Value, key: Operand, dotted: bool) -> Evaluated {
    lazily(
        (collection, key),
        move |(collection, key), demand| element(collection, key, dotted, demand),
        |(collection, key)| {
            let ty = element_type(collection, key, dotted)?;
            Ok(Outline::of(ty).marked([collection.reach(), key.marks()]))
        },
    )
}

fn element(collection: &Value, key: &Operand, dotted: bool, demand: Demand) -> Result<Value, Stop> {
    let collection = demand.shallow(collection).map_err(|stop| stop.map(|error| error.at(&key.span)))?;
    let fail = |error: Diagnostic| error.having_read(&collection.marks().sources);
    if collection.is_null() {
        return Err(fail(key.error(format!("this value is null, so it has no {}", member(key, dotted)))).into());
    }
    let key = Operand { value: key.known(demand, "an index")?, span: key.span.clone() };
    let found = match collection.kind() {
        Kind::Object(_) | Kind::Map(_) => {
            let name = key.clone().into_key().map_err(fail)?.value;
            let names = collection.entries().iter().map(|(name, _)| &**name);
            collection.get(name.as_str().unwrap_or_default()).ok_or_else(|| absent(&collection, &key, dotted, names))
        }
        Kind::Tuple(_) | Kind::List(_) if !dotted => {
            position(&key, collection.len(), collection.marks()).map(|at| &collection.items()[at])
        }
        _ => Err(unindexable(&collection.ty(), &key, dotted)),
    };
    Ok(found.map_err(fail)?.clone().marked(collection.marks()).marked(key.value.marks()))
}

/// The type of an element that can't be read yet, or the error that is already certain.
fn element_type(collection: &Value, key: &Operand, dotted: bool) -> Result<Type, Diagnostic> {
    let ty = collection.ty();
    let known = !key.value.is_unknown();
    match &ty {
        Type::Dynamic => Ok(Type::Dynamic),
        Type::Map(element) => key.clone().into_key().map(|_| (**element).clone()),
        Type::List(element) if !dotted => key.clone().to(&Type::Number, "an index").map(|_| (**element).clone()),
        Type::Object(object) if known => {
            let name = super::text_of(&key.clone().into_key()?.value);
            let names = object.attributes.keys().map(|name| &**name);
            object.attributes.get(&name).cloned().ok_or_else(|| absent(collection, key, dotted, names))
        }
        Type::Tuple(items) if known && !dotted => {
            position(key, items.len(), collection.marks()).map(|at| items[at].clone())
        }
        Type::Object(_) | Type::Tuple(_) if !dotted => Ok(Type::Dynamic),
        _ => Err(unindexable(&ty, key, dotted)),
    }
    .map_err(|error| error.having_read(&collection.marks().sources))
}

fn member(key: &Operand, dotted: bool) -> String {
    match key.value.as_str() {
        Some(name) if dotted => format!("attribute `{name}`"),
        _ => format!("element {}", key.value),
    }
}

fn position(key: &Operand, length: usize, collection: &Marks) -> Result<usize, Diagnostic> {
    let index = key.clone().to(&Type::Number, "an index")?.value;
    match index.as_i64().and_then(|at| usize::try_from(at).ok()) {
        Some(at) if at < length => Ok(at),
        Some(_) if collection.sensitive => Err(key.error(format!("this sensitive list has no element {index}"))),
        Some(_) => Err(key.error(format!("there is no element {index} in a list of {length}"))),
        None => Err(key.error(format!("an index must be a whole number from 0 up, not {index}"))),
    }
}

fn absent<'a>(
    collection: &Value,
    key: &Operand,
    dotted: bool,
    names: impl ExactSizeIterator<Item = &'a str> + Clone,
) -> Diagnostic {
    /// `try` makes a missing key routine, so searching for a near one must stay cheap.
    const SEARCHED: usize = 100;
    const LISTED: usize = 8;
    let noun = if collection.element_type().is_some() { "map" } else { "object" };
    let error = key.error(format!("this {noun} has no {}", member(key, dotted)));
    match key.value.as_str() {
        Some(name) if !collection.marks().sensitive && !key.value.marks().sensitive => match names.len() {
            0 => error.help("it is empty"),
            1..=LISTED => error.help(format!("it has {}", names.clone().map(quote).join(", "))).suggesting(name, names),
            count if count <= SEARCHED => error.suggesting(name, names),
            _ => error,
        },
        _ => error,
    }
}

fn unindexable(ty: &Type, key: &Operand, dotted: bool) -> Diagnostic {
    let error = key.error(format!("{} has no {}", ty.describe(), member(key, dotted)));
    match ty {
        Type::List(_) | Type::Tuple(_) => error.help("pick one element with [0], or read from all of them with [*]"),
        Type::Set(_) => error.help("a set has no order or keys; loop over it, or convert it with tolist()"),
        _ => error,
    }
}
