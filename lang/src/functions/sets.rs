//! Functions on sets.

use std::collections::BTreeSet;

use super::prelude::*;
use crate::types::unify;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("setintersection", &[Set], Set, |call| combine(call, Some(true))).variadic(1),
    Function::new("setproduct", &[Any], Any, setproduct).variadic(2).structural(),
    Function::new("setsubtract", &[Set, Set], Set, |call| combine(call, Some(false))),
    Function::new("setunion", &[Set], Set, |call| combine(call, None)).variadic(1),
];

/// The union, or the elements of the first set whose presence in each other set is `wanted`.
fn combine(call: &Call, wanted: Option<bool>) -> Outcome {
    let types = call.values().filter(|set| set.len() > 0 || set.element_type() != Some(&Type::Dynamic));
    let element = unify(types.filter_map(Value::element_type));
    let element = element.ok_or_else(|| call.invalid(0, "the sets must have elements of the same type"))?;
    let mut items = Vec::new();
    for (at, set) in call.values().enumerate() {
        let set = set.convert(&Type::set(element.clone())).map_err(|error| call.invalid(at, error.located()))?;
        match wanted.filter(|_| at > 0) {
            None => items.extend_from_slice(set.items()),
            Some(wanted) => {
                let present: BTreeSet<_> = set.items().iter().map(Value::rank).collect();
                items.retain(|item| present.contains(&item.rank()) == wanted);
            }
        }
        check_elements(items.len())?;
    }
    Ok(Value::set(element, items))
}

fn setproduct(call: &Call) -> Outcome {
    let (mut factors, mut any_set) = (Vec::new(), false);
    for at in 0..call.count() {
        let factor = call.sequence(at)?;
        any_set |= matches!(factor.kind(), Kind::Set(_));
        let list = factor.convert_at(&Type::list(Type::Dynamic), call.span(at));
        factors.push(list.map_err(|error| call.invalid(at, error.located()))?);
    }
    let count = factors.iter().map(Value::len).fold(1, usize::saturating_mul);
    check_elements(count)?;
    room_for(Size { values: count * factors.len(), collections: count, ..Size::default() }.memory())?;
    let rows = (0..count).map(|row| {
        let mut stride = count;
        Value::tuple(factors.iter().map(|factor| {
            stride /= factor.len();
            factor.items()[row / stride % factor.len()].clone()
        }))
    });
    let row = Type::Tuple(factors.iter().filter_map(Value::element_type).cloned().collect());
    let product = if any_set { Value::set(row, rows) } else { Value::list(row, rows) };
    Ok(product.marked(&marks_of(&factors)))
}
