//! The sums of bytes and their limits. It knows nothing of values, which report to it as they are made.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Diagnostic;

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
/// What goes into a plan and into state, by [`super::written_size`].
pub const WRITTEN: Total = Total { what: "the sum of all resources and outputs", mib_per_gib: 64 };
/// The files that a plan reads, and so keeps.
pub const FILES: Total = Total { what: "the sum of all files read", mib_per_gib: 32 };

impl Total {
    pub(super) fn mib(&self) -> usize {
        self.mib_per_gib * MEMORY_GIB.load(Ordering::Relaxed)
    }

    pub fn check(&self, bytes: usize) -> Result<(), Diagnostic> {
        if bytes <= self.mib() << 20 {
            return Ok(());
        }
        let error = Diagnostic::error(format!("this takes {} past the limit of {} MiB", self.what, self.mib()));
        let help = "check for a mistake in a size or a count, or split the configuration; \
                    with more than 4 GiB of memory to spare, set KPROV_MEMORY_GIB to how much";
        Err(error.code("limit").help(help))
    }
}

// Each plan and each apply evaluates on a thread of its own, so the account is the thread's.
thread_local! {
    static EVALUATING: Cell<bool> = const { Cell::new(false) };
    static HOLDING: Cell<usize> = const { Cell::new(0) };
    static WORK: Cell<usize> = const { Cell::new(0) };
}

/// Notes the memory of a new value, if an expression is making it.
pub(crate) fn made(bytes: usize) {
    if EVALUATING.get() {
        HOLDING.set(held() + bytes);
        visited(bytes);
    }
}

/// Notes that an operation goes through so many bytes.
pub(crate) fn visited(bytes: usize) {
    WORK.set(work().wrapping_add(bytes));
}

pub(crate) fn held() -> usize {
    HOLDING.get()
}

/// All the bytes that this thread has made or visited.
pub(crate) fn work() -> usize {
    WORK.get()
}

/// Fails unless so many more bytes fit.
pub(crate) fn room_for(bytes: usize) -> Result<(), Diagnostic> {
    HELD.check(held().saturating_add(bytes))
}

/// Counts memory that the caller keeps for the rest of the plan.
pub fn hold(bytes: usize) -> Result<(), Diagnostic> {
    HOLDING.set(held() + bytes);
    room_for(0)
}

/// Runs a computation all of whose values stay in memory.
pub fn keeping<T, E: From<Diagnostic>>(compute: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let outer = EVALUATING.replace(true);
    let result = compute();
    EVALUATING.set(outer);
    // The limit outranks whatever error it has turned into on the way out.
    room_for(0)?;
    result
}

pub(super) fn release_down_to(bytes: usize) {
    HOLDING.set(held().min(bytes));
}
