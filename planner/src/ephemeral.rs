//! Values that no plan or state may hold: those of ephemeral resources and variables, and write-only arguments.

use std::convert::Infallible;

use crate::catalog::{Handler, Kind};
use crate::common::*;
use crate::config::{Module, ResourceBlock};
use crate::{Input, contract};

/// The error of an ephemeral value in a place that would be stored.
pub fn refusal(place: &str) -> Diagnostic {
    Diagnostic::error(format!("{place} is given an ephemeral value, which would then be stored"))
        .help("such a value may go only to a write-only argument, a provider, a provisioner, or something that is ephemeral itself")
}

/// Refuses arguments that would store an ephemeral value.
pub fn check_arguments(block: &ResourceBlock, schema: &Schema, config: &Value) -> Result<(), Diagnostic> {
    match stray(&schema.attributes, config).filter(|_| !block.name.ephemeral) {
        Some(attr) => Err(refusal(&format!("`{}`", attr.name)).at(&block.locate(&attr.name))),
        None => Ok(()),
    }
}

/// The first argument that holds an ephemeral value outside what is write-only.
fn stray<'a>(attributes: &'a [Attr], config: &Value) -> Option<&'a Attr> {
    attributes.iter().find(|attr| {
        let value = config.attr(&attr.name);
        let is_inside = |nested: &Nested| {
            let holds = |object: &Value| object.marks().ephemeral || stray(&nested.attributes, object).is_some();
            nested.objects(value).iter().any(|(_, object)| holds(object))
        };
        value.deep_marks().ephemeral
            && !attr.write_only
            && (value.marks().ephemeral || attr.nested.as_ref().is_none_or(is_inside))
    })
}

pub fn without_write_only(attributes: &[Attr], object: &Value) -> Value {
    attributes.iter().filter(|_| object.has_entries()).fold(object.clone(), |object, attr| match &attr.nested {
        _ if attr.write_only => object.with(&attr.name, Value::null_of(attr.ty.plain())),
        Some(nested) if nested.has(|attr| attr.write_only) => {
            let inside = |_, inner: &Value| Ok::<_, Infallible>(without_write_only(&nested.attributes, inner));
            let Ok(value) = nested.try_map(object.attr(&attr.name), inside);
            object.with(&attr.name, value)
        }
        _ => object,
    })
}

pub async fn open(kind: &Kind, ctx: &Context, config: &Value) -> Result<Value, Diagnostic> {
    let Handler::Data(source) = &kind.handler else { unreachable!("{} is not ephemeral", kind.schema.name) };
    let opened = async {
        kind.client.connect(ctx.dir()).await?;
        source.read(ctx, config).await
    };
    let value = opened.await.map_err(|error| contract::explain(&error, &[config]))?;
    let value = contract::conform(&kind.schema, &value, config)?;
    contract::check_known(&kind.schema, &value).map(|()| value.marked(&Marks::EPHEMERAL))
}

/// An ephemeral resource that was open while a saved plan was made.
pub struct Reopening {
    pub kind: Arc<Kind>,
    pub ctx: Context,
    pub config: Value,
    pub promise: Promise,
}

/// Each comes after those that it reads.
pub async fn reopen(all: &[Reopening]) -> Result<(), Diagnostic> {
    for Reopening { kind, ctx, config, promise } in all {
        let value = open(kind, ctx, &config.resolve()?.without_sources()).await;
        promise.fulfil(value.map_err(|error| prefixed(&format!("{}: ", ctx.address()), error))?);
    }
    Ok(())
}

/// Takes the values of ephemeral variables out of the inputs that a saved plan keeps. Gives their names.
pub fn withhold(root: &Module, inputs: &mut Vec<Input>) -> BTreeSet<Str> {
    let mut withheld = BTreeSet::new();
    if !root.variables.values().any(|variable| variable.ephemeral) {
        return withheld;
    }
    let mut withholds = |name: &str| {
        let is_one = root.variables.get(name).is_some_and(|variable| variable.ephemeral);
        withheld.extend(is_one.then(|| name.into()));
        is_one
    };
    inputs.retain_mut(|input| match input {
        Input::Environment { name, .. } | Input::Flag { name, .. } => !withholds(name),
        Input::File { name, bytes } => {
            let attributes = kprov_lang::parse_file(name, bytes).map(|body| body.attributes).unwrap_or_default();
            let secret = attributes.iter().filter(|it| withholds(&it.name)).map(|it| it.expr.span()).collect_vec();
            if let Some(first) = secret.first() {
                let mut text = first.file.text.clone();
                for span in secret.iter().sorted_by_key(|span| span.bytes.start).rev() {
                    text.replace_range(span.bytes.clone(), if span.text().ends_with('\n') { "null\n" } else { "null" });
                }
                *bytes = text.into_bytes();
            }
            true
        }
    });
    withheld
}
