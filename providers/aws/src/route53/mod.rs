//! Route53: zones, whole record sets, and single values of a set.

mod foresee;
mod listing;
mod name;
mod names;
mod queue;
mod record;
mod sets;
mod value;
mod writer;
mod zone;

pub(crate) use foresee::pruned_values;
pub use name::Name;
pub(crate) use names::judge_names;
pub(crate) use queue::Queues;
pub use record::Record;
pub use value::SetValue;
pub use zone::{Zone, ZoneLookup};
