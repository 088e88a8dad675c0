//! Turns plans, state and values into text. Sensitive values are hidden unless a name says otherwise.

pub mod diff;
pub mod doctor;
mod document;
pub mod drift;
mod edits;
pub mod graph;
pub mod json;
pub mod markdown;
pub mod plan;
pub mod plan_json;
pub mod state;
pub mod status;
pub mod stream;
pub mod value;

use kprov_planner::Address;

/// `1 object`, `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `resource "kind" "name"`.
fn block_header(address: &Address) -> String {
    format!("{} \"{}\" \"{}\"", if address.data { "data" } else { "resource" }, address.kind, address.name)
}
