//! Parsing.

mod body;
mod constraint;
mod format;
mod json;
mod lexer;
mod lower;
mod prepass;
mod template;
pub(crate) mod tree;

use std::sync::Arc;

pub use body::{Attribute, Block, Body, Expr, Reference};
pub use format::format;
use lexer::Tokens;
pub(crate) use lexer::is_identifier;
use lower::{Lowering, Names};

use crate::limits::{self, FILE_BYTES};
use crate::{Decoded, Diagnostic, SourceFile, Span, budget, decode};

/// Parses a configuration or variables file. `name` is what diagnostics call it. A name that ends in
/// `.tf.json` or `.tofu.json` is a configuration in JSON, and any other `.json` is variables in JSON.
pub fn parse_file(name: &str, bytes: &[u8]) -> Result<Body, Diagnostic> {
    let file = source_file(name, bytes)?;
    if name.to_lowercase().ends_with(".json") {
        let memory = crate::serial::json::Json::memory(&file.text);
        budget::room_for(memory).map_err(|error| error.at(&Span::new(&file, 0..0)))?;
        budget::made(memory);
        return json::parse(&file);
    }
    let tokens = Tokens::read(&file, &file.text, None, false)?;
    Lowering { tokens: &tokens, names: &mut Names::default(), base: 0 }.file()
}

pub fn parse_expression(name: &str, text: &str) -> Result<Expr, Diagnostic> {
    let file = source_file(name, text.as_bytes())?;
    let tokens = Tokens::read(&file, &file.text, None, false)?;
    let mut names = Names::default();
    let tree = Lowering { tokens: &tokens, names: &mut names, base: 0 }.expression_in(0..tokens.list.len())?;
    Ok(names.finish(tree))
}

/// Parses a template file. Each of its references is one name.
pub(crate) fn parse_template(file: &Arc<SourceFile>) -> Result<Expr, Diagnostic> {
    let tokens = Tokens::read(file, &file.text, None, true)?;
    let mut names = Names::default();
    names.roots_only = true;
    let tree = Lowering { tokens: &tokens, names: &mut names, base: 0 }.template_file()?;
    Ok(names.finish(tree))
}

pub(crate) fn source_file(name: &str, bytes: &[u8]) -> Result<Arc<SourceFile>, Diagnostic> {
    if bytes.len() > FILE_BYTES {
        return Err(limits::exceeded(&format!("the size of {name}"), FILE_BYTES, "bytes"));
    }
    let Decoded { text, damaged } = decode(bytes);
    let file = SourceFile::new(name.into(), text.into());
    let Some(at) = file.text.find(char::REPLACEMENT_CHARACTER).filter(|_| damaged) else { return Ok(file) };
    Err(Diagnostic::error("this is not valid UTF-8").at(&Span::new(&file, at..at + 3)).help("save the file as UTF-8"))
}
