//! Functions on lists.

use super::prelude::*;
use crate::eval::operators::identical;
use crate::eval::text_of;
use crate::types::unify;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("alltrue", &[Bools], Bool, |call| decided_by(call, false)).structural(),
    Function::new("anytrue", &[Bools], Bool, |call| decided_by(call, true)).structural(),
    Function::new("chunklist", &[List, Num], List, chunklist).structural(),
    Function::new("coalesce", &[Nullable], Any, coalesce).variadic(1).structural(),
    Function::new("coalescelist", &[Nullable], Any, coalescelist).variadic(1).structural(),
    Function::new("compact", &[Texts], Texts, compact),
    Function::new("concat", &[Any], Any, concat).variadic(1).structural(),
    Function::new("contains", &[Any, Any], Bool, contains).structural(),
    Function::new("distinct", &[List], List, distinct),
    Function::new("element", &[Any, Num], Nullable, element).structural(),
    Function::new("flatten", &[Any], Any, flatten).structural(),
    Function::new("index", &[Any, Any], Num, index),
    Function::new("length", &[Any], Num, length).structural(),
    Function::new("matchkeys", &[List, List, List], List, matchkeys),
    Function::new("one", &[Any], Nullable, one).structural(),
    Function::new("reverse", &[Any], Any, reverse).structural(),
    Function::new("slice", &[Any, Num, Num], Any, slice).structural(),
    Function::new("sort", &[Texts], Texts, sort),
];

impl Call<'_> {
    /// An argument that should be a collection. An unknown that can't become one isn't waited for.
    pub(super) fn collection(&self, at: usize) -> Outcome {
        if self.value(at).ty().is_primitive() { Ok(self.value(at).clone()) } else { self.known(at) }
    }

    /// An argument that must be a list, tuple or set.
    pub(super) fn sequence(&self, at: usize) -> Outcome {
        let value = self.collection(at)?;
        if value.has_items() { Ok(value) } else { Err(self.wrong_type(at, "a list, tuple or set", &value)) }
    }

    /// An argument that must be a list or tuple.
    fn ordered(&self, at: usize) -> Outcome {
        let value = self.collection(at)?;
        let is_ordered = matches!(value.kind(), Kind::List(_) | Kind::Tuple(_));
        if is_ordered { Ok(value) } else { Err(self.wrong_type(at, "a list or tuple", &value)) }
    }
}

/// `items` as a list if `model` has an element type and otherwise as a tuple, with its marks.
pub(super) fn like(model: &Value, items: impl IntoIterator<Item = Value>) -> Value {
    match model.element_type() {
        Some(element) => Value::list(element.clone(), items),
        None => Value::tuple(items),
    }
    .marked(model.marks())
}

/// One element that is `decisive` settles the answer, even beside unknowns. Null counts as false.
fn decided_by(call: &Call, decisive: bool) -> Outcome {
    let list = call.known(0)?;
    let (mut marks, mut waiting) = (vec![list.deep_marks()], false);
    for item in list.items() {
        match call.demand.shallow(item) {
            Ok(item) if (item.as_bool() == Some(true)) == decisive => {
                return Ok(Value::from(decisive).marked(&marks[0]).marked(item.marks()));
            }
            Ok(item) => marks.push(item.marks().clone()),
            Err(Stop::Waiting) => waiting = true,
            Err(failed) => return Err(failed),
        }
    }
    if waiting { Err(Stop::Waiting) } else { Ok(Value::from(!decisive).marked(&Marks::all(marks))) }
}

fn chunklist(call: &Call) -> Outcome {
    let (list, size) = (call.known(0)?, call.natural(1)?);
    let element = list.element_type().cloned().unwrap_or(Type::Dynamic);
    let chunks = list.items().chunks(if size == 0 { usize::MAX } else { size });
    let chunks = chunks.map(|chunk| Value::list(element.clone(), chunk.to_vec()));
    Ok(Value::list(list.ty(), chunks).marked(list.marks()).marked(call.known(1)?.marks()))
}

