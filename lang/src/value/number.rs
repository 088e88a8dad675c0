//! Exact decimal numbers.
//!
//! A result of up to 150 digits is exact. A longer one, such as `1/3`, is rounded to 512 bits as
//! Terraform rounds it, so that both print the same digits and `1/3*3` is 1.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::num_bigint::{BigInt, BigUint, Sign};
use bigdecimal::{BigDecimal, Pow, RoundingMode, Signed, ToPrimitive, Zero};
use derive_more::Display;

use crate::limits::EXPONENT;

const EXACT_DIGITS: u64 = 150;
const PRECISION: i64 = 512;

/// An exact decimal. Whole numbers that fit 64 bits are always held inline.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub struct Number(Repr);

#[derive(Clone, Debug, Display, PartialEq, Eq)]
enum Repr {
    Small(i64),
    #[display("{}", _0.to_plain_string())]
    Big(Arc<BigDecimal>),
}

#[derive(Debug, thiserror::Error)]
pub enum NumberError {
    #[error("a number is required")]
    Malformed,
    #[error("this number is past the limit of 1e{EXPONENT}, or nearer to zero than 1e-{EXPONENT}")]
    OutOfRange,
    #[error("division by zero")]
    DivisionByZero,
}

type Outcome = Result<Number, NumberError>;

impl Number {
    /// About how many digits it prints, or none if it fits 64 bits.
    pub(crate) fn length(&self) -> usize {
        match &self.0 {
            Repr::Small(_) => 0,
            Repr::Big(big) => (big.digits() + big.fractional_digit_count().unsigned_abs()) as usize,
        }
    }

    pub fn parse(text: &str) -> Option<Number> {
        Number::read(text).ok()
    }

    pub(crate) fn read(text: &str) -> Outcome {
        if let Ok(small) = text.parse::<i64>() {
            return Ok(small.into());
        }
        let digits = |part: &str| part.bytes().all(|b| b.is_ascii_digit());
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let power = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        if whole.len() + fraction.len() == 0 || power.is_empty() || ![whole, fraction, power].into_iter().all(digits) {
            return Err(NumberError::Malformed);
        }
        let exponent: i32 = exponent.parse().map_err(|_| NumberError::OutOfRange)?;
        if unsigned.len() > 2 * EXPONENT as usize {
            return Err(NumberError::OutOfRange);
        }
        let int: BigInt = format!("{whole}{fraction}").parse().map_err(|_| NumberError::Malformed)?;
        let int = if text.starts_with('-') { -int } else { int };
        Number::from_decimal(BigDecimal::new(int, fraction.len() as i64 - i64::from(exponent)))
    }

    pub fn as_i64(&self) -> Option<i64> {
        if let Repr::Small(n) = self.0 { Some(n) } else { None }
    }

    /// The nearest `f64`, which may be infinite.
    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// The shortest decimal that reads back as `n`, unless `n` isn't finite.
    pub fn from_f64(n: f64) -> Option<Number> {
        Number::parse(&format!("{n:e}"))
    }

    pub(crate) fn from_decimal(decimal: BigDecimal) -> Outcome {
        if decimal.is_zero() {
            return Ok(0.into());
        }
        if decimal.order_of_magnitude().abs() > EXPONENT {
            return Err(NumberError::OutOfRange);
        }
        let decimal = decimal.normalized();
        if decimal.digits() <= EXACT_DIGITS {
            return Ok(Number::of(decimal));
        }
        let (numerator, denominator) = fraction(&decimal);
        Number::from_fraction(&numerator, &denominator)
    }

    fn of(normalized: BigDecimal) -> Number {
        let whole = normalized.fractional_digit_count() <= 0;
        let small = whole.then(|| normalized.to_i64()).flatten();
        Number(small.map_or_else(|| Repr::Big(Arc::new(normalized)), Repr::Small))
    }

    fn from_fraction(numerator: &BigInt, denominator: &BigInt) -> Outcome {
        if numerator.is_zero() {
            return Ok(0.into());
        }
        let (mantissa, exponent) = to_binary(numerator.magnitude(), denominator.magnitude());
        let decimal = shortest_decimal(&mantissa, exponent);
        if decimal.order_of_magnitude().abs() > EXPONENT {
            return Err(NumberError::OutOfRange);
        }
        Ok(Number::of(if numerator.sign() == denominator.sign() { decimal } else { -decimal }))
    }

    pub(crate) fn decimal(&self) -> BigDecimal {
        match &self.0 {
            Repr::Small(n) => (*n).into(),
            Repr::Big(n) => (**n).clone(),
        }
    }

    /// The integer, if this is a whole number.
    pub(crate) fn whole(&self) -> Option<BigInt> {
        let decimal = self.decimal();
        (decimal.fractional_digit_count() <= 0).then(|| decimal.with_scale(0).into_bigint_and_scale().0)
    }

    fn is_rounded(&self) -> bool {
        matches!(&self.0, Repr::Big(n) if n.digits() > EXACT_DIGITS)
    }

    /// A rounded number stands for the binary fraction that it was printed from.
    fn fraction(&self) -> (BigInt, BigInt) {
        let (numerator, denominator) = fraction(&self.decimal());
        if !self.is_rounded() {
            return (numerator, denominator);
        }
        let (mantissa, exponent) = to_binary(numerator.magnitude(), denominator.magnitude());
        (BigInt::from_biguint(numerator.sign(), mantissa) << exponent.max(0), BigInt::from(1) << (-exponent).max(0))
    }

