//! Values. They are immutable and shared, so cloning one is cheap however large it is.

mod data;
mod display;
mod marks;
mod memo;
mod number;
mod set;
mod unknown;

use std::collections::HashMap;
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

use data::Memo;
pub(crate) use data::Stop;
pub use data::{Entries, Items, Kind, ObjectType, Path, Step, Str, Type, Unknown, Value};
pub use display::{display_path, quote};
pub use marks::{Marks, SENSITIVE, SourceNode, Sources};
pub use number::{Number, NumberError};
pub use unknown::Promise;
pub(crate) use unknown::{Demand, Outline, lazily, note_suspension, suspensions};

use crate::Diagnostic;
use crate::budget::{self, COLLECTION, VALUE};
use crate::limits::{check_elements, check_string};
use crate::private_keys::{holds_private_key, opens_key};

static NULL: Value = Value { kind: Kind::Null(Type::Dynamic), marks: Marks::NONE };

impl Value {
    pub fn null() -> Value {
        NULL.clone()
    }

    pub fn null_of(ty: Type) -> Value {
        Kind::Null(ty).into()
    }

    pub fn unknown(ty: Type) -> Value {
        Kind::Unknown(Unknown::new(Outline::of(ty), None)).into()
    }

    pub fn tuple(values: impl IntoIterator<Item = Value>) -> Value {
        Kind::Tuple(Items::new(Type::Dynamic, values)).into()
    }

    /// The values must already have the type `element`.
    pub fn list(element: Type, values: impl IntoIterator<Item = Value>) -> Value {
        Kind::List(Items::new(element, values)).into()
    }

    /// Of two equal keys, the later wins.
    pub fn object<K: Into<Str>>(pairs: impl IntoIterator<Item = (K, Value)>) -> Value {
        Kind::Object(Entries::new(Type::Dynamic, pairs)).into()
    }

    /// The values must already have the type `element`.
    pub fn map<K: Into<Str>>(element: Type, pairs: impl IntoIterator<Item = (K, Value)>) -> Value {
        Kind::Map(Entries::new(element, pairs)).into()
    }

    /// A `list(string)`.
    pub fn strings<S: Into<Str>>(values: impl IntoIterator<Item = S>) -> Value {
        let made = |text: &Str| budget::made(if Arc::strong_count(text) == 1 { text.len() } else { 0 });
        Value::list(Type::String, values.into_iter().map(Into::into).inspect(made).map(Value::from))
    }

    /// A string in the one Unicode form that the language compares and prints.
    pub(crate) fn text(text: impl AsRef<str>) -> Value {
        let text = text.as_ref();
        if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() }
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn ty(&self) -> Type {
        match &self.kind {
            Kind::Null(ty) => ty.clone(),
            Kind::Unknown(unknown) => unknown.ty().clone(),
            Kind::Bool(_) => Type::Bool,
            Kind::Number(_) => Type::Number,
            Kind::String(_) => Type::String,
            Kind::Tuple(items) => items.memo.ty(|| Type::Tuple(items.parts.iter().map(Value::ty).collect())),
            Kind::List(items) => Type::list(items.element.clone()),
            Kind::Set(items) => Type::set(items.element.clone()),
            Kind::Object(of) => of.memo.ty(|| Type::object(of.parts.iter().map(|(k, v)| (k.clone(), v.ty())))),
            Kind::Map(entries) => Type::map(entries.element.clone()),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null(_))
    }

    /// Whether this value itself is unknown. A known collection may still hold unknowns.
    pub fn is_unknown(&self) -> bool {
        matches!(self.kind, Kind::Unknown(_))
    }

    pub fn is_wholly_known(&self) -> bool {
        !self.is_unknown() && self.summary().is_none_or(|summary| summary.known)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Kind::String(s) = &self.kind { Some(s) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Kind::Bool(b) = self.kind { Some(b) } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_number()?.as_i64()
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Kind::Number(n) = &self.kind { Some(n) } else { None }
    }

    /// Whether this is a tuple, list or set.
    pub fn has_items(&self) -> bool {
        matches!(self.kind, Kind::Tuple(_) | Kind::List(_) | Kind::Set(_))
    }

    /// Whether this is an object or map.
    pub fn has_entries(&self) -> bool {
        matches!(self.kind, Kind::Object(_) | Kind::Map(_))
    }

    /// The element type of a list, set or map.
    pub fn element_type(&self) -> Option<&Type> {
        match &self.kind {
            Kind::List(items) | Kind::Set(items) => Some(&items.element),
            Kind::Map(entries) => Some(&entries.element),
            _ => None,
        }
    }

    /// What kind of value this is, for a message: `a string`, `null`.
    pub fn describe(&self) -> &'static str {
        if self.is_null() { "null" } else { self.ty().describe() }
    }

    pub(crate) fn len(&self) -> usize {
        self.items().len() + self.entries().len()
    }

    /// The elements of any collection.
    pub fn children(&self) -> impl Iterator<Item = &Value> {
        self.items().iter().chain(self.entries().iter().map(|(_, value)| value))
    }

