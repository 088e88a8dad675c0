//! Evaluation.
//!
//! Each operation is written once, against a [`crate::value::Demand`] for its operands, and [`lazily`] either runs
//! it now or leaves it as an unknown to be run when those operands are known.

pub(crate) mod access;
mod conditional;
mod environment;
mod fallible;
mod loops;
mod operand;
pub(crate) mod operators;
mod reuse;

use std::sync::Arc;

pub use environment::{Environment, Files, Hasher, LocalFiles};
pub(crate) use environment::{Run, Template};
pub(crate) use operand::{Evaluated, Operand, text_of};

use crate::limits::{check_string, deeper};
use crate::syntax::tree::{Form, Inputs, Tree};
use crate::value::{Outline, Stop, check_value, lazily};
use crate::{Diagnostic, Expr, Marks, Reference, Type, Value, budget, functions};

impl Expr {
    /// Evaluates with `bound[i]` as the value of `self.references()[i]`.
    pub fn evaluate(&self, bound: &[Value], env: &Arc<Environment>) -> Evaluated {
        self.evaluate_in(bound.into(), Run::new(env))
    }

    pub(crate) fn evaluate_in(&self, bound: Vec<Value>, run: Run) -> Evaluated {
        Scope { frame: Arc::new(Frame { expr: self.clone(), bound, run }), innermost: None }.evaluate(&self.0.tree)
    }

    /// Evaluates an expression that may use no reference and no file.
    pub fn constant(&self) -> Evaluated {
        match (&self.0.tree.form, self.references()) {
            (Form::Literal(value), _) => Ok(value.clone()),
            (_, []) => self.evaluate(&[], &Environment::without_files()),
            (_, [Reference { names, span, .. }, ..]) => {
                let message = format!("only a constant is allowed here, so `{}` can't be used", names.join("."));
                let error = Diagnostic::error(message).at(span);
                Err(if names.len() == 1 { error.help("if it is meant as text, put it in quotes") } else { error })
            }
        }
    }
}

#[derive(Clone)]
struct Scope {
    frame: Arc<Frame>,
    innermost: Option<Arc<Bindings>>,
}

struct Frame {
    expr: Expr,
    bound: Vec<Value>,
    run: Run,
}

/// One turn of one loop.
struct Bindings {
    value_and_key: [Value; 2],
    outer: Option<Arc<Bindings>>,
}

impl Scope {
    fn binding(&self, key: Value, value: Value) -> Scope {
        let bindings = Bindings { value_and_key: [value, key], outer: self.innermost.clone() };
        Scope { frame: self.frame.clone(), innermost: Some(Arc::new(bindings)) }
    }

    pub fn evaluate(&self, tree: &Tree) -> Evaluated {
        let unbound = || Diagnostic::error("this name has no value here").at(&tree.span);
        match &tree.form {
            Form::Literal(value) => Ok(value.clone()),
            Form::Keyword(name) => Ok(Value::text(name)),
            Form::Reference { slot, .. } => self.slot(slot).cloned().ok_or_else(unbound),
            Form::Local(distance) => self.local(distance).cloned().ok_or_else(unbound),
            _ => {
                let compute = || budget::releasing(|| self.compound(tree));
                deeper(|| self.frame.run.env.results.reusing(tree, |inputs| self.values(inputs), compute))
                    .map_err(|error| error.at(&tree.span))
            }
        }
    }

    fn slot(&self, slot: &usize) -> Option<&Value> {
        self.frame.bound.get(self.frame.expr.0.slots.binary_search(slot).ok()?)
    }

    fn local(&self, distance: &usize) -> Option<&Value> {
        let mut loops = std::iter::successors(self.innermost.as_ref(), |inner| inner.outer.as_ref());
        Some(&loops.nth(distance / 2)?.value_and_key[distance % 2])
    }

    fn values(&self, inputs: &Inputs) -> impl Iterator<Item = Option<&Value>> {
        inputs.slots.iter().map(|slot| self.slot(slot)).chain(inputs.locals.iter().map(|distance| self.local(distance)))
    }

    fn operand(&self, tree: &Tree) -> Result<Operand, Diagnostic> {
        Ok(Operand { value: self.evaluate(tree)?, span: tree.span.clone() })
    }

