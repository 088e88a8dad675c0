//! Types and type constraints.

mod convert;
mod unify;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use convert::ConvertError;
use itertools::Itertools;
pub(crate) use unify::unify;

use crate::syntax::is_identifier;
use crate::{ObjectType, Str, Type, quote};

impl Type {
    pub fn list(element: Type) -> Type {
        Type::List(Arc::new(element))
    }

    pub fn set(element: Type) -> Type {
        Type::Set(Arc::new(element))
    }

    pub fn map(element: Type) -> Type {
        Type::Map(Arc::new(element))
    }

    pub fn object<K: Into<Str>>(attributes: impl IntoIterator<Item = (K, Type)>) -> Type {
        let attributes = attributes.into_iter().map(|(k, t)| (k.into(), t)).collect();
        Type::Object(Arc::new(ObjectType { attributes, optional: BTreeMap::new() }))
    }

    /// The element type of a list, set or map.
    pub fn element(&self) -> Option<&Type> {
        if let Type::List(element) | Type::Set(element) | Type::Map(element) = self { Some(element) } else { None }
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Type::Bool | Type::Number | Type::String)
    }

    /// The type of the values that this constraint gives: nothing in it is optional.
    #[must_use]
    pub fn plain(&self) -> Type {
        if !self.any(&|ty| matches!(ty, Type::Object(object) if !object.optional.is_empty())) {
            return self.clone();
        }
        match self {
            Type::Tuple(items) => Type::Tuple(items.iter().map(Type::plain).collect()),
            Type::Object(object) => Type::object(object.attributes.iter().map(|(k, ty)| (k.clone(), ty.plain()))),
            _ => self.with_element(self.element().map_or(Type::Dynamic, Type::plain)),
        }
    }

    /// The same kind of collection, of another element.
    fn with_element(&self, element: Type) -> Type {
        match self {
            Type::Set(_) => Type::set(element),
            Type::Map(_) | Type::Object(_) => Type::map(element),
            _ => Type::list(element),
        }
    }

    /// The types directly inside this one.
    fn parts(&self) -> impl Iterator<Item = &Type> {
        let (items, object): (&[Type], _) = match self {
            Type::Tuple(items) => (items, None),
            Type::Object(object) => (&[], Some(object)),
            _ => (&[], None),
        };
        self.element().into_iter().chain(items).chain(object.into_iter().flat_map(|object| object.attributes.values()))
    }

    fn any(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self) || (!self.is_primitive() && self.parts().any(|part| part.any(test)))
    }

    pub fn has_dynamic(&self) -> bool {
        self.any(&|ty| matches!(ty, Type::Dynamic))
    }

    fn has_defaults(&self) -> bool {
        self.any(&|ty| matches!(ty, Type::Object(object) if object.optional.values().any(Option::is_some)))
    }

    /// What kind of type this is, for a message: `a string`, `an object`.
    pub fn describe(&self) -> &'static str {
        match self {
            Type::Dynamic => "a value of any type",
            Type::Bool => "a bool",
            Type::Number => "a number",
            Type::String => "a string",
            Type::List(_) => "a list",
            Type::Set(_) => "a set",
            Type::Map(_) => "a map",
            Type::Tuple(_) => "a tuple",
            Type::Object(_) => "an object",
        }
    }

    /// `list of string`. It names no attribute, since the keys of a sensitive object are secret.
    pub(crate) fn phrase(&self) -> String {
        let noun = self.describe().rsplit(' ').next().unwrap_or_default();
        match self.element() {
            Some(element) => format!("{noun} of {}", element.phrase()),
            None if *self == Type::Dynamic => "dynamic".into(),
            None => noun.into(),
        }
    }
}

/// Shared parts compare by address, so a large type equals itself at once.
impl PartialEq for Type {
    fn eq(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::List(a), Type::List(b)) | (Type::Set(a), Type::Set(b)) | (Type::Map(a), Type::Map(b)) => {
                Arc::ptr_eq(a, b) || a == b
            }
            (Type::Tuple(a), Type::Tuple(b)) => Arc::ptr_eq(a, b) || a == b,
            (Type::Object(a), Type::Object(b)) => Arc::ptr_eq(a, b) || a == b,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// As a constraint is written: `map(object({ port = optional(number, 22) }))`.
impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Type::Dynamic => f.write_str("any"),
            Type::Bool | Type::Number | Type::String => f.write_str(&self.phrase()),
            Type::List(element) => write!(f, "list({element})"),
            Type::Set(element) => write!(f, "set({element})"),
            Type::Map(element) => write!(f, "map({element})"),
            Type::Tuple(items) => write!(f, "tuple([{}])", items.iter().format(", ")),
            Type::Object(object) if object.attributes.is_empty() => f.write_str("object({})"),
            Type::Object(object) => {
                for (at, (name, ty)) in object.attributes.iter().enumerate() {
                    let key = if is_identifier(name) { name.to_string() } else { quote(name) };
                    write!(f, "{} {key} = ", if at == 0 { "object({" } else { "," })?;
                    match object.optional.get(name) {
                        None => write!(f, "{ty}")?,
                        Some(None) => write!(f, "optional({ty})")?,
                        Some(Some(default)) => write!(f, "optional({ty}, {default})")?,
                    }
                }
                f.write_str(" })")
            }
        }
    }
}
