//! The limits on sums, which keep a whole run inside its memory, and what a value counts for in them.

mod account;

pub use account::*;

use crate::value::suspensions;
use crate::{Diagnostic, Value};

/// About how much room a value takes in a plan and in state, where nothing is shared. It stops
/// counting once that alone is past [`WRITTEN`].
pub fn written_size(value: &Value) -> usize {
    /// Escapes lengthen a control character, and a plan indents each line by its depth.
    fn text(text: &str, depth: usize) -> usize {
        let (mut size, mut rest) = (text.len(), text.as_bytes());
        while let [byte, after @ ..] = rest {
            match byte {
                b'\n' => size += 4 + 4 * depth,
                ..b' ' | 0x7f => size += 5,
                _ => {}
            }
            rest = after;
        }
        size
    }
    fn add(value: &Value, depth: usize, sum: &mut usize) {
        *sum += VALUE / 2 + 4 * depth;
        if !value.has_items() && !value.has_entries() {
            return *sum += value.as_str().map_or(value.size().bytes, |string| text(string, depth));
        }
        *sum += COLLECTION / 2 + value.entries().iter().map(|(key, _)| key.len()).sum::<usize>();
        for child in value.children() {
            if *sum > WRITTEN.mib() << 20 {
                return;
            }
            add(child, depth + 1, sum);
        }
    }
    let mut sum = 0;
    add(value, 0, &mut sum);
    sum
}

/// Runs a computation, and gives back the memory that its result can't be holding. An unknown holds its operands.
pub fn releasing(compute: impl FnOnce() -> Result<Value, Diagnostic>) -> Result<Value, Diagnostic> {
    let (before, suspended) = (held(), suspensions());
    let result = keeping(compute);
    let most = match &result {
        _ if held() == before => return result,
        Ok(value) if suspensions() != suspended && !value.is_wholly_known() => return result,
        Ok(value) => value.size().memory(),
        Err(_) => 0,
    };
    account::release_down_to(before.saturating_add(most));
    result
}
