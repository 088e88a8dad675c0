//! Typed resources: one struct is the schema, the reference and the decoded value. See [`macro@crate::Schema`].

mod adapter;
mod attribute;
mod collections;
mod draft;
mod field;
mod partial;
mod resource;
mod shape;
#[cfg(test)]
mod tests;
mod wrappers;

pub use adapter::Adapter;
pub use attribute::{Attribute, Text, whole_number};
pub use collections::{Block, Many};
pub use draft::Draft;
pub use field::{Field, Includes};
pub use partial::{PartOf, Partial, Stored};
pub use resource::{DataSource, Resource};
pub use shape::{Shape, Typed};
pub use wrappers::{Computed, Marked, Ref};
