//! Terraform's language: values, types, syntax, evaluation, functions and diagnostics.
//!
//! This crate knows nothing of resources. An expression lists the names it refers to, the caller
//! supplies their values, and evaluation is then a pure function.

pub mod budget;
mod diagnostic;
mod eval;
mod excerpt;
mod functions;
pub mod limits;
mod private_keys;
mod serial;
mod syntax;
mod text;
mod types;
mod value;

pub use diagnostic::{Diagnostic, Diagnostics, Severity, SourceFile, Span, suggest};
pub use eval::{Environment, Files, Hasher, LocalFiles};
pub use functions::function_names;
pub use functions::provided::{FunctionFinder, ProvidedFunction};
pub use private_keys::{holds_private_key, without_private_keys};
pub use serial::{Plain, json::JsonError};
pub use syntax::{Attribute, Block, Body, Expr, Reference, format, parse_expression, parse_file};
pub use text::{Decoded, decode};
pub use types::ConvertError;
pub use value::{
    Entries, Items, Kind, Marks, Number, ObjectType, Path, Promise, SENSITIVE, SourceNode, Sources, Step, Str, Type,
    Unknown, Value, display_path, quote,
};
