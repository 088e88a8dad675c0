//! Functions on maps and objects.

use std::collections::BTreeMap;

use super::collections::like;
use super::prelude::*;
use crate::eval::text_of;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("keys", &[Any], Any, keys).structural(),
    Function::new("lookup", &[Any, Text, Nullable], Nullable, lookup).requiring(2).structural(),
    Function::new("merge", &[Nullable], Any, merge).variadic(0).structural(),
    Function::new("transpose", &[Any], Any, transpose),
    Function::new("values", &[Any], Any, values).structural(),
    Function::new("zipmap", &[Texts, Any], Any, zipmap).structural(),
];

impl Call<'_> {
    /// An argument that must be a map or an object.
    pub(super) fn mapping(&self, at: usize) -> Outcome {
        let value = self.collection(at)?;
        if value.has_entries() { Ok(value) } else { Err(self.wrong_type(at, "a map or object", &value)) }
    }
}

fn keys(call: &Call) -> Outcome {
    let map = call.mapping(0)?;
    let keys = map.entries().iter().map(|(key, _)| key.clone());
    let keys = if map.element_type().is_some() { Value::strings(keys) } else { Value::tuple(keys.map(Value::from)) };
    Ok(keys.marked(map.marks()))
}

fn values(call: &Call) -> Outcome {
    let map = call.mapping(0)?;
    Ok(like(&map, map.children().cloned()))
}

fn lookup(call: &Call) -> Outcome {
    let (map, key) = (call.mapping(0)?, call.known(1)?);
    let default = (call.count() > 2)
        .then(|| call.value(2).convert_at(map.element_type().unwrap_or(&Type::Dynamic), call.span(2)));
    let default =
        default.transpose().map_err(|_| call.invalid(2, "the default must have the type of the map's elements"))?;
    let found = map.get(&text_of(&key)).cloned().or(default);
    let found = found.ok_or_else(|| call.invalid(1, format_args!("there is no key {key}, and no default")))?;
    Ok(found.marked(map.marks()).marked(key.marks()))
}

fn merge(call: &Call) -> Outcome {
    let mut parts = Vec::new();
    for at in 0..call.count() {
        let part = call.known(at)?;
        let is_absent = matches!(part.kind(), Kind::Null(Type::Dynamic | Type::Map(_) | Type::Object(_)));
        parts.push(if is_absent { part } else { call.mapping(at)? });
    }
    room_for(parts.iter().map(|part| part.len() * VALUE).sum())?;
    let pairs = parts.iter().flat_map(|part| part.entries().iter().cloned());
    let ty = parts.first().filter(|first| first.element_type().is_some() || first.is_null()).map(Value::ty);
    let merged = match &ty {
        Some(ty @ Type::Map(element)) if parts.iter().all(|part| part.ty() == *ty) => {
            Value::map((**element).clone(), pairs)
        }
        _ => Value::object(pairs),
    };
    Ok(merged.marked(&marks_of(&parts)))
}

fn transpose(call: &Call) -> Outcome {
    let longest_key = call.value(0).entries().iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    room_for(call.value(0).size().values.saturating_mul(VALUE + longest_key))?;
    let lists = Type::list(Type::String);
    let map = call.value(0).convert(&Type::map(lists.clone())).map_err(|error| call.invalid(0, error.located()))?;
    let mut swapped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (key, list) in map.entries() {
        for item in call.texts(0, list)? {
            swapped.entry(item).or_default().push(key);
        }
    }
    Ok(Value::map(lists, swapped.into_iter().map(|(item, keys)| (item, Value::strings(keys)))))
}

fn zipmap(call: &Call) -> Outcome {
    let (keys, values) = (call.whole(0)?, call.known(1)?);
    if !matches!(values.ty(), Type::List(_) | Type::Tuple(_)) {
        return Err(call.wrong_type(1, "a list or tuple", &values));
    }
    if keys.len() != values.len() {
        return Err(call.quoting(1, format_args!("there are {} keys but {} values", keys.len(), values.len())));
    }
    let pairs = call.texts(0, &keys)?.into_iter().zip(values.items().iter().cloned());
    let map = match values.element_type() {
        Some(element) => Value::map(element.clone(), pairs),
        None => Value::object(pairs),
    };
    Ok(map.marked(&keys.deep_marks()).marked(values.marks()))
}
