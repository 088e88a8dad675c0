//! Checks a block's body, and the values of its arguments, against a schema.

use std::borrow::Cow;

use super::evaluator::{Evaluator, Outcome, Place};
use crate::common::*;
use crate::config::written_name;
use crate::contract::show_path;

/// The parts of `dynamic "NAME" { … }`.
pub(super) struct Dynamic<'b> {
    pub for_each: &'b Expr,
    pub iterator: Str,
    /// For the blocks of a map, a list of the one key.
    pub labels: Option<&'b Expr>,
    pub content: &'b Block,
}

pub(super) fn dynamic<'b>(block: &'b Block, nested: &Nested) -> Result<Dynamic<'b>, Diagnostic> {
    let invalid = |problem: &str, span: &Span| {
        let error = Diagnostic::error(problem).at(span);
        error.help("write `dynamic \"NAME\" {` with `for_each = …` and one `content { … }` block")
    };
    let argument = |name: &str| block.body.attributes.iter().find(|a| &*a.name == name).map(|a| &a.expr);
    let (is_map, labels) = (nested.nesting == Nesting::Map, argument("labels"));
    let takes = |name: &str| ["for_each", "iterator"].contains(&name) || (is_map && name == "labels");
    if let Some(stray) = block.body.attributes.iter().find(|a| !takes(&a.name)) {
        return Err(invalid(&format!("a `dynamic` block has no argument `{}`", stray.name), &stray.name_span));
    }
    let (Some(for_each), [name], [content]) = (argument("for_each"), &block.labels[..], &block.body.blocks[..]) else {
        return Err(invalid("this `dynamic` block is incomplete", &block.span));
    };
    if &*content.kind != "content" {
        return Err(invalid(&format!("a `dynamic` block has no block `{}`", content.kind), &content.span));
    }
    if is_map && labels.is_none() {
        let error = Diagnostic::error(format!("a `{name}` block takes one label")).at(&block.span);
        return Err(error.help(format!("add `labels = [{name}.key]`")));
    }
    let iterator = match argument("iterator") {
        None => name.clone(),
        Some(expr) if let Some([(false, Step::Key(name))]) = expr.as_traversal().as_deref() => name.clone(),
        Some(expr) => {
            return Err(Diagnostic::error("`iterator` must be a single name")
                .at(expr.span())
                .help("remove any quotes"));
        }
    };
    Ok(Dynamic { for_each, iterator, labels, content })
}

/// The attribute as this body writes it.
pub(super) fn as_written<'a>(attr: &'a Attr, body: &Body) -> &'a Attr {
    let has_blocks = |_: &&Attr| body.blocks.iter().any(|block| *written_name(block) == *attr.name);
    attr.block_form.as_deref().filter(has_blocks).unwrap_or(attr)
}

/// Whose body is checked.
#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub name: &'a str,
    pub is_built_in: bool,
    /// What else can be done about an argument that it lacks.
    pub advice: Option<&'a str>,
}

impl<'a> Owner<'a> {
    pub fn built_in(name: &'a str) -> Owner<'a> {
        Owner { name, is_built_in: true, advice: None }
    }
}

/// In JSON, only the schema tells nested blocks from arguments.
pub(crate) fn with_blocks<'b>(attributes: &[Attr], body: &'b Body) -> Result<Cow<'b, Body>, Diagnostic> {
    let block = |name: &str| attributes.iter().find(|attr| *attr.name == *name)?.as_block();
    body.with_json_blocks(|name| block(name).map(|nested| usize::from(nested.nesting == Nesting::Map)))
}

/// Finds unknown and missing arguments and blocks.
fn check_shape(owner: Owner, attributes: &[Attr], body: &Body, header: &Span, errors: &mut Vec<Diagnostic>) {
    let body = match with_blocks(attributes, body) {
        Ok(body) => body,
        Err(error) => return errors.push(error),
    };
    let before = errors.len();
    let find = |name: &str| attributes.iter().find(|attr| *attr.name == *name).map(|attr| as_written(attr, &body));
    let unsupported = |what: &str, name: &str, span: &Span| {
        let names: Vec<_> = attributes.iter().filter(|attr| attr.configurable).map(|attr| &*attr.name).collect();
        let help = if names.is_empty() { "it takes none".into() } else { format!("it supports {}", names.join(", ")) };
        let whose = if owner.is_built_in { "kprov's " } else { "" };
        let error = Diagnostic::error(format!("{whose}`{}` has no {what} `{name}`", owner.name));
        let mut error = error.at(span).help(help).suggesting(name, names);
        error.help = Some(error.help.iter().map(String::as_str).chain(owner.advice).join("\n"));
        error
    };
    for argument in &body.attributes {
        let (name, span) = (&argument.name, &argument.name_span);
        match find(name) {
            None => errors.push(unsupported("argument", name, span)),
            Some(attr) if !attr.configurable => errors.push(read_only(name).at(span)),
            Some(attr) if attr.as_block().is_some() => {
                let error = Diagnostic::error(format!("`{name}` is a block")).at(span);
                errors.push(error.help(format!("write `{name} {{ … }}`, without `=`")));
            }
            Some(_) => {}
        }
    }
    for block in &body.blocks {
        let name = written_name(block);
        let refusal = |problem: String, help: &str| Diagnostic::error(problem).at(&block.span).help(help);
        match find(name).map(Attr::as_block) {
            None => errors.push(unsupported("block", name, &block.span)),
            Some(None) => errors.push(refusal(format!("`{name}` is an argument"), &format!("write `{name} = …`"))),
            Some(Some(nested)) if &*block.kind == "dynamic" => match dynamic(block, nested) {
                Ok(parts) => {
                    check_shape(Owner { name, ..owner }, &nested.attributes, &parts.content.body, &block.span, errors)
                }
                Err(error) => errors.push(error),
            },
            Some(Some(nested)) => match (nested.nesting == Nesting::Map, block.labels.len()) {
                (true, 1) | (false, 0) => {
                    check_shape(Owner { name, ..owner }, &nested.attributes, &block.body, &block.span, errors)
                }
                (false, _) => errors.push(refusal(format!("a `{name}` block takes no label"), "remove it")),
                (true, _) => {
                    let help = format!("write `{name} \"KEY\" {{ … }}`");
                    errors.push(refusal(format!("a `{name}` block takes one label"), &help));
                }
            },
        }
    }
    // A misspelt argument would otherwise be reported twice.
    if errors.len() == before {
        let missing = attributes
            .iter()
            .filter(|attr| as_written(attr, &body).required && !body.attributes.iter().any(|a| a.name == attr.name));
        errors.extend(missing.map(|attr| needs_argument(owner.name, attr).at(header)));
    }
}

