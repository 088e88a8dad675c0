//! The Rust types of attributes that may be absent, undecided or secret, or that name another object.

use kprov_lang::Marks;

use super::{Attribute, Text, Typed};
use crate::Attr;
use crate::common::*;

/// What a wrapper has from the type inside it.
macro_rules! as_inner {
    () => {
        fn ty() -> Type {
            T::ty()
        }

        fn refine(attr: Attr) -> Attr {
            T::refine(attr)
        }

        fn check(value: &Value, name: &str) -> Result<(), Diagnostic> {
            T::check(value, name)
        }
    };
}

impl<T: Attribute> Attribute for Option<T> {
    as_inner!();

    fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
        (!value.is_null()).then(|| T::decode(value, name)).transpose()
    }

    fn encode(&self, like: &Value) -> Value {
        self.as_ref().map_or_else(Value::null, |inner| inner.encode(like))
    }

    fn is(&self, value: &Value) -> bool {
        self.as_ref().map_or(value.is_null(), |inner| !value.is_null() && inner.is(value))
    }
}

/// An attribute that the provider decides. `create` gets it unknown unless the plan has set it, and must fill it in.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Computed<T> {
    Unknown,
    #[default]
    Null,
    Known(T),
}

impl<T> Computed<T> {
    pub fn known(&self) -> Option<&T> {
        if let Computed::Known(value) = self { Some(value) } else { None }
    }

    /// For one that every stored object has.
    pub fn get(&self) -> Result<&T, Diagnostic> {
        self.known().ok_or_else(|| {
            Diagnostic::error("its record in state lacks an attribute that its creation gave it")
                .help("restore the state from its history, or remove the object from state and import it")
        })
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Computed::Unknown)
    }

    pub fn set(&mut self, value: impl Into<T>) {
        *self = Computed::Known(value.into());
    }

    /// Sets it, or makes it null.
    pub fn put(&mut self, value: Option<impl Into<T>>) {
        *self = value.map_or(Computed::Null, |value| Computed::Known(value.into()));
    }
}

impl<T> From<T> for Computed<T> {
    fn from(value: T) -> Computed<T> {
        Computed::Known(value)
    }
}

impl From<&str> for Computed<String> {
    fn from(text: &str) -> Self {
        Computed::Known(text.into())
    }
}

impl<T: Attribute> Attribute for Computed<T> {
    as_inner!();

    fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
        match value.is_unknown() {
            true => Ok(Computed::Unknown),
            false => Ok(Option::decode(value, name)?.map_or(Computed::Null, Computed::Known)),
        }
    }

    fn encode(&self, like: &Value) -> Value {
        match self {
            Computed::Unknown => Value::unknown(Type::Dynamic),
            Computed::Null => Value::null(),
            Computed::Known(inner) => inner.encode(like),
        }
    }

    fn is(&self, value: &Value) -> bool {
        match self {
            Computed::Unknown => value.is_unknown(),
            Computed::Null => value.is_null(),
            Computed::Known(inner) => !value.is_null() && inner.is(value),
        }
    }
}

/// A value that remembers whether any of it is secret.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Marked<T> {
    #[deref]
    pub value: T,
    pub sensitive: bool,
}

impl<T: Attribute> Marked<T> {
    /// As a message shows it: quoted, or hidden if it is secret.
    pub fn shown(&self) -> Value {
        self.encode(&Value::null())
    }
}

impl<T: Attribute> Attribute for Marked<T> {
    as_inner!();

    fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
        Ok(Marked { value: T::decode(value, name)?, sensitive: value.deep_marks().sensitive })
    }

    fn encode(&self, like: &Value) -> Value {
        self.value.encode(like).marked(&Marks { sensitive: self.sensitive, ..Marks::default() })
    }

    fn is(&self, value: &Value) -> bool {
        self.value.is(value) && (!self.sensitive || value.deep_marks().sensitive)
    }
}

/// The `id` of a connection or container of type `T`.
#[derive(derive_more::Deref)]
pub struct Ref<T>(#[deref(forward)] Str, PhantomData<fn() -> T>);

impl<T> Ref<T> {
    pub fn new(id: impl Into<Str>) -> Ref<T> {
        Ref(id.into(), PhantomData)
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Ref::new(self.0.clone())
    }
}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Typed> Text for Ref<T> {
    fn parse(text: &str) -> Result<Self, Diagnostic> {
        Ok(Ref::new(text))
    }

    fn text(&self) -> Str {
        self.0.clone()
    }

    fn refine(attr: Attr) -> Attr {
        attr.refers_to(T::TYPE_NAME)
    }
}
