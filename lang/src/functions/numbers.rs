//! Functions on numbers.

use bigdecimal::RoundingMode;
use bigdecimal::num_bigint::BigInt;

use super::prelude::*;
use crate::limits::EXPONENT;
use crate::value::NumberError;

/// Terraform's own limit.
const RANGE_ELEMENTS: usize = 1024;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("abs", &[Num], Num, |call| Ok(call.number(0).max(call.number(0).negated()).into())),
    Function::new("ceil", &[Num], Num, |call| Ok(call.number(0).rounded(RoundingMode::Ceiling).into())),
    Function::new("floor", &[Num], Num, |call| Ok(call.number(0).rounded(RoundingMode::Floor).into())),
    Function::new("log", &[Num, Num], Num, |call| float(call, |n, base| n.ln() / base.ln())),
    Function::new("max", &[Num], Num, |call| Ok(call.values().filter_map(Value::as_number).max().cloned().into()))
        .variadic(1),
    Function::new("min", &[Num], Num, |call| Ok(call.values().filter_map(Value::as_number).min().cloned().into()))
        .variadic(1),
    Function::new("parseint", &[Any, Num], Num, parseint),
    Function::new("pow", &[Num, Num], Num, |call| float(call, f64::powf)),
    Function::new("range", &[Num, Num, Num], Nums, range).requiring(1),
    Function::new("signum", &[Num], Num, |call| Ok((call.number(0).cmp(&0.into()) as i64).into())),
    Function::new("sum", &[Any], Num, sum),
];

fn float(call: &Call, operation: fn(f64, f64) -> f64) -> Outcome {
    let result = Number::from_f64(operation(call.number(0).to_f64(), call.number(1).to_f64()));
    result.map(Value::from).ok_or_else(|| call.invalid(0, "the result is not a finite number"))
}

fn parseint(call: &Call) -> Outcome {
    let text = call.value(0).as_str().ok_or_else(|| call.wrong_type(0, "a string", call.value(0)))?;
    let base = u32::try_from(call.integer(1)?).ok().filter(|base| (2..=62).contains(base));
    let base = base.ok_or_else(|| call.invalid(1, "the base must be from 2 to 62"))?;
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.len() > 4 * EXPONENT as usize {
        return Err(NumberError::OutOfRange.into());
    }
    // Past base 36, capitals are digits of their own.
    let digit = |c: char| c.to_digit(36).map(|d| if base > 36 && c.is_ascii_uppercase() { d + 26 } else { d });
    let total = digits.chars().try_fold(BigInt::ZERO, |total, c| Some(total * base + digit(c).filter(|d| *d < base)?));
    let total = total.filter(|_| !digits.is_empty());
    let total =
        total.ok_or_else(|| call.quoting(0, format_args!("{} is not an integer in base {base}", call.value(0))))?;
    Ok(Number::from_decimal(if text.starts_with('-') { -total } else { total }.into())?.into())
}

fn range(call: &Call) -> Outcome {
    let (mut next, end) = if call.count() == 1 { (0.into(), call.number(0)) } else { (call.number(0), call.number(1)) };
    let step = if call.count() == 3 { call.number(2) } else { Number::from(if end < next { -1 } else { 1 }) };
    let short_of_end = |n: &Number| if step.is_negative() { *n > end } else { *n < end };
    if next != end && (step == 0.into() || !short_of_end(&next)) {
        return Err(call.invalid(2, "the step must lead from the start towards the end"));
    }
    let mut numbers = Vec::new();
    while short_of_end(&next) {
        if numbers.len() == RANGE_ELEMENTS {
            return Err(exceeded("this range", RANGE_ELEMENTS, "elements").into());
        }
        numbers.push(next.clone().into());
        next = next.plus(&step)?;
    }
    Ok(Value::list(Type::Number, numbers))
}

fn sum(call: &Call) -> Outcome {
    let list =
        call.sequence(0)?.convert(&Type::list(Type::Number)).map_err(|error| call.invalid(0, error.located()))?;
    if list.len() == 0 {
        return Err(call.invalid(0, "the list is empty"));
    }
    let mut total = Number::from(0);
    for item in list.items() {
        total = total.plus(item.as_number().ok_or_else(|| call.invalid(0, "it can't hold null"))?)?;
    }
    Ok(total.into())
}
