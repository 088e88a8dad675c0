//! The Rust types of single values.

use kprov_lang::Kind;
use std::ops::RangeInclusive;

use crate::common::*;
use crate::{Attr, Fact};

/// A type that a field of a resource's struct may have. `name` is the attribute's, for messages.
pub trait Attribute: Sized + Send + Sync {
    /// Whether [`Attribute::ty`] is a string, a number or a bool.
    const PRIMITIVE: bool = false;

    fn ty() -> Type;

    /// Adds what the type implies, such as its choices.
    fn refine(attr: Attr) -> Attr {
        attr
    }

    fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic>;

    /// Parts that mean the same as those of `like` keep its spelling.
    fn encode(&self, like: &Value) -> Value;

    /// Whether `value` decodes to this.
    fn is(&self, value: &Value) -> bool {
        Self::decode(value, "").is_ok_and(|other| other.encode(value) == self.encode(value))
    }

    /// Refuses what is known of an argument, which already has the right [`Attribute::ty`].
    fn check(_value: &Value, _name: &str) -> Result<(), Diagnostic> {
        Ok(())
    }
}

/// A type that is written as a string. Parsing it validates the argument.
pub trait Text: Sized + Send + Sync {
    fn parse(text: &str) -> Result<Self, Diagnostic>;

    fn text(&self) -> Str;

    /// See [`Attribute::refine`].
    fn refine(attr: Attr) -> Attr {
        attr
    }
}

impl<T: Text> Attribute for T {
    const PRIMITIVE: bool = true;

    fn ty() -> Type {
        Type::String
    }

    fn refine(attr: Attr) -> Attr {
        <T as Text>::refine(attr)
    }

    fn decode(value: &Value, name: &str) -> Result<T, Diagnostic> {
        T::parse(value.as_str().ok_or_else(|| unexpected(value, name, "a string"))?)
    }

    fn encode(&self, _: &Value) -> Value {
        self.text().into()
    }

    fn is(&self, value: &Value) -> bool {
        value.as_str().is_some_and(|text| T::parse(text).is_ok_and(|other| other.text() == self.text()))
    }

    fn check(value: &Value, _: &str) -> Result<(), Diagnostic> {
        value.as_str().map_or(Ok(()), |text| T::parse(text).map(drop))
    }
}

/// `30s`, `5m` or `1h30m`.
impl Text for Duration {
    fn parse(text: &str) -> Result<Duration, Diagnostic> {
        let parsed = text.trim().parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
        parsed.filter(|duration| *duration <= Duration::from_hours(720)).ok_or_else(|| {
            Diagnostic::error(format!(r#"{text:?} is not a duration such as "30s", "5m" or "1h30m", up to "720h""#))
        })
    }

    fn text(&self) -> Str {
        format!("{}s", self.as_secs_f64()).into()
    }
}

impl Text for Fact {
    fn parse(text: &str) -> Result<Fact, Diagnostic> {
        Ok(Fact::parse(text))
    }

    fn text(&self) -> Str {
        self.phrase().clone()
    }
}

pub(super) fn unexpected(value: &Value, name: &str, wanted: &str) -> Diagnostic {
    let found = if value.is_unknown() { "unknown" } else { value.describe() };
    Diagnostic::error(format!("`{name}` must be {wanted}, but it is {found}"))
}

macro_rules! primitive {
    ($rust:ty, $ty:ident, $pattern:pat => $decoded:expr, $same:expr) => {
        impl Attribute for $rust {
            const PRIMITIVE: bool = true;

            fn ty() -> Type {
                Type::$ty
            }

            fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
                match value.kind() {
                    $pattern => Ok($decoded),
                    _ => Err(unexpected(value, name, Type::$ty.describe())),
                }
            }

            fn encode(&self, _: &Value) -> Value {
                self.clone().into()
            }

            fn is(&self, value: &Value) -> bool {
                matches!(value.kind(), $pattern if $same(self))
            }
        }
    };
}

primitive!(bool, Bool, Kind::Bool(flag) => *flag, |own| own == flag);
primitive!(String, String, Kind::String(text) => text.to_string(), |own: &str| *own == **text);
// It shares the value's text, which suits what may be large.
primitive!(Str, String, Kind::String(text) => text.clone(), |own| own == text);
primitive!(kprov_lang::Number, Number, Kind::Number(number) => number.clone(), |own| own == number);

/// A number, if it is set and known.
pub fn whole_number(value: &Value, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Diagnostic> {
    match value.as_i64() {
        Some(number) if range.contains(&number) => Ok(Some(number)),
        _ if value.is_null() || value.is_unknown() => Ok(None),
        _ => {
            let (least, most) = range.into_inner();
            Err(Diagnostic::error(format!("`{name}` must be a whole number from {least} to {most}, not {value}")))
        }
    }
}

macro_rules! whole {
    ($($rust:ty),*) => {$(
        impl Attribute for $rust {
            const PRIMITIVE: bool = true;

            fn ty() -> Type {
                Type::Number
            }

            fn decode(value: &Value, name: &str) -> Result<Self, Diagnostic> {
                let range = Self::MIN as i64..=i64::try_from(Self::MAX).unwrap_or(i64::MAX);
                Ok(whole_number(value, name, range)?.ok_or_else(|| unexpected(value, name, "a number"))? as Self)
            }

            fn encode(&self, _: &Value) -> Value {
                i64::try_from(*self).unwrap_or(i64::MAX).into()
            }

            fn check(value: &Value, name: &str) -> Result<(), Diagnostic> {
                value.as_number().map_or(Ok(()), |_| Self::decode(value, name).map(drop))
            }
        }
    )*};
}

whole!(u8, u16, u32, u64, usize, i32, i64);

/// Any type, as it is: null, unknown or marked.
impl Attribute for Value {
    fn ty() -> Type {
        Type::Dynamic
    }

    fn decode(value: &Value, _: &str) -> Result<Value, Diagnostic> {
        Ok(value.clone())
    }

    fn encode(&self, _: &Value) -> Value {
        self.clone()
    }

    fn is(&self, _: &Value) -> bool {
        false
    }
}
