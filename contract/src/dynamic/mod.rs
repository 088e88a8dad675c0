//! The contract over plain values, which the engine calls. Plugins implement it directly, and built-in types through
//! one adapter.

mod draft;
mod provisioner;
mod resource;

pub use draft::Draft;
pub use provisioner::Provisioner;
pub use resource::{DataSource, Former, Incomplete, Inquiry, Observed, Reply, Resource};
