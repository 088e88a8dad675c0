//! Unknown values, and how they become known.
//!
//! An unknown is a suspended computation: either a hole in a [`Promise`], or an operation whose
//! operands were unknown. [`Value::resolve`] runs just the computations that a value contains, each
//! at most once, so nothing that was known at plan time is ever evaluated again.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use super::data::{Stop, Suspended, Thunk, Unknown};
use crate::budget::{self, COLLECTION};
use crate::limits::deeper;
use crate::{Diagnostic, Kind, Marks, Path, Type, Value};

/// Computations chain as far as values derive from one another.
impl Drop for Suspended {
    fn drop(&mut self) {
        let rest = (self.thunk.take(), self.outcome.take());
        deeper(|| drop(rest));
    }
}

impl std::fmt::Debug for Unknown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "unknown {}", self.0.ty)
    }
}

impl Unknown {
    pub(super) fn new(outline: Outline, thunk: Option<Thunk>) -> Unknown {
        let Outline { ty, never_null, origin, marks: _ } = outline;
        Unknown(Arc::new(Suspended { ty, never_null, origin, thunk, outcome: OnceLock::new() }))
    }

    pub fn ty(&self) -> &Type {
        &self.0.ty
    }

    /// The origin of the promise that this is a hole in, looking through type conversions.
    pub fn origin(&self) -> Option<u32> {
        self.0.origin
    }

    pub(crate) fn never_null(&self) -> bool {
        self.0.never_null
    }

    /// The unknown of type `ty` that is `then` of this one.
    pub(crate) fn adapted(
        &self,
        ty: Type,
        then: impl Fn(Value) -> Result<Value, Diagnostic> + Send + Sync + 'static,
        marks: &Marks,
    ) -> Value {
        let outline = Outline { ty, never_null: self.0.never_null, origin: self.0.origin, marks: marks.clone() };
        let inner = Value::from(Kind::Unknown(self.clone())).marked(marks);
        outline.suspend(move || Ok(then(Demand::FORCE.shallow(&inner)?)?))
    }

    /// The value, which may still hold unknowns, once there is one.
    fn force(&self) -> Result<Value, Stop> {
        deeper(|| {
            let outcome = match (self.0.outcome.get(), &self.0.thunk) {
                (Some(outcome), _) => outcome,
                (None, None) => return Err(Stop::Waiting),
                (None, Some(thunk)) => {
                    let outcome = match budget::keeping(thunk) {
                        Ok(value) => Ok(value),
                        Err(Stop::Failed(error)) => Err(error),
                        Err(Stop::Waiting) => return Err(Stop::Waiting),
                    };
                    self.0.outcome.get_or_init(|| outcome)
                }
            };
            Demand::FORCE.shallow(outcome.as_ref().map_err(Clone::clone)?)
        })
    }
}

impl<E: Into<Diagnostic>> From<E> for Stop {
    fn from(error: E) -> Stop {
        Stop::Failed(error.into())
    }
}

impl Stop {
    pub fn map(self, change: impl FnOnce(Diagnostic) -> Diagnostic) -> Stop {
        if let Stop::Failed(error) = self { Stop::Failed(change(error)) } else { Stop::Waiting }
    }
}

/// How an operation asks for its operands. During evaluation an unknown one stops it; when it is
/// run again by [`Value::resolve`], the operand is computed.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub force: bool,
}

impl Demand {
    const FORCE: Demand = Demand { force: true };

    /// The value, known itself but perhaps holding unknowns.
    pub fn shallow(self, value: &Value) -> Result<Value, Stop> {
        match &value.kind {
            Kind::Unknown(unknown) if self.force => Ok(unknown.force()?.marked(&value.marks)),
            Kind::Unknown(_) => Err(Stop::Waiting),
            _ => Ok(value.clone()),
        }
    }

    /// The value, known well enough to count its elements and take them in order.
    pub fn iterable(self, value: &Value) -> Result<Value, Stop> {
        let value = self.shallow(value)?;
        if value.is_unsettled_set() { self.deep(&value) } else { Ok(value) }
    }

    pub fn deep(self, value: &Value) -> Result<Value, Stop> {
        let value = if self.force { value.resolve()? } else { value.clone() };
        if value.is_wholly_known() { Ok(value) } else { Err(Stop::Waiting) }
    }
}

/// What can be said of a result before it is computed.
pub(crate) struct Outline {
    ty: Type,
    marks: Marks,
    never_null: bool,
    origin: Option<u32>,
}

thread_local! {
    static SUSPENSIONS: Cell<u64> = const { Cell::new(0) };
}

/// How many computations this thread has suspended. If an evaluation leaves the count unchanged,
/// it has put off nothing that could still fail.
pub(crate) fn suspensions() -> u64 {
    SUSPENSIONS.get()
}

pub(crate) fn note_suspension() {
    SUSPENSIONS.set(SUSPENSIONS.get() + 1);
}

impl Outline {
    pub fn of(ty: Type) -> Outline {
        Outline { ty, marks: Marks::default(), never_null: false, origin: None }
    }

