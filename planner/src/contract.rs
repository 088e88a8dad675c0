//! Checks and tidies what providers answer.

use kprov_contract::nesting::{correspond, counterpart, is_left_to_provider};
use kprov_lang::{Kind as Shape, Path};

use crate::common::*;
use crate::secrecy::{self, redact};

/// A provider's object in the schema's exact shape, with the sensitivity that `like` has and all that follows from that.
pub fn conform(schema: &Schema, value: &Value, like: &Value) -> Result<Value, Diagnostic> {
    let object = shape(&schema.attributes, value).map_err(|problem| bug(schema, &problem))?;
    let paths = like.sensitive_paths();
    let object = if paths.is_empty() { object } else { object.with_sensitive_paths(&paths) };
    Ok(secrecy::mark(schema, object, like))
}

pub fn shape(attributes: &[Attr], object: &Value) -> Result<Value, String> {
    if object.is_unknown() {
        return Ok(object.clone());
    }
    let mut pairs = Vec::with_capacity(attributes.len());
    for attr in attributes {
        // An object that was stored before the attribute existed gets its default.
        let given = object.get(&attr.name).or(attr.default.as_ref()).cloned().unwrap_or_else(Value::null);
        let value = match &attr.nested {
            _ if attr.write_only => Value::null_of(attr.ty.plain()),
            Some(nested) if (given.is_null() && nested.is_block) || nested.fits(&given) => {
                nested.try_map(&given, |_, object| shape(&nested.attributes, object))?
            }
            _ => given.convert(&attr.ty).map_err(|error| format!("`{}` has the wrong type: {error}", attr.name))?,
        };
        pairs.push((attr.name.clone(), if attr.sensitive && !value.is_null() { value.sensitive() } else { value }));
    }
    Ok(Value::object(pairs).marked(object.marks()))
}

/// A plan may decide computed attributes and keep a prior spelling, and nothing else.
pub fn check_planned(schema: &Schema, config: &Value, prior: Option<&Value>, after: &Value) -> Result<(), Diagnostic> {
    let Some(attr) = misplanned(&schema.attributes, config, prior, after) else { return Ok(()) };
    if attr.as_block().is_some() && config.attr(&attr.name).is_unknown() {
        return Err(Diagnostic::error(format!("the number of `{}` blocks must be known at plan time", attr.name))
            .help("iterate over something whose length is known, and look the unknown values up inside `content`"));
    }
    Err(bug(schema, &format!("it planned `{}` differently from the configuration", attr.name)))
}

fn misplanned<'a>(attributes: &'a [Attr], config: &Value, prior: Option<&Value>, planned: &Value) -> Option<&'a Attr> {
    attributes.iter().find(|attr| {
        let (written, value) = (config.attr(&attr.name), planned.attr(&attr.name));
        let before = prior.map(|prior| prior.attr(&attr.name));
        match &attr.nested {
            _ if attr.write_only => false,
            _ if written.is_unknown() => attr.as_block().is_some() && !value.is_unknown(),
            _ if !attr.configurable || is_left_to_provider(attr, written) => false,
            _ if written == value || before == Some(value) => false,
            Some(nested) if nested.fits(written) => !nested.fits(value) || !follows(nested, written, before, value),
            _ => broken_promise(written, value).is_some(),
        }
    })
}

/// Whether the planned objects are the written ones.
fn follows(nested: &Nested, written: &Value, before: Option<&Value>, planned: &Value) -> bool {
    let fit =
        |one: &Value, old, new: &Value| one.is_unknown() || misplanned(&nested.attributes, one, old, new).is_none();
    if nested.nesting == Nesting::Set {
        // An object that stays as it was may keep its spelling.
        let old = |new: &Value| before?.items().iter().find(|old| *old == new);
        return planned.items().len() <= written.items().len()
            && correspond(written.items(), planned.items(), |one, new| fit(one, old(new), new));
    }
    let objects = nested.objects(written);
    objects.len() == nested.objects(planned).len()
        && objects.iter().all(|(step, one)| {
            let old = before.and_then(|before| counterpart(before, step));
            counterpart(planned, step).map_or(one.is_null(), |new| fit(one, old, new))
        })
}

/// Whatever was known in `promised` must be the same in `actual`.
pub fn check_holds(schema: &Schema, promised: &Value, actual: &Value) -> Result<(), Diagnostic> {
    let Some(path) = broken_promise(promised, actual) else { return Ok(()) };
    Err(bug(schema, &format!("`{}` is not what was planned", show_path(&path))))
}

pub fn check_known(schema: &Schema, result: &Value) -> Result<(), Diagnostic> {
    let Some((name, _)) = result.entries().iter().find(|(_, value)| !value.is_wholly_known()) else { return Ok(()) };
    Err(bug(schema, &format!("`{name}` is still unknown")))
}

fn broken_promise(promised: &Value, actual: &Value) -> Option<Path> {
    if promised.is_unknown() || promised == actual {
        return None;
    }
    if matches!(promised.kind(), Shape::Set(_)) && !promised.is_wholly_known() {
        // Unknowns leave the order open, and objects may turn out to be the same.
        let holds = !promised.items().iter().any(Value::has_entries)
            || correspond(promised.items(), actual.items(), |one, other| broken_promise(one, other).is_none());
        return (!holds).then(Path::new);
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
pub fn without_unknowns(value: &Value) -> Value {
    match value.kind() {
        Shape::Unknown(unknown) => Value::null_of(unknown.ty().clone()).marked(value.marks()),
        _ if value.is_wholly_known() => value.clone(),
        _ => value.map_children(|_, child| without_unknowns(child)),
    }
}

pub fn show_path(path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step {
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    });
    steps.collect::<String>().trim_start_matches('.').to_owned()
}

fn bug(schema: &Schema, problem: &str) -> Diagnostic {
    Diagnostic::error(format!("the provider of `{}` broke its contract: {problem}", schema.name))
        .help("this is a bug in the provider: report it to kprov if the type is built in, and otherwise to its plugin's makers")
}

/// A provider's error for users, without any secret from the values that the provider was given.
pub fn explain(error: &anyhow::Error, given: &[&Value]) -> Diagnostic {
    let mut diagnostic = error.downcast_ref::<Diagnostic>().cloned().unwrap_or_else(|| Diagnostic::error(""));
    let causes = error.chain().map(|cause| match cause.downcast_ref::<Diagnostic>() {
        Some(inner) => inner.message.clone(),
        None => cause.to_string(),
    });
    diagnostic.message = redact(causes.collect::<Vec<_>>().join(": "), given);
    diagnostic.help = diagnostic.help.take().map(|help| redact(help, given));
    diagnostic
}

pub fn is_interruption(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<Interrupted>())
}
