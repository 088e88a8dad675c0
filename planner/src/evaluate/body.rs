//! Checks a block's body, and the values of its arguments, against a schema.

use std::borrow::Cow;

use kprov_lang::{Block, Body, Diagnostic, Expr, Marks, Span, Step, Str, Value};

use super::{Evaluator, Outcome, Place};
use crate::config::written_name;
use crate::contract::{self, show_path};
use kprov_contract::Attr;

/// The parts of `dynamic "NAME" { … }`.
pub(super) struct Dynamic<'b> {
    pub for_each: &'b Expr,
    pub iterator: Str,
    pub content: &'b Block,
}

pub(super) fn dynamic(block: &Block) -> Result<Dynamic<'_>, Diagnostic> {
    let invalid = |problem: &str, span: &Span| {
        Diagnostic::error(problem)
            .at(span)
            .help("write `dynamic \"NAME\" {` with `for_each = …` and one `content { … }` block")
    };
    let argument = |name: &str| block.body.attributes.iter().find(|a| &*a.name == name).map(|a| &a.expr);
    if let Some(stray) = block.body.attributes.iter().find(|a| !["for_each", "iterator"].contains(&&*a.name)) {
        return Err(invalid(&format!("a `dynamic` block has no argument `{}`", stray.name), &stray.name_span));
    }
    let (Some(for_each), [name], [content]) = (argument("for_each"), &block.labels[..], &block.body.blocks[..]) else {
        return Err(invalid("this `dynamic` block is incomplete", &block.span));
    };
    if &*content.kind != "content" {
        return Err(invalid(&format!("a `dynamic` block has no block `{}`", content.kind), &content.span));
    }
    let iterator = match argument("iterator").map(|expr| (expr.as_traversal(), expr)) {
        None => name.clone(),
        Some((steps, expr)) => match steps.as_deref() {
            Some([(false, Step::Key(name))]) => name.clone(),
            _ => {
                return Err(Diagnostic::error("`iterator` must be a single name")
                    .at(expr.span())
                    .help("remove any quotes"));
            }
        },
    };
    Ok(Dynamic { for_each, iterator, content })
}

/// In JSON, only the schema tells nested blocks from arguments.
pub(super) fn with_blocks<'b>(attributes: &[Attr], body: &'b Body) -> Result<Cow<'b, Body>, Diagnostic> {
    body.with_json_blocks(|name| attributes.iter().any(|attr| attr.name == name && attr.block.is_some()))
}

/// Finds unknown and missing arguments and blocks. `owner` is the type that they belong to.
fn check_shape(owner: &str, attributes: &[Attr], body: &Body, header: &Span, errors: &mut Vec<Diagnostic>) {
    let body = match with_blocks(attributes, body) {
        Ok(body) => body,
        Err(error) => return errors.push(error),
    };
    let before = errors.len();
    let find = |name: &str| attributes.iter().find(|attr| attr.name == name);
    let unsupported = |what: &str, name: &str, span: &Span| {
        let names: Vec<_> = attributes.iter().filter(|attr| attr.configurable).map(|attr| attr.name).collect();
        let help = if names.is_empty() { "it takes none".into() } else { format!("it supports {}", names.join(", ")) };
        Diagnostic::error(format!("kprov's `{owner}` has no {what} `{name}`"))
            .at(span)
            .help(help)
            .suggesting(name, names)
    };
    for argument in &body.attributes {
        let (name, span) = (&argument.name, &argument.name_span);
        match find(name) {
            None => errors.push(unsupported("argument", name, span)),
            Some(attr) if !attr.configurable => {
                errors
                    .push(Diagnostic::error(format!("`{name}` is decided by the provider")).at(span).help("remove it"));
            }
            Some(attr) if attr.block.is_some() => {
                errors.push(
                    Diagnostic::error(format!("`{name}` is a block"))
                        .at(span)
                        .help(format!("write `{name} {{ … }}`, without `=`")),
                );
            }
            Some(_) => {}
        }
    }
    for block in &body.blocks {
        let name = written_name(block);
        match find(name).map(|attr| &attr.block) {
            None => errors.push(unsupported("block", name, &block.span)),
            Some(None) => errors.push(
                Diagnostic::error(format!("`{name}` is an argument"))
                    .at(&block.span)
                    .help(format!("write `{name} = …`")),
            ),
            Some(Some((_, inner))) if &*block.kind == "dynamic" => match dynamic(block) {
                Ok(parts) => check_shape(name, inner, &parts.content.body, &block.span, errors),
                Err(error) => errors.push(error),
            },
            Some(Some(_)) if !block.labels.is_empty() => {
                errors.push(
                    Diagnostic::error(format!("a `{name}` block takes no label")).at(&block.span).help("remove it"),
                );
            }
            Some(Some((_, inner))) => check_shape(name, inner, &block.body, &block.span, errors),
        }
    }
    // A misspelt argument would otherwise be reported twice.
    if errors.len() == before {
        let missing =
            attributes.iter().filter(|attr| attr.required && !body.attributes.iter().any(|a| &*a.name == attr.name));
        errors.extend(missing.map(|attr| needs_argument(owner, attr).at(header)));
    }
}