    pub fn marked(self, marks: impl IntoIterator<Item = Marks>) -> Outline {
        Outline { marks: Marks::all(marks), ..self }
    }

    pub fn never_null(self) -> Outline {
        Outline { never_null: true, ..self }
    }

    fn suspend(mut self, thunk: impl Fn() -> Result<Value, Stop> + Send + Sync + 'static) -> Value {
        note_suspension();
        budget::made(COLLECTION);
        let marks = std::mem::take(&mut self.marks);
        Value { kind: Kind::Unknown(Unknown::new(self, Some(Box::new(thunk)))), marks }
    }
}

/// Runs `operation` now if the operands it needs are known, and otherwise gives an unknown that
/// runs it later.
pub(crate) fn lazily<T: Send + Sync + 'static>(
    operands: T,
    operation: impl Fn(&T, Demand) -> Result<Value, Stop> + Send + Sync + 'static,
    outline: impl FnOnce(&T) -> Result<Outline, Diagnostic>,
) -> Result<Value, Diagnostic> {
    match operation(&operands, Demand { force: false }) {
        Ok(value) => Ok(value),
        Err(Stop::Failed(error)) => Err(error),
        Err(Stop::Waiting) => Ok(outline(&operands)?.suspend(move || operation(&operands, Demand::FORCE))),
    }
}

/// A value that will be supplied later.
#[derive(Clone, Debug)]
pub struct Promise(Arc<(u32, OnceLock<Value>)>);

impl Promise {
    pub fn new(origin: u32) -> Promise {
        Promise(Arc::new((origin, OnceLock::new())))
    }

    /// `shape`, with each unknown in it replaced by a hole that resolves to the same place in the
    /// promised value. A set that holds an unknown becomes one hole.
    pub fn stand_in(&self, shape: &Value) -> Value {
        self.stand_in_at(shape, &mut Path::new())
    }

    fn stand_in_at(&self, shape: &Value, path: &mut Path) -> Value {
        if shape.is_wholly_known() {
            return shape.clone();
        }
        if !matches!(shape.kind, Kind::Unknown(_) | Kind::Set(_)) {
            return shape.map_children(|step, child| {
                path.push(step);
                let child = self.stand_in_at(child, path);
                path.pop();
                child
            });
        }
        let (promise, path, ty) = (self.clone(), path.clone(), shape.ty());
        let outline = Outline { origin: Some(self.0.0), ..Outline::of(ty.clone()) };
        outline.marked([shape.deep_marks()]).suspend(move || {
            let mut value = promise.0.1.get().ok_or(Stop::Waiting)?.clone();
            for step in &path {
                let parent = Demand::FORCE.shallow(&value)?;
                value = parent.child(step).map_or_else(Value::null, Value::clone).marked(&parent.marks);
            }
            Ok(value.convert(&ty)?)
        })
    }

    pub fn fulfil(&self, value: Value) {
        let _ = self.0.1.set(value);
    }
}

impl Value {
    /// An unknown of type `ty`, which is `compute` of the operands once they are wholly known.
    pub fn once_known(
        operands: Vec<Value>,
        ty: Type,
        compute: impl Fn(Vec<Value>) -> Result<Value, Diagnostic> + Send + Sync + 'static,
    ) -> Value {
        Outline::of(ty).marked(operands.iter().map(Value::sources)).suspend(move || {
            let known: Result<Vec<_>, _> = operands.iter().map(|operand| Demand::FORCE.deep(operand)).collect();
            Ok(compute(known?)?)
        })
    }

    /// This value with every unknown computed whose promises are fulfilled. The others stay unknown.
    pub fn resolve(&self) -> Result<Value, Diagnostic> {
        if self.is_wholly_known() {
            return Ok(self.clone());
        }
        if self.is_unknown() {
            return match Demand::FORCE.shallow(self) {
                Ok(value) => value.resolve(),
                Err(Stop::Waiting) => Ok(self.clone()),
                Err(Stop::Failed(error)) => Err(error),
            };
        }
        let memo = self.derived().map(|derived| &derived.resolved);
        let resolved = match memo.and_then(OnceLock::get) {
            Some(resolved) => resolved.clone(),
            None => deeper(|| self.resolve_elements())?,
        };
        if let Some(memo) = memo.filter(|_| resolved.is_wholly_known()) {
            memo.get_or_init(|| resolved.clone());
        }
        Ok(resolved.marked(&self.marks))
    }

    fn resolve_elements(&self) -> Result<Value, Diagnostic> {
        let children = self.children().map(Value::resolve).collect::<Result<Vec<_>, _>>()?;
        let keys = self.entries().iter().map(|(key, _)| key.clone());
        let loose = if self.has_items() { Value::tuple(children) } else { Value::object(keys.zip(children)) };
        match self.kind {
            Kind::Tuple(_) | Kind::Object(_) => Ok(loose),
            // This sorts a set again, and settles an element type that hung on the unknowns.
            _ => Ok(loose.convert(&self.ty())?),
        }
    }
}