fn any_sensitive(call: &Call) -> Marks {
    Marks { sensitive: call.values().any(|value| value.marks().sensitive), ..Marks::default() }
}

fn coalesce(call: &Call) -> Outcome {
    let types: Vec<Type> = call.values().map(Value::ty).collect();
    let ty = unify(&types).ok_or_else(|| call.invalid(0, "all arguments must have the same type"))?;
    let mut passed = any_sensitive(call);
    for given in call.values() {
        let value = call.demand.shallow(given)?;
        if !value.is_null() && value.as_str() != Some("") {
            // An argument whose type was unknown has had no say in `ty`.
            let ty = if given.ty() == Type::Dynamic { unify([&ty, &value.ty()]).unwrap_or(ty) } else { ty };
            return Ok(value.convert_at(&ty, call.span(0))?.marked(&passed));
        }
        passed.absorb(value.marks());
    }
    Err(call.invalid(0, "every argument is null or empty"))
}

fn coalescelist(call: &Call) -> Outcome {
    let unsuitable = |value: &Value| !matches!(value.ty(), Type::List(_) | Type::Tuple(_)) && !value.is_unknown();
    if let Some(at) = call.values().position(unsuitable) {
        return Err(call.wrong_type(at, "a list or tuple", call.value(at)));
    }
    let mut passed = any_sensitive(call);
    for at in 0..call.count() {
        let value = call.known(at)?;
        if !value.is_null() && call.ordered(at)?.len() > 0 {
            return Ok(value.marked(&passed));
        }
        passed.absorb(value.marks());
    }
    Err(call.invalid(0, "every argument is null or empty"))
}

fn compact(call: &Call) -> Outcome {
    Ok(Value::strings(call.value(0).items().iter().filter_map(Value::as_str).filter(|text| !text.is_empty())))
}

fn concat(call: &Call) -> Outcome {
    let parts = (0..call.count()).map(|at| call.ordered(at)).collect::<Result<Vec<_>, _>>()?;
    check_elements(parts.iter().map(Value::len).sum())?;
    let items = Value::tuple(parts.iter().flat_map(|part| part.items().iter().cloned()));
    let common = parts.iter().map(Value::element_type).collect::<Option<Vec<_>>>().and_then(unify);
    let joined = common.and_then(|element| items.convert_at(&Type::list(element), call.span(0)).ok()).unwrap_or(items);
    Ok(joined.marked(&marks_of(&parts)))
}

/// Where a value first is in a list. A long list that is searched again gets an index of its strings.
fn position(list: &Value, wanted: &Value) -> Option<usize> {
    if let Some((memo, wanted)) = list.derived().zip(wanted.as_str())
        && memo.searched.set(Default::default()).is_err()
    {
        let strings = list.items().iter().enumerate().rev().filter(|(_, item)| item.as_str().is_some());
        let index = memo.searched.get()?.get_or_init(|| strings.map(|(at, item)| (text_of(item), at)).collect());
        return index.get(wanted).copied();
    }
    list.items().iter().position(|item| identical(item, wanted))
}

fn contains(call: &Call) -> Outcome {
    let (list, wanted) = (call.sequence(0)?, call.whole(1)?);
    let holds = |list: &Value| position(list, &wanted).is_some();
    let list = if list.is_wholly_known() || holds(&list) { list } else { call.whole(0)? };
    Ok(Value::from(holds(&list)).marked(&list.deep_marks()).marked(&wanted.deep_marks()))
}

fn distinct(call: &Call) -> Outcome {
    let mut seen = std::collections::BTreeSet::new();
    Ok(like(call.value(0), call.value(0).items().iter().filter(|item| seen.insert(item.rank())).cloned()))
}

fn element(call: &Call) -> Outcome {
    let (list, index) = (call.ordered(0)?, call.integer(1)?);
    let at = index.checked_rem_euclid(list.len() as i64).ok_or_else(|| call.invalid(0, "the list is empty"))?;
    Ok(list.items()[at as usize].clone().marked(list.marks()).marked(call.known(1)?.marks()))
}

