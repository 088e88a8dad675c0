//! What `-module` selects.

use crate::prelude::*;

pub(super) fn is_within(module: Option<&str>, address: &Address) -> bool {
    module.is_none_or(|module| address.module.to_string().starts_with(&format!("{module}.")))
}

/// The shortest `-module` that selects the object at `address` and none of the others. It is empty in the root module.
pub(super) fn module_of<'a>(address: &Address, all: impl Iterator<Item = &'a Address>) -> String {
    let others: Vec<_> = all.filter(|other| other.module != address.module).collect();
    let mut module = String::new();
    for (name, key) in address.module.0.iter() {
        module += &format!("{}module.{name}{key}", if module.is_empty() { "" } else { "." });
        if !others.iter().any(|other| is_within(Some(&module), other)) {
            break;
        }
    }
    module
}
