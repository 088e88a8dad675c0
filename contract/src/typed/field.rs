//! The name of an attribute, as the compiler can check it.

use super::Attribute;
use crate::common::*;

/// An attribute of `R` that holds a `V`. Deriving a schema makes a constant for each: `Record::TTL`.
#[derive(derive_more::Display)]
#[display("{name}")]
pub struct Field<R, V> {
    pub name: &'static str,
    default: Option<fn() -> Value>,
    types: PhantomData<fn() -> (R, V)>,
}

/// The attributes of `S` are among its own, because it is `S` or has it flattened in.
pub trait Includes<S> {}

impl<R> Includes<R> for R {}

impl<R, V> Copy for Field<R, V> {}

impl<R, V> Clone for Field<R, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V> Field<R, V> {
    pub const fn new(name: &'static str, default: Option<fn() -> Value>) -> Self {
        Field { name, default, types: PhantomData }
    }

    /// Its value in `object`, secret if the whole is. An object stored before the attribute existed has its default.
    pub fn read<W: Attribute>(self, object: &Value) -> Result<W, Diagnostic> {
        let secret = || object.marks().sensitive.then(|| object.attr(self.name).clone().sensitive());
        W::decode(self.fallback(object).or_else(secret).as_ref().unwrap_or(object.attr(self.name)), self.name)
    }

    pub fn holds(self, own: &impl Attribute, object: &Value) -> bool {
        own.is(self.fallback(object).as_ref().unwrap_or(object.attr(self.name)))
    }

    /// Its entry in an object. If it means what it does in `like`, it is that very value.
    pub fn entry(self, own: &impl Attribute, like: &Value) -> (Str, Value) {
        let old = like.entries().iter().find(|(name, _)| **name == *self.name);
        match old {
            Some(old) if self.holds(own, like) => old.clone(),
            Some((name, old)) => (name.clone(), own.encode(old)),
            None => (self.name.into(), own.encode(&Value::null())),
        }
    }

    fn fallback(self, object: &Value) -> Option<Value> {
        self.default.filter(|_| object.attr(self.name).is_null()).map(|default| default())
    }
}
