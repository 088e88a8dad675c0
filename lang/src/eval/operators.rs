//! Arithmetic, comparison and logic.

use super::{Evaluated, Operand};
use crate::syntax::tree::{BinaryOperator as Binary, UnaryOperator as Unary};
use crate::value::{Demand, Outline, Stop, lazily};
use crate::{Diagnostic, Kind, Marks, Span, Type, Value};

const ROLE: &str = "an operand";

type Side = Result<Operand, Diagnostic>;

pub(super) fn unary(operator: Unary, operand: Operand) -> Evaluated {
    let ty = if operator == Unary::Not { Type::Bool } else { Type::Number };
    lazily(
        operand.to(&ty, ROLE)?,
        |operand, demand| {
            let value = operand.known(demand, ROLE)?;
            let opposite = || Value::from(value.as_bool() == Some(false));
            Ok(value.as_number().map_or_else(opposite, |n| n.negated().into()).marked(value.marks()))
        },
        |operand| Ok(Outline::of(ty).marked([operand.marks()]).never_null()),
    )
}

pub(super) fn binary(operator: Binary, left: Side, right: Side, span: &Span) -> Evaluated {
    match operator {
        Binary::And | Binary::Or => logic(operator == Binary::Or, [left, right]),
        Binary::Eq | Binary::NotEq => lazily(
            [left?.value, right?.value],
            move |[left, right], demand| {
                let (same, marks) = equal(left, right, demand)?;
                Ok(Value::from(same == (operator == Binary::Eq)).marked(&marks))
            },
            |sides| Ok(Outline::of(Type::Bool).marked(sides.iter().map(Value::deep_marks)).never_null()),
        ),
        _ => numeric(operator, [left?.to(&Type::Number, ROLE)?, right?.to(&Type::Number, ROLE)?], span.clone()),
    }
}

/// Whether two values are equal, and the marks of what that was decided from.
fn equal(left: &Value, right: &Value, demand: Demand) -> Result<(bool, Marks), Stop> {
    let shallow = |left: &Value, right: &Value| Marks::all([left.marks().clone(), right.marks().clone()]);
    for (null, other) in [(left, right), (right, left)] {
        if null.is_null() && matches!(other.kind(), Kind::Unknown(unknown) if unknown.never_null()) {
            return Ok((false, shallow(null, other)));
        }
    }
    let (left, right) = (demand.shallow(left)?, demand.shallow(right)?);
    if left.is_null() || right.is_null() {
        return Ok((left == right, shallow(&left, &right)));
    }
    if !left.is_unsettled_set() && !right.is_unsettled_set() && left.len() != right.len() {
        return Ok((false, Marks::all([left.deep_marks(), right.deep_marks()])));
    }
    let (left, right) = (demand.deep(&left)?, demand.deep(&right)?);
    Ok((identical(&left, &right), Marks::all([left.deep_marks(), right.deep_marks()])))
}

/// Equal in type as well as content, as `==` has it.
pub(crate) fn identical(left: &Value, right: &Value) -> bool {
    left == right && (left.is_null() || left.ty() == right.ty())
}

fn numeric(operator: Binary, sides: [Operand; 2], span: Span) -> Evaluated {
    let compares = matches!(operator, Binary::Less | Binary::LessEq | Binary::Greater | Binary::GreaterEq);
    lazily(
        sides,
        move |[left, right], demand| {
            let (left, right) = (left.known(demand, ROLE)?, right.known(demand, ROLE)?);
            let marks = Marks::all([left.marks().clone(), right.marks().clone()]);
            let (Some(a), Some(b)) = (left.as_number(), right.as_number()) else { return Err(Stop::Waiting) };
            let result = match operator {
                Binary::Plus => a.plus(b).map(Value::from),
                Binary::Minus => a.plus(&b.negated()).map(Value::from),
                Binary::Mul => a.times(b).map(Value::from),
                Binary::Div => a.over(b).map(Value::from),
                Binary::Mod => a.modulo(b).map(Value::from),
                Binary::Less => Ok((a < b).into()),
                Binary::LessEq => Ok((a <= b).into()),
                Binary::Greater => Ok((a > b).into()),
                _ => Ok((a >= b).into()),
            };
            Ok(result.map_err(|error| Diagnostic::from(error).at(&span).having_read(&marks.sources))?.marked(&marks))
        },
        |sides| {
            let ty = if compares { Type::Bool } else { Type::Number };
            Ok(Outline::of(ty).marked(sides.iter().map(Operand::marks)).never_null())
        },
    )
}

/// To `&&`, though not to `||`, null is false.
fn truth(side: &Operand, decisive: bool, demand: Demand) -> Result<Value, Stop> {
    match demand.shallow(&side.value)? {
        null if null.is_null() && !decisive => Ok(Value::from(false).marked(null.marks())),
        _ => side.known(demand, ROLE),
    }
}

/// A side that equals `decisive` settles the result, whatever is wrong with the other or unknown of it.
fn logic(decisive: bool, sides: [Side; 2]) -> Evaluated {
    let mut converted = sides.clone();
    for side in converted.iter_mut().flatten().filter(|side| !side.value.is_null()) {
        *side = side.clone().to(&Type::Bool, ROLE)?;
    }
    lazily(
        converted,
        move |sides, demand| {
            let (mut marks, mut stop) = (Marks::default(), None);
            marks.sensitive = sides.iter().flatten().any(|side| side.value.marks().sensitive);
            for side in sides {
                match side.clone().map_err(Stop::from).and_then(|side| truth(&side, decisive, demand)) {
                    Ok(value) if value.as_bool() == Some(decisive) => return Ok(value.marked(&marks)),
                    Ok(value) => marks.absorb(value.marks()),
                    Err(Stop::Waiting) => stop = Some(Stop::Waiting),
                    Err(failed) => stop = stop.or(Some(failed)),
                }
            }
            stop.map_or(Ok(Value::from(!decisive).marked(&marks)), Err)
        },
        |sides| match &sides[0] {
            Err(error) => Err(error.clone()),
            Ok(_) => Ok(Outline::of(Type::Bool).marked(sides.iter().flatten().map(Operand::marks)).never_null()),
        },
    )
}