fn flatten(call: &Call) -> Outcome {
    fn gather(call: &Call, list: &Value, items: &mut Vec<Value>, marks: &mut Vec<Marks>) -> Result<(), Stop> {
        marks.push(list.marks().clone());
        for item in list.items() {
            let item = match item.kind() {
                Kind::Unknown(unknown) if unknown.ty().is_primitive() => item.clone(),
                Kind::Unknown(unknown) if matches!(unknown.ty(), Type::Object(_) | Type::Map(_)) => item.clone(),
                _ => call.demand.iterable(item)?,
            };
            if item.has_items() {
                gather(call, &item, items, marks)?;
            } else {
                items.push(item);
                check_elements(items.len())?;
            }
        }
        Ok(())
    }
    let (mut items, mut marks) = (Vec::new(), Vec::new());
    gather(call, &call.sequence(0)?, &mut items, &mut marks)?;
    Ok(Value::tuple(items).marked(&Marks::all(marks)))
}

fn index(call: &Call) -> Outcome {
    let at = position(&call.ordered(0)?, call.value(1));
    at.map(|at| (at as i64).into()).ok_or_else(|| call.quoting(1, format_args!("{} is not in the list", call.value(1))))
}

fn length(call: &Call) -> Outcome {
    let value = match call.value(0).ty() {
        Type::Tuple(items) if call.value(0).is_unknown() => {
            Value::tuple(items.iter().map(|_| Value::null())).marked(call.value(0).marks())
        }
        _ => call.known(0)?,
    };
    let (length, marks) = match value.kind() {
        Kind::String(text) => (super::strings::characters(text).count(), value.marks().clone()),
        Kind::Set(_) => (value.len(), value.deep_marks()),
        _ if value.has_items() || value.has_entries() => (value.len(), value.marks().clone()),
        _ => return Err(call.wrong_type(0, "a string or a collection", &value)),
    };
    Ok(Value::from(length as i64).marked(&marks))
}

fn matchkeys(call: &Call) -> Outcome {
    let ty = unify([&call.value(1).ty(), &call.value(2).ty()]);
    let ty = ty.ok_or_else(|| call.invalid(2, "the keys and the search set must have the same type"))?;
    let (values, keys, wanted) = (call.value(0), call.value(1).convert(&ty)?, call.value(2).convert(&ty)?);
    if values.len() != keys.len() {
        return Err(call.invalid(1, "there must be one key for each value"));
    }
    let wanted: std::collections::BTreeSet<_> = wanted.items().iter().map(Value::rank).collect();
    let pairs = values.items().iter().zip(keys.items());
    Ok(like(values, pairs.filter(|(_, key)| wanted.contains(&key.rank())).map(|(value, _)| value.clone())))
}

fn one(call: &Call) -> Outcome {
    let list = call.sequence(0)?;
    match list.items() {
        [] => Ok(Value::null_of(list.element_type().cloned().unwrap_or(Type::Dynamic)).marked(list.marks())),
        [only] => Ok(only.clone().marked(list.marks())),
        _ => Err(call.invalid(0, "it has more than one element")),
    }
}

fn reverse(call: &Call) -> Outcome {
    let list = call.sequence(0)?;
    Ok(like(&list, list.items().iter().rev().cloned()))
}

fn slice(call: &Call) -> Outcome {
    let (list, start, end) = (call.ordered(0)?, call.natural(1)?, call.natural(2)?);
    if end > list.len() {
        return Err(call.invalid(2, "the end is past the end of the list"));
    }
    let items = list.items().get(start..end).ok_or_else(|| call.invalid(1, "the start is after the end"))?;
    Ok(like(&list, items.to_vec()).marked(call.known(1)?.marks()).marked(call.known(2)?.marks()))
}

fn sort(call: &Call) -> Outcome {
    let mut texts = call.texts(0, call.value(0))?;
    texts.sort_unstable();
    Ok(Value::strings(texts))
}
