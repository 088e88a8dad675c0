//! The built-in functions.
//!
//! A function is *strict* unless it says otherwise: it runs once its arguments are wholly known, and
//! its result carries all their marks. A *structural* one only moves values about, so it asks for no
//! more than it needs, lets unknowns through, and leaves each element its own marks.

mod call;
mod collections;
mod conversions;
mod encodings;
mod files;
mod format;
mod hashes;
mod maps;
mod network;
mod numbers;
mod patterns;
mod prelude;
pub(crate) mod provided;
mod sets;
mod strings;
mod tables;
mod templates;
mod tera;
mod times;
mod yaml_reader;
mod yaml_writer;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use self::tera::TeraTemplate;
use call::Function;

use crate::Diagnostic;

static FUNCTIONS: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let families = [
        collections::FUNCTIONS,
        conversions::FUNCTIONS,
        encodings::FUNCTIONS,
        files::FUNCTIONS,
        format::FUNCTIONS,
        hashes::FUNCTIONS,
        maps::FUNCTIONS,
        network::FUNCTIONS,
        numbers::FUNCTIONS,
        patterns::FUNCTIONS,
        sets::FUNCTIONS,
        strings::FUNCTIONS,
        tables::FUNCTIONS,
        templates::FUNCTIONS,
        times::FUNCTIONS,
        yaml_reader::FUNCTIONS,
        yaml_writer::FUNCTIONS,
    ];
    families.into_iter().flatten().map(|function| (function.name, function)).collect()
});

/// The name of every built-in function.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().copied().chain(["can", "try"])
}

pub(crate) fn find(name: &str) -> Result<&'static Function, Diagnostic> {
    FUNCTIONS.get(name).copied().ok_or_else(|| {
        let error = Diagnostic::error(format!("there is no function `{name}`"));
        match name {
            "try" | "can" => Diagnostic::error(format!("the arguments of `{name}` can't be expanded with `...`")),
            "list" => error.help("write tolist([…])"),
            "map" => error.help("write tomap({…})"),
            _ if name.contains("::") => error.help("a provider's function is called as `provider::NAME::FUNCTION(…)`"),
            _ => error.suggesting(name, function_names()),
        }
    })
}