    fn compound(&self, tree: &Tree) -> Evaluated {
        match &tree.form {
            Form::Tuple(items) => check_value(Value::tuple(try_map(items, |item| self.evaluate(item))?)),
            Form::Object(pairs) => {
                object(try_map(pairs, |(key, value)| Ok((self.operand(key)?.into_key()?, self.evaluate(value)?)))?)
            }
            Form::Template(parts) => {
                template(try_map(parts, |part| self.operand(part)?.to(&Type::String, "a value in a template"))?)
            }
            Form::Join(parts) => join(self.operand(parts)?),
            Form::Traversal(start, accesses) => self.access(self.evaluate(start)?, accesses),
            Form::Unary(operator, operand) => operators::unary(*operator, self.operand(operand)?),
            Form::Binary(operator, left, right) => {
                operators::binary(*operator, self.operand(left), self.operand(right), &tree.span)
            }
            Form::Conditional { condition, then, otherwise } => {
                let condition = self.operand(condition)?;
                conditional::choose(condition, [self.evaluate(then), self.evaluate(otherwise)], &tree.span)
            }
            Form::For(parts) => self.for_loop(parts),
            Form::Call { name, name_span, arguments, expand_last } => match name.strip_prefix("core::").unwrap_or(name)
            {
                "try" if !expand_last => fallible::try_each(|tree| self.evaluate(tree), arguments, &tree.span),
                "can" if !expand_last => fallible::can(|tree| self.evaluate(tree), arguments),
                name if let Some(name) = name.strip_prefix("provider::") => {
                    let arguments = try_map(arguments, |argument| self.operand(argument))?;
                    functions::provided::call(name, arguments, *expand_last, &self.frame.run, &tree.span)
                }
                name => {
                    let function = functions::find(name).map_err(|error| error.at(name_span))?;
                    let arguments = try_map(arguments, |argument| self.operand(argument))?;
                    function.call(arguments, *expand_last, &self.frame.run, &tree.span)
                }
            },
            Form::AmbiguousKey(_) => Err(Diagnostic::error("this key could be a reference or a name with dots in it")
                .help("put a reference in parentheses, or a name in quotes")),
            Form::Literal(_) | Form::Keyword(_) | Form::Reference { .. } | Form::Local(_) => self.evaluate(tree),
        }
    }
}

fn try_map<T, U>(parts: &[T], each: impl Fn(&T) -> Result<U, Diagnostic>) -> Result<Vec<U>, Diagnostic> {
    parts.iter().map(each).collect()
}

fn object(pairs: Vec<(Operand, Value)>) -> Evaluated {
    lazily(
        pairs,
        |pairs, demand| {
            let keys = pairs.iter().map(|(key, _)| key.known(demand, "a key")).collect::<Result<Vec<_>, _>>()?;
            let object = Value::object(keys.iter().zip(pairs).map(|(key, (_, value))| (text_of(key), value.clone())));
            Ok(check_value(object.marked(&Marks::all(keys.iter().map(|key| key.marks().clone()))))?)
        },
        |pairs| {
            let marks = pairs.iter().flat_map(|(key, value)| [key.marks(), value.sources()]);
            Ok(Outline::of(Type::Dynamic).marked(marks).never_null())
        },
    )
}

fn template(parts: Vec<Operand>) -> Evaluated {
    lazily(
        parts,
        |parts, demand| concatenate(parts.iter().map(|part| part.known(demand, "a value in a template"))),
        |parts| Ok(Outline::of(Type::String).marked(parts.iter().map(Operand::marks)).never_null()),
    )
}

fn join(parts: Operand) -> Evaluated {
    lazily(
        parts,
        |parts, demand| {
            let parts = demand.shallow(&parts.value)?;
            Ok(concatenate(parts.items().iter().map(|part| demand.shallow(part)))?.marked(parts.marks()))
        },
        |parts| Ok(Outline::of(Type::String).marked([parts.value.deep_marks()]).never_null()),
    )
}

fn concatenate(parts: impl Iterator<Item = Result<Value, Stop>>) -> Result<Value, Stop> {
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    let texts = || parts.iter().filter_map(Value::as_str);
    check_string(texts().map(str::len).sum())?;
    Ok(Value::text(texts().collect::<String>()).marked(&Marks::all(parts.iter().map(|part| part.marks().clone()))))
}
