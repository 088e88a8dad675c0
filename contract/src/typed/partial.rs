//! Objects that are read one attribute at a time, because not all of them need be known.

use super::{Attribute, Computed, Field, Includes, Many, Shape, Typed};
use crate::Argument;
use crate::common::*;

/// An object of type `R` as a plan has it. Each attribute is known or not.
pub struct Partial<'a, R>(&'a Value, PhantomData<fn() -> R>);

impl<R> Copy for Partial<'_, R> {}

impl<R> Clone for Partial<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, R> Partial<'a, R> {
    pub fn of(object: &'a Value) -> Self {
        Partial(object, PhantomData)
    }

    pub fn whole(self) -> &'a Value {
        self.0
    }

    /// The struct, if all its arguments are known.
    pub fn decode(self) -> Result<R, Diagnostic>
    where
        R: Shape,
    {
        R::read(self.0)
    }

    /// The part of it that is flattened in.
    pub fn part<S: PartOf<R>>(self) -> Partial<'a, S> {
        Partial::of(self.0)
    }

    /// An attribute as it is, for its marks or to compare it.
    pub fn value<V>(self, field: Field<impl PartOf<R>, V>) -> &'a Value {
        self.0.attr(field.name)
    }

    /// An attribute, if it is set and known.
    pub fn known<V: Attribute>(self, field: Field<impl PartOf<R>, V>) -> Option<V> {
        if let Ok(Computed::Known(value)) = field.read(self.0) { Some(value) } else { None }
    }

    /// Whether a flag is known to be true.
    pub fn is(self, field: Field<impl PartOf<R>, bool>) -> bool {
        self.known(field) == Some(true)
    }

    /// Like [`Partial::known`], but borrowed and as it is spelt.
    pub fn text<V>(self, field: Field<impl PartOf<R>, V>) -> Option<&'a str> {
        self.value(field).as_str()
    }

    /// The strings of a collection that are known.
    pub fn texts<V: Many, S: PartOf<R>>(self, field: Field<S, V>) -> impl Iterator<Item = &'a str> + use<'a, R, S, V> {
        self.0.attr(field.name).children().filter_map(Value::as_str)
    }

    /// The objects of a collection or of nested blocks, unless their number is unknown.
    pub fn items<V: Many>(self, field: Field<impl PartOf<R>, V>) -> Vec<Partial<'a, V::Item>> {
        self.value(field).children().map(Partial::of).collect()
    }

    pub fn nested<V: Shape>(self, field: Field<impl PartOf<R>, V>) -> Partial<'a, V> {
        Partial::of(self.value(field))
    }

    pub fn argument<V>(self, field: Field<impl PartOf<R>, V>) -> Argument {
        Argument { name: field.name, value: self.value(field).clone() }
    }
}

/// [`Includes`], from the other side.
pub trait PartOf<R> {}

impl<S, R: Includes<S>> PartOf<R> for S {}

/// An object of type `R` in state.
pub struct Stored<R> {
    pub key: ObjectKey,
    pub object: Arc<Object>,
    kind: PhantomData<fn() -> R>,
}

impl<R> Clone for Stored<R> {
    fn clone(&self) -> Self {
        Stored { key: self.key.clone(), object: self.object.clone(), kind: PhantomData }
    }
}

impl<R: Typed> Stored<R> {
    /// `None` for another type.
    pub fn new(key: &ObjectKey, object: &Arc<Object>) -> Option<Self> {
        let is_one = *key.address.kind == *R::TYPE_NAME && key.address.data == R::IS_DATA && object.source.is_none();
        is_one.then(|| Stored { key: key.clone(), object: object.clone(), kind: PhantomData })
    }

    /// Those of a state, but for the deposed.
    pub fn all(state: &State) -> impl Iterator<Item = Self> {
        state.objects.iter().filter(|(key, _)| key.deposed.is_none()).filter_map(|(key, object)| Self::new(key, object))
    }

    pub fn view(&self) -> Partial<'_, R> {
        Partial::of(&self.object.attributes)
    }

    pub fn decode(&self) -> Result<R, Diagnostic> {
        R::stored(&self.key, &self.object)
    }
}