pub(super) fn needs_argument(owner: &str, attr: &Attr) -> Diagnostic {
    Diagnostic::error(format!("`{owner}` needs the argument `{}`", attr.name))
        .help(format!("add `{} = …`. {}", attr.name, attr.doc))
}

impl Evaluator<'_> {
    pub(super) fn check_shape(
        &mut self,
        scope: usize,
        owner: &str,
        attributes: &[Attr],
        body: &Body,
        header: &Span,
    ) -> Outcome<()> {
        let mut errors = Vec::new();
        check_shape(owner, attributes, body, header, &mut errors);
        let mut outcome = Ok(());
        errors.into_iter().for_each(|error| outcome = Err(self.fail(scope, error)));
        outcome
    }

    /// Reports references to nothing in a body that will not be evaluated.
    pub(super) fn check_references(&mut self, place: Place, body: &Body) -> Outcome<()> {
        body.attributes.iter().try_for_each(|argument| self.bind(place, &argument.expr).map(drop))?;
        let mut plain = body.blocks.iter().filter(|block| &*block.kind != "dynamic");
        plain.try_for_each(|block| self.check_references(place, &block.body))
    }
}

pub(super) fn unset(attr: &Attr) -> Value {
    match (&attr.default, &attr.block) {
        (_, Some((nesting, _))) => contract::blocks(attr, *nesting, Vec::new()),
        (Some(default), _) => default.convert(&attr.ty).unwrap_or_else(|_| default.clone()),
        (None, _) => Value::null_of(attr.ty.clone()),
    }
}

pub(super) fn fit(attr: &Attr, value: Value) -> Result<Value, Diagnostic> {
    let name = attr.name;
    if value.is_null() {
        if attr.required {
            return Err(Diagnostic::error(format!("`{name}` must not be null")).help(attr.doc));
        }
        return Ok(unset(attr).marked(&Marks { sensitive: false, sources: value.marks().sources.clone() }));
    }
    let value = if attr.sensitive { value.sensitive() } else { value.with_keys_sensitive() };
    let value = value.convert_strictly(&attr.ty).map_err(|error| {
        let at = if error.path.is_empty() { String::new() } else { format!(" at `{}`", show_path(&error.path)) };
        Diagnostic::error(format!("invalid `{name}`{at}: {}", error.message)).help(format!("its type is {}", attr.ty))
    })?;
    check_choices(attr, &value).map(|()| value)
}

fn check_choices(attr: &Attr, value: &Value) -> Result<(), Diagnostic> {
    if attr.choices.is_empty() {
        return Ok(());
    }
    match value.as_str() {
        Some(text) if !attr.choices.contains(&text) => {
            Err(Diagnostic::error(format!("`{}` cannot be {value}", attr.name))
                .help(format!("use one of {}", attr.choices.join(", "))))
        }
        _ => value.items().iter().try_for_each(|item| check_choices(attr, &item.clone().marked(value.marks()))),
    }
}

/// Checks arguments that were unknown when they were decoded.
pub(crate) fn recheck(attributes: &[Attr], config: &Value) -> Result<Value, Diagnostic> {
    let mut pairs = Vec::with_capacity(attributes.len());
    for attr in attributes {
        let value = config.attr(attr.name);
        pairs.push((
            attr.key.clone(),
            match &attr.block {
                Some((nesting, inner)) => {
                    let items: Result<Vec<_>, _> = value.items().iter().map(|item| recheck(inner, item)).collect();
                    contract::blocks(attr, *nesting, items?).marked(value.marks())
                }
                None => fit(attr, value.clone())?,
            },
        ));
    }
    Ok(Value::object(pairs))
}
