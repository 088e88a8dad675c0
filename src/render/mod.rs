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

use crate::prelude::*;

/// `1 object`, `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `resource "kind" "name"`.
fn block_header(address: &Address) -> String {
    format!("{} \"{}\" \"{}\"", if address.data { "data" } else { "resource" }, address.kind, address.name)
}

/// What a step is doing, what it has done, and its name in JSON.
pub fn verbs(operation: Operation) -> (&'static str, &'static str, &'static str) {
    match operation {
        Operation::Create => ("Creating", "Creation", "create"),
        Operation::Update => ("Modifying", "Modifications", "update"),
        Operation::Delete => ("Destroying", "Destruction", "delete"),
        Operation::Forget => ("Forgetting", "Removal from the state", "forget"),
        Operation::Read => ("Reading", "Read", "read"),
        Operation::Verify => ("Verifying", "Verification", "verify"),
    }
}

pub fn elapsed(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}
