//! `try` and `can`, which take expressions rather than values.

use super::Evaluated;
use crate::syntax::tree::Tree;
use crate::value::{Demand, Outline, Stop, lazily, suspensions};
use crate::{Diagnostic, Marks, Span, Type, Value};

struct Attempt {
    result: Evaluated,
    /// Whether part of the work was put off, and so may yet fail.
    unfinished: bool,
}

impl Attempt {
    fn of(evaluate: impl Fn(&Tree) -> Evaluated, tree: &Tree) -> Attempt {
        let before = suspensions();
        let result = evaluate(tree);
        let unfinished = suspensions() != before && result.as_ref().is_ok_and(|value| !value.is_wholly_known());
        Attempt { result, unfinished }
    }

    fn outcome(&self, demand: Demand) -> Result<Value, Stop> {
        let value = self.result.clone()?;
        if self.unfinished { demand.deep(&value) } else { Ok(value) }
    }

    fn marks(&self) -> Marks {
        self.result.as_ref().map_or_else(read_by, Value::reach)
    }
}

fn read_by(error: &Diagnostic) -> Marks {
    Marks::from_sources(error.read.clone())
}

fn fatal(error: &Diagnostic) -> bool {
    error.code == Some("limit")
}

pub(super) fn try_each(evaluate: impl Fn(&Tree) -> Evaluated, arguments: &[Tree], span: &Span) -> Evaluated {
    let mut attempts: Vec<Attempt> = Vec::new();
    for argument in arguments {
        if attempts.last().is_none_or(|last| last.result.is_err() || last.unfinished) {
            attempts.push(Attempt::of(&evaluate, argument));
        }
    }
    lazily(
        (attempts, span.clone()),
        |(attempts, span), demand| {
            let mut failures = Vec::new();
            for attempt in attempts {
                match attempt.outcome(demand) {
                    Ok(value) => return Ok(value.marked(&Marks::all(failures.iter().map(read_by)))),
                    Err(Stop::Failed(error)) if !fatal(&error) => failures.push(error),
                    Err(stop) => return Err(stop),
                }
            }
            let noting = |error: Diagnostic, failure: &Diagnostic| {
                error.related(failure.span.as_ref().unwrap_or(span), &failure.message).having_read(&failure.read)
            };
            Err(failures.iter().fold(Diagnostic::error("no argument of `try` has a value").at(span), noting).into())
        },
        |(attempts, _)| Ok(Outline::of(Type::Dynamic).marked(attempts.iter().map(Attempt::marks))),
    )
}

pub(super) fn can(evaluate: impl Fn(&Tree) -> Evaluated, arguments: &[Tree]) -> Evaluated {
    let [argument] = arguments else {
        return Err(Diagnostic::error(format!("`can` takes 1 argument, not {}", arguments.len())));
    };
    lazily(
        Attempt::of(&evaluate, argument),
        |attempt, demand| match attempt.outcome(demand) {
            Ok(value) => Ok(Value::from(true).marked(&Marks { sensitive: false, ..value.marks().clone() })),
            Err(Stop::Failed(error)) if !fatal(&error) => Ok(Value::from(false).marked(&read_by(&error))),
            Err(stop) => Err(stop),
        },
        |attempt| Ok(Outline::of(Type::Bool).marked([Marks { sensitive: false, ..attempt.marks() }]).never_null()),
    )
}
