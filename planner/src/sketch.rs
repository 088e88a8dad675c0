//! A value with its unknowns, which state's own form would turn into nulls.

use kprov_lang::Kind;
use kprov_state::TypedValue;
use serde::{Deserialize, Serialize};

use crate::common::*;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Form", from = "Form")]
pub(crate) struct Sketch(pub Value);

/// A type is written as a null of it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    Known(TypedValue),
    Unknown(TypedValue),
    Sensitive(Box<Form>),
    Items(TypedValue, Vec<Sketch>),
    Entries(TypedValue, BTreeMap<Str, Sketch>),
}

impl From<Sketch> for Form {
    fn from(Sketch(value): Sketch) -> Form {
        // The elements of a tuple or an object tell its type.
        let has_own_type = !matches!(value.kind(), Kind::Tuple(_) | Kind::Object(_));
        let ty = || TypedValue(if has_own_type { Value::null_of(value.ty()) } else { Value::null() });
        let form = match &value {
            _ if value.is_wholly_known() => return Form::Known(TypedValue(value)),
            _ if value.is_unknown() => Form::Unknown(ty()),
            _ if value.has_items() => Form::Items(ty(), value.items().iter().cloned().map(Sketch).collect()),
            _ => {
                Form::Entries(ty(), value.entries().iter().map(|(key, it)| (key.clone(), Sketch(it.clone()))).collect())
            }
        };
        if value.marks().sensitive { Form::Sensitive(Box::new(form)) } else { form }
    }
}

impl From<Form> for Sketch {
    fn from(form: Form) -> Sketch {
        Sketch(match form {
            Form::Known(value) => value.0,
            Form::Unknown(null) => Value::unknown(null.0.ty()),
            Form::Sensitive(inner) => Sketch::from(*inner).0.sensitive(),
            Form::Items(null, items) => match (null.0.ty(), items.into_iter().map(|item| item.0)) {
                (Type::List(element), items) => Value::list((*element).clone(), items),
                (Type::Set(element), items) => Value::set((*element).clone(), items),
                (_, items) => Value::tuple(items),
            },
            Form::Entries(null, entries) => match (null.0.ty(), entries.into_iter().map(|(key, it)| (key, it.0))) {
                (Type::Map(element), entries) => Value::map((*element).clone(), entries),
                (_, entries) => Value::object(entries),
            },
        })
    }
}
