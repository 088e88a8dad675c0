//! The Rust types of lists, sets, maps and blocks. One that is null is empty, and a null element is as if left out.

use super::attribute::{Attribute, unexpected};
use crate::common::*;

/// A collection, whose elements a [`super::Partial`] can show one by one.
pub trait Many {
    type Item;
}

/// A nested block that may be written once.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Block<T>(pub Option<T>);

fn given(value: &Value) -> impl Iterator<Item = &Value> {
    value.children().filter(|child| !child.is_null())
}

fn known<'a>(value: &'a Value, name: &str) -> Result<&'a Value, Diagnostic> {
    if value.is_unknown() { Err(unexpected(value, name, "known")) } else { Ok(value) }
}

fn decode<T: Attribute, C: FromIterator<T>>(value: &Value, name: &str) -> Result<C, Diagnostic> {
    given(known(value, name)?).map(|item| T::decode(&item.clone().marked(value.marks()), name)).collect()
}

/// An item that is as in `like` is that very value, with its spelling and its marks. A secret stays one if it has moved.
fn encode<'a, T: Attribute + 'a>(items: impl IntoIterator<Item = &'a T>, like: &Value) -> Vec<Value> {
    let (mut likes, null) = (given(like), Value::null());
    let rank = |item: &T| item.encode(&null).rank();
    let secrets = given(like).filter(|old| old.deep_marks().sensitive);
    let secrets: BTreeMap<_, _> = secrets.filter_map(|old| Some((rank(&T::decode(old, "").ok()?), old))).collect();
    let encode = |item: &T| {
        let (in_place, moved) = (likes.next(), || if secrets.is_empty() { None } else { secrets.get(&rank(item)) });
        let same = in_place.filter(|old| item.is(old)).or_else(|| moved().copied().filter(|old| item.is(old)));
        same.cloned().unwrap_or_else(|| item.encode(in_place.unwrap_or(&null)))
    };
    items.into_iter().map(encode).collect()
}

fn are<'a, T: Attribute + 'a>(items: impl IntoIterator<Item = &'a T>, value: &Value) -> bool {
    let mut values = given(value);
    let same = items.into_iter().all(|item| values.next().is_some_and(|value| item.is(value)));
    same && values.next().is_none() && !value.is_unknown()
}

macro_rules! sequence {
    ($rust:ident, $ty:ident, $($bound:path)?; $own:ident => $items:expr, $wrap:expr) => {
        impl<T> Many for $rust<T> {
            type Item = T;
        }

        impl<T: Attribute $(+ $bound)?> Attribute for $rust<T> {
            fn ty() -> Type {
                Type::$ty(T::ty())
            }

            fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
                decode::<T, _>(value, name).map($wrap)
            }

            fn encode(&$own, like: &Value) -> Value {
                let items = encode($items, like);
                if T::PRIMITIVE { Value::$ty(T::ty(), items) } else { Value::tuple(items) }
            }

            fn is(&$own, value: &Value) -> bool {
                are($items, value)
            }

            fn check(value: &Value, name: &str) -> Result<(), Diagnostic> {
                given(value).try_for_each(|item| T::check(item, name))
            }
        }
    };
}

sequence!(Vec, list, ; self => self, |all: Self| all);
sequence!(BTreeSet, set, Ord; self => self, |all: Self| all);
sequence!(Block, list, ; self => &self.0, |mut all: Vec<T>| Block(all.pop()));

impl<T> Many for BTreeMap<String, T> {
    type Item = T;
}

impl<T: Attribute> Attribute for BTreeMap<String, T> {
    fn ty() -> Type {
        Type::map(T::ty())
    }

    fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
        let entries = known(value, name)?.entries().iter().filter(|(_, item)| !item.is_null());
        entries
            .map(|(key, item)| Ok((key.to_string(), T::decode(&item.clone().marked(value.marks()), name)?)))
            .collect()
    }

    fn encode(&self, like: &Value) -> Value {
        let encode = |item: &T, old: &Value| if item.is(old) { old.clone() } else { item.encode(old) };
        let entries = self.iter().map(|(key, item)| (&**key, encode(item, like.attr(key))));
        if T::PRIMITIVE { Value::map(T::ty(), entries) } else { Value::object(entries) }
    }

    fn is(&self, value: &Value) -> bool {
        !value.is_unknown() && given(value).count() == self.len() && self.iter().all(|(key, it)| it.is(value.attr(key)))
    }

    fn check(value: &Value, name: &str) -> Result<(), Diagnostic> {
        given(value).try_for_each(|item| T::check(item, name))
    }
}
