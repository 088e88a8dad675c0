//! Functions that change the type or the sensitivity of a value.

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    conversion("tobool", |call| to(call, &Type::Bool)),
    conversion("tolist", |call| to(call, &Type::list(Type::Dynamic))),
    conversion("tomap", |call| to(call, &Type::map(Type::Dynamic))),
    conversion("tonumber", |call| to(call, &Type::Number)),
    conversion("toset", |call| to(call, &Type::set(Type::Dynamic))),
    conversion("tostring", |call| to(call, &Type::String)),
    conversion("sensitive", |call| Ok(call.value(0).clone().sensitive())),
    conversion("nonsensitive", |call| Ok(nonsensitive(call.value(0)))),
    conversion("ephemeralasnull", |call| Ok(ephemeral_as_null(call.value(0)))),
    Function::new("issensitive", &[Nullable], Bool, issensitive).structural(),
];

const fn conversion(name: &'static str, body: Body) -> Function {
    Function::new(name, &[Nullable], Nullable, body).structural()
}

fn to(call: &Call, ty: &Type) -> Outcome {
    call.value(0).convert_at(ty, call.span(0)).map_err(|error| match call.value(0).as_str() {
        Some(_) => call.invalid(0, format_args!("{error}, and this is {}", call.value(0))),
        None => call.invalid(0, error.located()),
    })
}

fn nonsensitive(value: &Value) -> Value {
    let marks = Marks { sensitive: false, ..value.marks().clone() };
    match value.kind() {
        Kind::Unknown(unknown) => unknown.adapted(value.ty(), |known| Ok(nonsensitive(&known)), &marks),
        _ => value.clone().with_marks(marks),
    }
}

fn ephemeral_as_null(value: &Value) -> Value {
    match value.kind() {
        _ if value.marks().ephemeral => Value::null_of(value.ty()).marked(&value.sources()),
        Kind::Unknown(unknown) => unknown.adapted(value.ty(), |known| Ok(ephemeral_as_null(&known)), value.marks()),
        _ if value.deep_marks().ephemeral => value.map_children(|_, child| ephemeral_as_null(child)),
        _ => value.clone(),
    }
}

fn issensitive(call: &Call) -> Outcome {
    let given = call.value(0);
    let value = if given.marks().sensitive { given.clone() } else { call.demand.shallow(given)? };
    Ok(Value::from(value.marks().sensitive).marked(&Marks { sensitive: false, ..value.marks().clone() }))
}