    /// This value with nothing in it sensitive. Sources stay.
    #[must_use]
    pub fn revealed(&self) -> Value {
        let inner = self.summary().is_some_and(|summary| summary.marks.sensitive);
        let mut value = if inner { self.map_children(|_, child| child.revealed()) } else { self.clone() };
        value.marks.sensitive = false;
        value
    }

    /// This value's own sensitivity, with the sources of everything in it: what an unknown that
    /// may yet turn out to be any part of this value must carry.
    pub(crate) fn reach(&self) -> Marks {
        Marks { sources: self.deep_marks().sources, ..self.marks.clone() }
    }

    /// The sources of everything in this value, without its sensitivity.
    pub(crate) fn sources(&self) -> Marks {
        Marks::from_sources(self.deep_marks().sources)
    }

    pub(crate) fn with_marks(mut self, marks: Marks) -> Value {
        self.marks = marks;
        self
    }

    /// The elements of a tuple, list or set; nothing for any other value.
    pub fn items(&self) -> &[Value] {
        if let Kind::Tuple(items) | Kind::List(items) | Kind::Set(items) = &self.kind { &items.parts } else { &[] }
    }

    /// The entries of an object or map in key order; nothing for any other value.
    pub fn entries(&self) -> &[(Str, Value)] {
        if let Kind::Object(entries) | Kind::Map(entries) = &self.kind { &entries.parts } else { &[] }
    }