    fn small(&self, other: &Number, operation: fn(i64, i64) -> Option<i64>) -> Option<Number> {
        operation(self.as_i64()?, other.as_i64()?).map(Number::from)
    }

    pub(crate) fn plus(&self, other: &Number) -> Outcome {
        if let Some(sum) = self.small(other, i64::checked_add) {
            return Ok(sum);
        }
        if !self.is_rounded() && !other.is_rounded() {
            return Number::from_decimal(self.decimal() + other.decimal());
        }
        let ((a, b), (c, d)) = (self.fraction(), other.fraction());
        Number::from_fraction(&(a * &d + c * &b), &(b * d))
    }

    pub(crate) fn times(&self, other: &Number) -> Outcome {
        if let Some(product) = self.small(other, i64::checked_mul) {
            return Ok(product);
        }
        if !self.is_rounded() && !other.is_rounded() {
            return Number::from_decimal(self.decimal() * other.decimal());
        }
        let ((a, b), (c, d)) = (self.fraction(), other.fraction());
        Number::from_fraction(&(a * c), &(b * d))
    }

    pub(crate) fn over(&self, other: &Number) -> Outcome {
        if other.as_i64() == Some(0) {
            return Err(NumberError::DivisionByZero);
        }
        if let Some(quotient) = self.small(other, |a, b| a.checked_div(b).filter(|_| a % b == 0)) {
            return Ok(quotient);
        }
        let ((a, b), (c, d)) = (self.fraction(), other.fraction());
        Number::from_fraction(&(a * d), &(b * c))
    }

    /// The remainder has the sign of `self`, and is `self` when `other` is zero.
    pub(crate) fn modulo(&self, other: &Number) -> Outcome {
        if other.as_i64() == Some(0) {
            return Ok(self.clone());
        }
        if let Some(remainder) = self.small(other, i64::checked_rem) {
            return Ok(remainder);
        }
        let ((a, b), (c, d)) = (self.fraction(), other.fraction());
        Number::from_fraction(&((a * &d) % (c * &b)), &(b * d))
    }

    pub(crate) fn negated(&self) -> Number {
        let small = self.as_i64().and_then(i64::checked_neg);
        small.map_or_else(|| Number::of((-self.decimal()).normalized()), Number::from)
    }

    pub(crate) fn is_negative(&self) -> bool {
        match &self.0 {
            Repr::Small(n) => *n < 0,
            Repr::Big(n) => n.is_negative(),
        }
    }

    pub(crate) fn rounded(&self, mode: RoundingMode) -> Number {
        Number::of(self.decimal().with_scale_round(0, mode).normalized())
    }
}

fn fraction(decimal: &BigDecimal) -> (BigInt, BigInt) {
    let (int, scale) = decimal.as_bigint_and_exponent();
    let power = |exponent: i64| Pow::pow(BigInt::from(10), exponent.max(0).unsigned_abs());
    (int * power(-scale), power(scale))
}

/// The nearest `mantissa × 2^exponent`, ties to even.
fn to_binary(numerator: &BigUint, denominator: &BigUint) -> (BigUint, i64) {
    let mut exponent = numerator.bits() as i64 - denominator.bits() as i64 - PRECISION;
    loop {
        let (top, bottom) = (numerator << (-exponent).max(0), denominator << exponent.max(0));
        let mantissa = &top / &bottom;
        if mantissa.bits() as i64 > PRECISION {
            exponent += 1;
            continue;
        }
        let twice_rest = (top - &mantissa * &bottom) << 1u8;
        let up = twice_rest > bottom || (twice_rest == bottom && mantissa.bit(0));
        return (mantissa + u8::from(up), exponent);
    }
}

/// The decimal with the fewest digits within half a unit of `mantissa × 2^exponent`.
fn shortest_decimal(mantissa: &BigUint, exponent: i64) -> BigDecimal {
    let scale = (1 - exponent).max(0);
    let half = Pow::pow(BigUint::from(5u8), scale.unsigned_abs()) << (exponent - 1).max(0);
    let exact = (mantissa * &half) << 1u8;
    let near = |distance: &BigUint| *distance < half || (*distance == half && !mantissa.bit(0));
    // Start from a step wider than the interval, of which at most one multiple can lie within it.
    let mut step = Pow::pow(BigUint::from(10u8), half.to_string().len() + 1);
    loop {
        let below = &exact % &step;
        let above = &step - &below;
        let chosen = match (near(&below), near(&above)) {
            (true, up) if !up || below <= above => &exact - below,
            (_, true) => &exact + above,
            _ => {
                step /= 10u8;
                continue;
            }
        };
        return BigDecimal::new(BigInt::from_biguint(Sign::Plus, chosen), scale).normalized();
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Number) -> Ordering {
        match (&self.0, &other.0) {
            (Repr::Small(a), Repr::Small(b)) => a.cmp(b),
            _ => self.decimal().cmp(&other.decimal()),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Number {
    fn from(n: i64) -> Number {
        Number(Repr::Small(n))
    }
}

impl From<NumberError> for crate::Diagnostic {
    fn from(error: NumberError) -> crate::Diagnostic {
        crate::Diagnostic::error(error.to_string())
    }
}
