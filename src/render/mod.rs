//! Turns plans, state and values into text. Sensitive values are hidden unless a name says otherwise.

pub mod adoption;
pub mod backups;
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
pub mod review;
pub mod state;
pub mod status;
pub mod stream;
mod summary;
mod table;
pub mod value;

use crate::prelude::*;

/// `1 object`, `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The values that share a key, in the order of their first mention.
fn grouped<K: Ord + Clone, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut places, mut groups) = (BTreeMap::new(), Vec::new());
    for (key, value) in pairs {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        groups.extend((place == groups.len()).then(|| (key, Vec::new())));
        groups[place].1.push(value);
    }
    groups
}

/// `resource "kind" "name"`.
fn block_header(address: &Address) -> String {
    let block = if address.ephemeral {
        "ephemeral"
    } else if address.data {
        "data"
    } else {
        "resource"
    };
    format!("{block} \"{}\" \"{}\"", address.kind, address.name)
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
