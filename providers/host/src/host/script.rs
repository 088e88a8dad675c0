//! The scripts that kprov runs on hosts, and what they print.

use std::collections::BTreeSet;

use kprov_ssh::quote;

/// The `sh` function `addresses_of`.
pub const ADDRESSES_OF: &str = include_str!("addresses.sh");

/// A script that stops at the first failure and has the functions of `lib.sh`.
pub fn script(body: &str) -> String {
    format!("set -e\n{}\n{body}", include_str!("lib.sh"))
}

/// Strings as words of `sh`, in an order that doesn't depend on how they were written.
pub fn words(list: &[String]) -> String {
    BTreeSet::from_iter(list).into_iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// An argument as one word of `sh`. The scripts take the empty word for one that is left out.
pub fn word(argument: &Option<String>) -> String {
    quote(argument.as_deref().unwrap_or(""))
}

/// The value of a `key=value` line that a script printed, or nothing.
pub fn field<'a>(text: &'a str, key: &str) -> &'a str {
    fields(text, key).next().unwrap_or_default()
}

/// The values of all the lines with that key.
pub fn fields<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}
