//! What is sensitive without being marked so.

pub(crate) use kprov_contract::secrecy::{SecretNames, redact, unquotable};

use crate::catalog::Catalog;
use crate::common::*;

/// Marks an object's private keys, what its schema calls secret, and what is computed from any secret. Attributes that
/// are as in `searched` are not searched for keys again.
pub(crate) fn mark(schema: &Schema, mut object: Value, searched: &Value) -> Value {
    for attr in &schema.attributes {
        let value = object.attr(&attr.name);
        if value.is_null() || value.marks().sensitive {
            continue;
        }
        if attr.sensitive_if.is_some_and(|rule| rule(&object)) {
            object = object.with(&attr.name, value.clone().sensitive());
        } else if value.is_wholly_known() && value != searched.attr(&attr.name) {
            let marked = value.clone().with_keys_sensitive();
            if marked.deep_marks().sensitive {
                object = object.with(&attr.name, marked);
            }
        }
    }
    for attr in schema.attributes.iter().filter(|attr| !attr.derived_from.is_empty()) {
        let value = object.attr(&attr.name);
        if !value.is_null() && attr.derived_from.iter().any(|name| object.attr(name).deep_marks().sensitive) {
            object = object.with(&attr.name, value.clone().sensitive());
        }
    }
    object
}

/// Gives a stored state the marks that its next apply would, for commands that show it.
pub fn mark_secrets(state: &mut State, registry: &Registry) {
    let mut catalog = Catalog::new(registry);
    for (key, object) in &mut state.objects {
        let attributes = match catalog.built_in_for(key, object) {
            Some(kind) => mark(&kind.schema, object.attributes.clone(), &Value::null()),
            None => object.attributes.clone().with_keys_sensitive(),
        };
        if attributes.sensitive_paths() != object.attributes.sensitive_paths() {
            Arc::make_mut(object).attributes = attributes;
        }
    }
    state.outputs.values_mut().for_each(|value| *value = value.clone().with_keys_sensitive());
}
