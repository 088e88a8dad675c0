//! The limits on sums, which keep a whole run inside its memory.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::value::suspensions;
use crate::{Diagnostic, Value};

/// What a value takes besides its text, and what a collection or an unknown takes besides that.
pub const VALUE: usize = 64;
pub const COLLECTION: usize = 256;

/// What a token of source text takes, with its share of the syntax tree.
pub(crate) const TOKEN: usize = 128;

static MEMORY_GIB: AtomicUsize = AtomicUsize::new(4);

/// Scales every [`Total`] to a memory other than 4 GiB.
pub fn assume_memory(gib: u16) {
    MEMORY_GIB.store(gib.into(), Ordering::Relaxed);
}

/// A limit on a sum of bytes.
pub struct Total {
    what: &'static str,
    mib_per_gib: usize,
}

/// What the expressions of a plan have built and still hold, or the syntax trees of a configuration. A shared part counts once.
pub(crate) const HELD: Total = Total { what: "the sum of all computed values", mib_per_gib: 128 };
/// What goes into a plan and into state, by [`written_size`].
pub const WRITTEN: Total = Total { what: "the sum of all resources and outputs", mib_per_gib: 64 };
/// The files that a plan reads, and so keeps.
pub const FILES: Total = Total { what: "the sum of all files read", mib_per_gib: 32 };

impl Total {
    fn mib(&self) -> usize {
        self.mib_per_gib * MEMORY_GIB.load(Ordering::Relaxed)
    }

    pub fn check(&self, bytes: usize) -> Result<(), Diagnostic> {
        if bytes <= self.mib() << 20 {
            return Ok(());
        }
        Err(Diagnostic::error(format!("this takes {} past the limit of {} MiB", self.what, self.mib()))
            .code("limit")
            .help(
                "check for a mistake in a size or a count, or split the configuration; \
                 with more than 4 GiB of memory to spare, set KPROV_MEMORY_GIB to how much",
            ))
    }
}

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

/// Each plan and each apply evaluates on a thread of its own, so the account is the thread's.
struct Account {
    evaluating: Cell<bool>,
    held: Cell<usize>,
    work: Cell<usize>,
}

thread_local! {
    static ACCOUNT: Account = const { Account { evaluating: Cell::new(false), held: Cell::new(0), work: Cell::new(0) } };
}

/// Notes the memory of a new value, if an expression is making it.
pub(crate) fn made(bytes: usize) {
    ACCOUNT.with(|account| {
        if account.evaluating.get() {
            account.held.set(account.held.get() + bytes);
            account.work.set(account.work.get().wrapping_add(bytes));
        }
    });
}

/// Notes that an operation goes through so many bytes.
pub(crate) fn visited(bytes: usize) {
    ACCOUNT.with(|account| account.work.set(account.work.get().wrapping_add(bytes)));
}

pub(crate) fn held() -> usize {
    ACCOUNT.with(|account| account.held.get())
}

/// All the bytes that this thread has made or visited.
pub(crate) fn work() -> usize {
    ACCOUNT.with(|account| account.work.get())
}

/// Fails unless so many more bytes fit.
pub(crate) fn room_for(bytes: usize) -> Result<(), Diagnostic> {
    HELD.check(held().saturating_add(bytes))
}

/// Counts memory that the caller keeps for the rest of the plan.
pub fn hold(bytes: usize) -> Result<(), Diagnostic> {
    ACCOUNT.with(|account| account.held.set(account.held.get() + bytes));
    room_for(0)
}

/// Runs a computation all of whose values stay in memory.
pub fn keeping<T, E: From<Diagnostic>>(compute: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let outer = ACCOUNT.with(|account| account.evaluating.replace(true));
    let result = compute();
    ACCOUNT.with(|account| account.evaluating.set(outer));
    // The limit outranks whatever error it has turned into on the way out.
    room_for(0)?;
    result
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
    ACCOUNT.with(|account| account.held.set(account.held.get().min(before.saturating_add(most))));
    result
}
