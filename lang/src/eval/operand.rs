//! What operators and functions are given.

use crate::value::{Demand, Stop};
use crate::{ConvertError, Diagnostic, Kind, Marks, Span, Str, Type, Value};

pub(crate) type Evaluated = Result<Value, Diagnostic>;

/// A value, and where to report a fault in it.
#[derive(Clone)]
pub(crate) struct Operand {
    pub value: Value,
    pub span: Span,
}

impl Operand {
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.span).having_read(&self.value.marks().sources)
    }

    /// Converted, and not null as far as is known. `role` is what a message calls it.
    pub fn to(self, ty: &Type, role: &str) -> Result<Operand, Diagnostic> {
        if self.value.is_null() {
            return Err(self.error(format!("{role} can't be null")));
        }
        let noun = || role.trim_start_matches("a ").trim_start_matches("an ");
        let invalid = |error: ConvertError| self.error(format!("invalid {}: {}", noun(), error.located()));
        Ok(Operand { value: self.value.convert_at(ty, &self.span).map_err(invalid)?, span: self.span })
    }

    pub(super) fn into_key(self) -> Result<Operand, Diagnostic> {
        self.to(&Type::String, "a key")
    }

    /// Known itself, and not null.
    pub fn known(&self, demand: Demand, role: &str) -> Result<Value, Stop> {
        match demand.shallow(&self.value).map_err(|stop| stop.map(|error| error.at(&self.span)))? {
            value if value.is_null() => Err(self.error(format!("{role} can't be null")).into()),
            value => Ok(value),
        }
    }

    pub(super) fn marks(&self) -> Marks {
        self.value.marks().clone()
    }
}

/// The text of a value that was converted to a string.
pub(crate) fn text_of(value: &Value) -> Str {
    if let Kind::String(text) = value.kind() { text.clone() } else { Str::default() }
}
