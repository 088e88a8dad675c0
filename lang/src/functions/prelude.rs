//! What every family of functions is written with.

pub(super) use super::call::Takes::*;
pub(super) use super::call::{Body, Call, Function, Outcome, marks_of, text};
pub(super) use crate::budget::{self, COLLECTION, VALUE, room_for};
pub(super) use crate::limits::{Size, check_elements, check_string, exceeded};
pub(super) use crate::value::Stop;
pub(super) use crate::{Diagnostic, Kind, Marks, Number, Str, Type, Value};
