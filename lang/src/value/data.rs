//! The data that values and types are made of. What they do is in the files around this one.
//!
//! They are in one file because each holds the others: a null has a type, a type has defaults, and an unknown has both.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::limits::Size;
use crate::{Diagnostic, Marks, Number};

pub type Str = Arc<str>;

/// Equality compares content and ignores marks. An unknown equals nothing.
#[derive(Clone)]
pub struct Value {
    pub(super) kind: Kind,
    pub(super) marks: Marks,
}

#[derive(Clone)]
pub enum Kind {
    Null(Type),
    Unknown(Unknown),
    Bool(bool),
    Number(Number),
    String(Str),
    Tuple(Arc<Items>),
    List(Arc<Items>),
    /// Sorted, without duplicates.
    Set(Arc<Items>),
    Object(Arc<Entries>),
    Map(Arc<Entries>),
}

/// The elements of a tuple, list or set.
pub type Items = Collection<Value>;
/// The entries of an object or map, sorted by key.
pub type Entries = Collection<(Str, Value)>;

pub struct Collection<T> {
    pub(super) parts: Box<[T]>,
    /// `Dynamic` for a tuple or an object.
    pub(super) element: Type,
    pub(super) memo: Memo,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Step {
    Key(Str),
    Index(usize),
}

/// A place inside a value.
pub type Path = Vec<Step>;

#[derive(Clone, Debug, Default)]
pub enum Type {
    /// `any`: decided by the value.
    #[default]
    Dynamic,
    Bool,
    Number,
    String,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<[Type]>),
    Object(Arc<ObjectType>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectType {
    pub attributes: BTreeMap<Str, Type>,
    /// Attributes that a value may omit, with their defaults. Only constraints have any.
    pub optional: BTreeMap<Str, Option<Value>>,
}

#[derive(Clone)]
pub struct Unknown(pub(super) Arc<Suspended>);

pub(super) type Thunk = Box<dyn Fn() -> Result<Value, Stop> + Send + Sync>;

pub(super) struct Suspended {
    pub ty: Type,
    pub never_null: bool,
    pub origin: Option<u32>,
    pub thunk: Option<Thunk>,
    /// What the thunk gave once its operands were known. It may be a further computation.
    pub outcome: OnceLock<Result<Value, Diagnostic>>,
}

/// Why an operation has no value.
pub(crate) enum Stop {
    /// It needs an operand that is unknown.
    Waiting,
    Failed(Diagnostic),
}

#[derive(Default)]
pub(super) struct Memo {
    pub summary: OnceLock<Summary>,
    pub ty: OnceLock<Type>,
    pub derived: OnceLock<Box<Derived>>,
}

/// What a collection holds at any depth.
pub(super) struct Summary {
    pub marks: Marks,
    pub known: bool,
    pub size: Size,
}

#[derive(Default)]
pub(crate) struct Derived {
    /// The collection once nothing in it is unknown.
    pub resolved: OnceLock<Value>,
    /// By target and strictness. `None` where the collection needed no change.
    pub converted: Recent<(Type, bool), Option<Value>>,
    /// The type common to this collection and another type.
    pub unified: Recent<[Type; 2], Type>,
    /// Where each string first is among the elements. It is built for the second search.
    pub searched: OnceLock<OnceLock<HashMap<Str, usize>>>,
    /// The collection as a Tera template sees it.
    pub tera: OnceLock<tera::Value>,
}

/// The last few results of a computation.
pub(crate) struct Recent<K, V>(pub(super) Mutex<Vec<(K, V)>>);
