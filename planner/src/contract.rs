//! Checks and tidies what providers answer.

use kprov_lang::{Diagnostic, Kind as Shape, Path, Step, Type, Value};

use crate::secrecy::{self, redact};
use kprov_contract::{Attr, Interrupted, Nesting, Schema};

/// A provider's object in the schema's exact shape, with the sensitivity that `like` has and all that follows from that.
pub(crate) fn conform(schema: &Schema, value: &Value, like: &Value) -> Result<Value, Diagnostic> {
    let object = shape(&schema.attributes, value).map_err(|problem| bug(schema, &problem))?;
    let paths = like.sensitive_paths();
    let object = if paths.is_empty() { object } else { object.with_sensitive_paths(&paths) };
    Ok(secrecy::mark(schema, object, like))
}

pub(crate) fn shape(attributes: &[Attr], object: &Value) -> Result<Value, String> {
    if object.is_unknown() {
        return Ok(object.clone());
    }
    let mut pairs = Vec::with_capacity(attributes.len());
    for attr in attributes {
        // An object that was stored before the attribute existed gets its default.
        let given = object.get(attr.name).or(attr.default.as_ref()).cloned().unwrap_or_else(Value::null);
        let value = match &attr.block {
            Some((nesting, inner)) if !given.is_unknown() => {
                let items: Result<Vec<_>, _> = given.items().iter().map(|item| shape(inner, item)).collect();
                blocks(attr, *nesting, items?).marked(given.marks())
            }
            _ => given.convert(&attr.ty).map_err(|error| format!("`{}` has the wrong type: {error}", attr.name))?,
        };
        pairs.push((attr.key.clone(), if attr.sensitive && !value.is_null() { value.sensitive() } else { value }));
    }
    Ok(Value::object(pairs).marked(object.marks()))
}

/// The value of an attribute that is written as nested blocks.
pub(crate) fn blocks(attr: &Attr, nesting: Nesting, items: Vec<Value>) -> Value {
    let element = match &attr.ty {
        Type::List(element) | Type::Set(element) => (**element).clone(),
        _ => Type::Dynamic,
    };
    if nesting == Nesting::Set { Value::set(element, items) } else { Value::list(element, items) }
}

/// A plan may decide computed attributes and keep a prior spelling, and nothing else.
pub(crate) fn check_planned(
    schema: &Schema,
    config: &Value,
    prior: Option<&Value>,
    planned: &Value,
) -> Result<(), Diagnostic> {
    for attr in &schema.attributes {
        let (written, value) = (config.attr(attr.name), planned.attr(attr.name));
        if attr.block.is_some() {
            if written.is_unknown() && !value.is_unknown() {
                return Err(Diagnostic::error(format!(
                    "the number of `{}` blocks must be known at plan time",
                    attr.name
                ))
                .help(
                    "iterate over something whose length is known, and look the unknown values up inside `content`",
                ));
            }
            continue;
        }
        let free = attr.computed && (written.is_null() || written.is_unknown());
        let kept = prior.is_some_and(|prior| prior.attr(attr.name) == value);
        if !free && !kept && broken_promise(written, value).is_some() {
            return Err(bug(schema, &format!("it planned `{}` differently from the configuration", attr.name)));
        }
    }
    Ok(())
}

/// Whatever was known in `promised` must be the same in `actual`.
pub(crate) fn check_holds(schema: &Schema, promised: &Value, actual: &Value) -> Result<(), Diagnostic> {
    match broken_promise(promised, actual) {
        Some(path) => Err(bug(schema, &format!("`{}` is not what was planned", show_path(&path)))),
        None => Ok(()),
    }
}

pub(crate) fn check_known(schema: &Schema, result: &Value) -> Result<(), Diagnostic> {
    match result.entries().iter().find(|(_, value)| !value.is_wholly_known()) {
        Some((name, _)) => Err(bug(schema, &format!("`{name}` is still unknown"))),
        None => Ok(()),
    }
}

fn broken_promise(promised: &Value, actual: &Value) -> Option<Path> {
    if promised.is_unknown()
        || promised == actual
        || (matches!(promised.kind(), Shape::Set(_)) && !promised.is_wholly_known())
    {
        return None;
    }
    let under = |step: Step, promised, actual| broken_promise(promised, actual).map(|path| [vec![step], path].concat());
    let (items, entries) = (promised.items(), promised.entries());
    if !items.is_empty() && items.len() == actual.items().len() {
        items.iter().zip(actual.items()).enumerate().find_map(|(i, (p, a))| under(Step::Index(i), p, a))
    } else if !entries.is_empty() && entries.len() == actual.entries().len() {
        entries.iter().find_map(|(key, value)| under(Step::Key(key.clone()), value, actual.attr(key)))
    } else {
        Some(Path::new())
    }
}

/// `value` with null for each unknown, as state can hold it.
pub(crate) fn without_unknowns(value: &Value) -> Value {
    match value.kind() {
        Shape::Unknown(unknown) => Value::null_of(unknown.ty().clone()).marked(value.marks()),
        _ if value.is_wholly_known() => value.clone(),
        _ => value.map_children(|_, child| without_unknowns(child)),
    }
}

pub(crate) fn show_path(path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step {
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    });
    steps.collect::<String>().trim_start_matches('.').to_owned()
}

fn bug(schema: &Schema, problem: &str) -> Diagnostic {
    Diagnostic::error(format!("the provider of `{}` broke its contract: {problem}", schema.name))
        .help("this is a bug in kprov; please report it")
}

/// A provider's error for users, without any secret from the values that the provider was given.
pub(crate) fn explain(error: &anyhow::Error, given: &[&Value]) -> Diagnostic {
    let mut diagnostic = error.downcast_ref::<Diagnostic>().cloned().unwrap_or_else(|| Diagnostic::error(""));
    let causes = error.chain().map(|cause| match cause.downcast_ref::<Diagnostic>() {
        Some(inner) => inner.message.clone(),
        None => cause.to_string(),
    });
    diagnostic.message = redact(causes.collect::<Vec<_>>().join(": "), given);
    diagnostic.help = diagnostic.help.take().map(|help| redact(help, given));
    diagnostic
}

pub(crate) fn is_interruption(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<Interrupted>())
}
