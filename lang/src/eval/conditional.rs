//! `condition ? then : otherwise`.

use super::{Evaluated, Operand};
use crate::types::unify;
use crate::value::{Demand, Outline, Stop, lazily};
use crate::{Diagnostic, Kind, Marks, Span, Type, Value};

const ROLE: &str = "a condition";

/// Both branches have a say in the type. Only the one taken can fail, or give the result sources.
pub(super) fn choose(condition: Operand, branches: [Evaluated; 2], span: &Span) -> Evaluated {
    let ty = common_type(&branches)?;
    let sensitive = branches.iter().flatten().any(|branch| branch.marks().sensitive);
    lazily(
        (condition.to(&Type::Bool, ROLE)?, branches, ty, span.clone()),
        move |(condition, branches, ty, span), demand| {
            let condition = condition.known(demand, ROLE)?;
            let branches = branches.clone().map(|branch| resolved(branch?, demand));
            let ty = if demand.force && *ty == Type::Dynamic { common_type(&branches) } else { Ok(ty.clone()) };
            let taken = ty.and_then(|ty| take(branches, usize::from(condition.as_bool() != Some(true)), &ty, span));
            let taken = taken.map_err(|error| error.at(span).having_read(&condition.marks().sources))?;
            Ok(taken.marked(condition.marks()).marked(&Marks { sensitive, ..Marks::default() }))
        },
        |(condition, branches, ty, _)| {
            let marks = branches.iter().flatten().map(Value::reach).chain([condition.marks()]);
            let outline = Outline::of(ty.clone()).marked(marks);
            let may_be_null = |branch: &Value| match branch.kind() {
                Kind::Unknown(unknown) => !unknown.never_null(),
                _ => branch.is_null(),
            };
            Ok(if branches.iter().flatten().any(may_be_null) { outline } else { outline.never_null() })
        },
    )
}

fn resolved(branch: Value, demand: Demand) -> Evaluated {
    match demand.shallow(&branch) {
        Ok(known) => Ok(known),
        Err(Stop::Waiting) => Ok(branch),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn take(branches: [Evaluated; 2], at: usize, ty: &Type, span: &Span) -> Evaluated {
    let taken = branches[at].clone()?;
    match taken.kind() {
        // The common type can be found only when this branch has one.
        Kind::Unknown(unknown) if *unknown.ty() == Type::Dynamic => {
            let span = span.clone();
            let finish = move |known| {
                let mut branches = branches.clone();
                branches[at] = Ok(known);
                common_type(&branches).and_then(|ty| take(branches, at, &ty, &span)).map_err(|error| error.at(&span))
            };
            Ok(unknown.adapted(Type::Dynamic, finish, taken.marks()))
        }
        _ => Ok(taken.convert_at(ty, span)?),
    }
}

fn common_type(branches: &[Evaluated; 2]) -> Result<Type, Diagnostic> {
    let [Ok(then), Ok(otherwise)] = branches else { return Ok(Type::Dynamic) };
    let types = [then.ty(), otherwise.ty()];
    match &types {
        [Type::Dynamic, other] if then.is_null() => return Ok(other.clone()),
        [other, Type::Dynamic] if otherwise.is_null() => return Ok(other.clone()),
        [Type::Dynamic, _] | [_, Type::Dynamic] => return Ok(Type::Dynamic),
        _ => {}
    }
    let compute = || {
        unify(&types).ok_or_else(|| {
            let (a, b) = (types[0].phrase(), types[1].phrase());
            Diagnostic::error(match a == b {
                true => format!("the two results must have one type, but the parts of one {a} don't match the other's"),
                false => format!("the two results must have one type, not {a} and {b}"),
            })
        })
    };
    let larger = if then.size().values >= otherwise.size().values { then } else { otherwise };
    match larger.derived() {
        Some(memo) => memo.unified.get_or_try(types.clone(), compute),
        None => compute(),
    }
}
