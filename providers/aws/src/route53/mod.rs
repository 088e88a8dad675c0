//! Route53: zones, whole record sets, and single values of a set.

pub mod foresee;
mod listing;
mod name;
pub mod queue;
pub mod record;
mod sets;
pub mod value;
mod writer;
pub mod zone;
