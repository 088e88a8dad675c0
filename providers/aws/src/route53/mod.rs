//! Route53: zones, whole record sets, and single values of a set.

mod foresee;
mod names;
mod record;
mod sets;
mod value;
mod writer;
mod zone;

use std::sync::Arc;

use kprov_kit::dns::pruning::Pruning;

use super::managed::Kind;
pub use foresee::pruned_values;
pub use names::whole_names;
pub use writer::Writers;
pub use zone::ZoneLookup;

pub fn kinds(pruning: Arc<Pruning>) -> Vec<Box<dyn Kind>> {
    vec![Box::new(zone::Zone), Box::new(record::Record), Box::new(value::SetValue::new(pruning))]
}
