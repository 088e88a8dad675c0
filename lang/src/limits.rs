//! The limits on input. Each is far above real use, and there to refuse a mistake before it
//! exhausts memory.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::budget::{self, COLLECTION, VALUE};
use crate::{Diagnostic, Span};

/// Bytes in one configuration file, or in one file that a function reads.
pub const FILE_BYTES: usize = 16 << 20;
/// Brackets, blocks, strings and directives open at once in source text.
pub const NESTING: usize = 60;
/// Collections inside one another in a value.
pub const VALUE_DEPTH: usize = 128;
/// Elements of one collection.
pub const ELEMENTS: usize = 1_000_000;
/// Values at any depth in one value. A shared part counts each time it appears.
pub const TOTAL_VALUES: usize = 25_000_000;
/// Bytes in one string.
pub const STRING_BYTES: usize = 64 << 20;
/// Bytes of all the strings in one value, counted in the same way.
pub const TOTAL_BYTES: usize = 1 << 30;
/// Turns of all the `for` loops in one expression.
pub const ITERATIONS: usize = 5_000_000;
/// The largest power of ten, up or down, in a number.
pub const EXPONENT: i64 = 4096;
/// Templates that render one another.
pub const TEMPLATE_DEPTH: usize = 64;
/// Bytes that one rendering of a Tera template builds on the way to its output.
pub const TEMPLATE_BYTES: usize = 256 << 20;

pub(crate) fn exceeded(what: &str, limit: usize, unit: &str) -> Diagnostic {
    exceeded_in(format!("{what} is past the limit of {limit} {unit}"))
}

pub(crate) fn exceeded_in(message: impl Into<String>) -> Diagnostic {
    let help = "check for a mistake in a size or a loop, or split it into smaller parts";
    Diagnostic::error(message).code("limit").help(help)
}

pub(crate) fn too_deep(span: &Span) -> Diagnostic {
    exceeded("this", NESTING, "levels of nesting").at(span)
}

/// All that a file holds, unless that is past the limit.
pub fn read_file(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > FILE_BYTES { Err(io::Error::other(exceeded("it", FILE_BYTES, "bytes"))) } else { Ok(bytes) }
}

pub(crate) fn check_elements(count: usize) -> Result<(), Diagnostic> {
    if count > ELEMENTS { Err(exceeded("this collection", ELEMENTS, "elements")) } else { Ok(()) }
}

pub(crate) fn check_string(bytes: usize) -> Result<(), Diagnostic> {
    if bytes > STRING_BYTES { Err(exceeded("this string", STRING_BYTES, "bytes")) } else { Ok(()) }
}

/// The turns that the loops of one expression, and of its templates, have taken.
#[derive(Clone, Default)]
pub(crate) struct Turns(Arc<AtomicUsize>);

impl Turns {
    pub fn count(&self, count: usize) -> Result<(), Diagnostic> {
        budget::visited(count * VALUE);
        let total = self.0.fetch_add(count, Ordering::Relaxed) + count;
        if total > ITERATIONS { Err(exceeded("this expression", ITERATIONS, "turns of its loops")) } else { Ok(()) }
    }
}

/// How large a value would be if it shared nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub values: usize,
    pub bytes: usize,
    pub depth: usize,
    /// Collections at any depth, with the value itself.
    pub collections: usize,
}

impl Size {
    /// Counts one more element of a collection.
    pub fn add(&mut self, element: Size) {
        self.values = self.values.saturating_add(element.values).saturating_add(1);
        self.bytes = self.bytes.saturating_add(element.bytes);
        self.depth = self.depth.max(element.depth + 1);
        self.collections = self.collections.saturating_add(element.collections);
    }

    pub fn memory(&self) -> usize {
        let parts = self.values.saturating_mul(VALUE).saturating_add(self.collections.saturating_mul(COLLECTION));
        parts.saturating_add(self.bytes)
    }

    pub fn check(&self) -> Result<(), Diagnostic> {
        if self.depth > VALUE_DEPTH {
            Err(exceeded("this value", VALUE_DEPTH, "levels of nesting"))
        } else if self.values > TOTAL_VALUES {
            Err(exceeded("this value", TOTAL_VALUES, "nested values"))
        } else if self.bytes > TOTAL_BYTES {
            Err(exceeded("this value", TOTAL_BYTES, "bytes of text"))
        } else {
            budget::room_for(0)
        }
    }
}

/// Runs one level of a recursion whose depth the input decides, on more stack if little is left.
pub(crate) fn deeper<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 8 << 20, level)
}