fn read_only(name: &str) -> Diagnostic {
    Diagnostic::error(format!("`{name}` is decided by the provider")).help("remove it")
}

pub(super) fn needs_argument(owner: &str, attr: &Attr) -> Diagnostic {
    Diagnostic::error(format!("`{owner}` needs the argument `{}`", attr.name))
        .help(format!("add `{} = …`. {}", attr.name, attr.doc))
}

impl Evaluator<'_> {
    pub(super) fn check_shape(
        &mut self,
        scope: usize,
        owner: Owner,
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
    match (&attr.default, attr.as_block()) {
        (Some(default), _) => default.convert(&attr.ty).unwrap_or_else(|_| default.clone()),
        (_, Some(group)) if group.nesting == Nesting::Group => {
            Value::object(group.attributes.iter().map(|attr| (attr.name.clone(), unset(attr))))
        }
        (_, Some(nested)) => nested.gather(Vec::new()),
        (None, None) => Value::null_of(attr.ty.clone()),
    }
}

pub(super) fn fit(attr: &Attr, value: Value) -> Result<Value, Diagnostic> {
    let name = &attr.name;
    if value.is_null() {
        if attr.required {
            return Err(Diagnostic::error(format!("`{name}` must not be null")).help(&*attr.doc));
        }
        return Ok(unset(attr).marked(&Marks::from_sources(value.marks().sources.clone())));
    }
    if !attr.configurable {
        return Err(read_only(name));
    }
    let value = if attr.sensitive || attr.write_only { value.sensitive() } else { value.with_keys_sensitive() };
    let value = value.convert_strictly(&attr.ty).map_err(|error| {
        let at = if error.path.is_empty() { String::new() } else { format!(" at `{}`", show_path(&error.path)) };
        Diagnostic::error(format!("invalid `{name}`{at}: {}", error.message)).help(format!("its type is {}", attr.ty))
    })?;
    let Some(nested) = &attr.nested else { return check_choices(attr, &value).map(|()| value) };
    nested.try_map(&value, |_, object| recheck(&nested.attributes, &object.clone().marked(value.marks())))
}

fn check_choices(attr: &Attr, value: &Value) -> Result<(), Diagnostic> {
    if attr.choices.is_empty() {
        return Ok(());
    }
    match value.as_str() {
        Some(text) if !attr.choices.iter().any(|choice| **choice == *text) => {
            let choices: Vec<_> = attr.choices.iter().map(|choice| &**choice).collect();
            let near = crate::near::meant(text, &choices).filter(|_| !value.marks().sensitive);
            let near = near.map(|near| format!("did you mean `{near}`?\n")).unwrap_or_default();
            Err(Diagnostic::error(format!("`{}` cannot be {value}", attr.name))
                .help(format!("{near}use one of {}", choices.join(", "))))
        }
        _ => value.items().iter().try_for_each(|item| check_choices(attr, &item.clone().marked(value.marks()))),
    }
}

/// Checks each attribute of an object: one that is nested, or one whose arguments were unknown when they were decoded.
pub(crate) fn recheck(attributes: &[Attr], config: &Value) -> Result<Value, Diagnostic> {
    let pairs = attributes.iter().map(|attr| {
        let value = config.attr(&attr.name);
        let value = match attr.as_block() {
            Some(group) if group.nesting == Nesting::Group && *value == unset(attr) => value.clone(),
            Some(nested) => nested.try_map(value, |_, object| recheck(&nested.attributes, object))?,
            // Within a sensitive object, no error may quote it.
            None => fit(attr, if config.marks().sensitive { value.clone().sensitive() } else { value.clone() })?,
        };
        Ok((attr.name.clone(), value))
    });
    pairs.collect::<Result<Vec<_>, _>>().map(Value::object)
}