    /// An entry, without the marks of this value.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let entries = self.entries();
        // Among a resource's few attributes, lengths alone rule most out.
        if entries.len() <= 32 {
            return entries.iter().find(|(k, _)| k.len() == key.len() && order(k, key).is_eq()).map(|(_, value)| value);
        }
        entries.binary_search_by(|(k, _)| order(k, key)).ok().map(|at| &entries[at].1)
    }

    /// An entry, or null where there is none.
    pub fn attr(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&NULL)
    }

    /// An element or entry, without the marks of this value.
    pub fn child(&self, step: &Step) -> Option<&Value> {
        match step {
            Step::Key(key) => self.get(key),
            Step::Index(index) => self.items().get(*index),
        }
    }

    /// This object with one attribute set.
    #[must_use]
    pub fn with(&self, key: &str, value: impl Into<Value>) -> Value {
        let pairs = self.entries().iter().cloned().chain([(Str::from(key), value.into())]);
        Value::object(pairs).marked(&self.marks)
    }

    /// This value's own marks, without those of its elements.
    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    /// The marks of this value and of everything in it.
    pub fn deep_marks(&self) -> Marks {
        let mut marks = self.marks.clone();
        if let Some(summary) = self.summary() {
            marks.absorb(&summary.marks);
        }
        marks
    }

    #[must_use]
    pub fn marked(mut self, marks: &Marks) -> Value {
        self.marks.absorb(marks);
        self
    }

    #[must_use]
    pub fn sensitive(self) -> Value {
        self.marked(&Marks::SENSITIVE)
    }

    /// This value, with each string in it that holds a private key marked sensitive.
    #[must_use]
    pub fn with_keys_sensitive(self) -> Value {
        match self.as_str() {
            _ if !self.shows_key() => self,
            Some(_) => self.sensitive(),
            // The lines of a key, one by one.
            None if self.items().iter().filter_map(Value::as_str).any(opens_key) => self.sensitive(),
            None => self.map_children(|_, child| child.clone().with_keys_sensitive()),
        }
    }

    fn shows_key(&self) -> bool {
        !self.marks.sensitive && self.as_str().map_or_else(|| self.children().any(Value::shows_key), holds_private_key)
    }

    /// This value with no sources at any depth. Sensitivity stays.
    #[must_use]
    pub fn without_sources(&self) -> Value {
        let inner = self.summary().is_some_and(|summary| !summary.marks.sources.is_empty());
        let mut value = if inner { self.map_children(|_, child| child.without_sources()) } else { self.clone() };
        value.marks.sources = Sources::NONE;
        value
    }

    /// The outermost places that are sensitive.
    pub fn sensitive_paths(&self) -> Vec<Path> {
        if self.marks.sensitive {
            return vec![Path::new()];
        }
        if !self.summary().is_some_and(|summary| summary.marks.sensitive) {
            return Vec::new();
        }
        let indexed = self.items().iter().enumerate().map(|(i, v)| (Step::Index(i), v));
        let keyed = self.entries().iter().map(|(k, v)| (Step::Key(k.clone()), v));
        let below = |(step, child): (Step, &Value)| {
            child.sensitive_paths().into_iter().map(move |path| std::iter::once(step.clone()).chain(path).collect())
        };
        indexed.chain(keyed).flat_map(below).collect()
    }

    /// This value with the given places marked sensitive. Places that don't exist are skipped.
    #[must_use]
    pub fn with_sensitive_paths(&self, paths: &[Path]) -> Value {
        fn mark(value: &Value, paths: &[&[Step]]) -> Value {
            if paths.is_empty() {
                return value.clone();
            }
            if paths.iter().any(|path| path.is_empty()) {
                return value.clone().sensitive();
            }
            let mut below: HashMap<_, Vec<_>> = HashMap::new();
            paths.iter().for_each(|path| below.entry(&path[0]).or_default().push(&path[1..]));
            value.map_children(|step, child| mark(child, below.get(&step).map_or(&[], Vec::as_slice)))
        }
        mark(self, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// The same collection with each element replaced, in the same order. Other values are cloned.
    #[must_use]
    pub fn map_children(&self, mut f: impl FnMut(Step, &Value) -> Value) -> Value {
        let mut items =
            |of: &Items| Items::new(of.element.clone(), of.parts.iter().enumerate().map(|(i, v)| f(Step::Index(i), v)));
        let kind = match &self.kind {
            Kind::Tuple(of) => Kind::Tuple(items(of)),
            Kind::List(of) => Kind::List(items(of)),
            Kind::Set(of) => Kind::Set(items(of)),
            Kind::Object(of) | Kind::Map(of) => {
                let pairs = of.parts.iter().map(|(k, v)| (k.clone(), f(Step::Key(k.clone()), v))).collect();
                budget::made(COLLECTION + of.parts.len() * VALUE);
                let entries = Arc::new(Entries { parts: pairs, element: of.element.clone(), memo: Memo::default() });
                if matches!(self.kind, Kind::Map(_)) { Kind::Map(entries) } else { Kind::Object(entries) }
            }
            other => other.clone(),
        };
        Value { kind, marks: self.marks.clone() }
    }
}

impl Items {
    fn new(element: Type, values: impl IntoIterator<Item = Value>) -> Arc<Items> {
        let values: Box<[Value]> = values.into_iter().collect();
        budget::made(COLLECTION + values.len() * VALUE);
        Arc::new(Items { parts: values, element, memo: Memo::default() })
    }
}

/// The order of strings. Most keys differ in their first byte, which saves a call to `memcmp`.
#[inline]
fn order(a: &str, b: &str) -> std::cmp::Ordering {
    a.as_bytes().first().cmp(&b.as_bytes().first()).then_with(|| a.cmp(b))
}

impl Entries {
    fn new<K: Into<Str>>(element: Type, pairs: impl IntoIterator<Item = (K, Value)>) -> Arc<Entries> {
        let mut pairs: Vec<(Str, Value)> = pairs.into_iter().map(|(k, v)| (k.into(), v)).collect();
        pairs.sort_by(|a, b| order(&a.0, &b.0));
        pairs.dedup_by(|later, earlier| {
            let same = order(&later.0, &earlier.0).is_eq();
            if same {
                std::mem::swap(later, earlier);
            }
            same
        });
        let own_keys = pairs.iter().filter(|(key, _)| Arc::strong_count(key) == 1).map(|(key, _)| key.len());
        budget::made(COLLECTION + pairs.len() * VALUE + own_keys.sum::<usize>());
        Arc::new(Entries { parts: pairs.into(), element, memo: Memo::default() })
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Null(_), Kind::Null(_)) => true,
            (Kind::Bool(a), Kind::Bool(b)) => a == b,
            (Kind::Number(a), Kind::Number(b)) => a == b,
            (Kind::String(a), Kind::String(b)) => a == b,
            (Kind::Tuple(a), Kind::Tuple(b)) | (Kind::List(a), Kind::List(b)) | (Kind::Set(a), Kind::Set(b)) => {
                (Arc::ptr_eq(a, b) && self.is_wholly_known()) || a.parts == b.parts
            }
            (Kind::Object(a), Kind::Object(b)) | (Kind::Map(a), Kind::Map(b)) => {
                (Arc::ptr_eq(a, b) && self.is_wholly_known()) || a.parts == b.parts
            }
            _ => false,
        }
    }
}

impl Default for Value {
    fn default() -> Value {
        Value::null()
    }
}

impl From<Kind> for Value {
    fn from(kind: Kind) -> Value {
        Value { kind, marks: Marks::default() }
    }
}

macro_rules! from_scalars {
    ($($scalar:ty => $kind:ident),*) => {$(
        impl From<$scalar> for Value {
            fn from(scalar: $scalar) -> Value {
                Kind::$kind(scalar.into()).into()
            }
        }
    )*};
}

from_scalars!(bool => Bool, i64 => Number, Number => Number, Str => String);

impl From<&str> for Value {
    fn from(s: &str) -> Value {
        budget::made(s.len());
        Str::from(s).into()
    }
}

impl From<String> for Value {
    fn from(s: String) -> Value {
        s.as_str().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or_else(Value::null, Into::into)
    }
}

pub(crate) fn check_value(value: Value) -> Result<Value, Diagnostic> {
    check_string(value.as_str().map_or(0, str::len))?;
    check_elements(value.len())?;
    value.size().check()?;
    Ok(value)
}
