//! Limits far above real use, so that a mistake is refused at once instead of exhausting memory.

pub(crate) const MAX_MODULE_DEPTH: usize = 32;
/// Resource and module instances in one configuration.
pub(crate) const MAX_INSTANCES: usize = 500_000;
/// Blocks that refer to one another in one chain.
pub(crate) const MAX_REFERENCE_DEPTH: usize = 10_000;
/// How many errors get a "did you mean". Each search goes through every name.
pub(crate) const SUGGESTIONS: usize = 20;
/// The stack of the thread that plans and applies. Only the part in use takes memory.
pub(crate) const STACK_BYTES: usize = 512 << 20;
