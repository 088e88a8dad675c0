//! Terraform's JSON syntax.
//!
//! JSON doesn't show which properties are blocks. The language's own are listed here. Those of a
//! provider's schema stay arguments until [`Body::with_json_blocks`] is told their names.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::lexer::Tokens;
use super::lower::{Lowering, Names};
use super::tree::{Form, Node, Parsed};
use crate::limits::{self, NESTING, deeper};
use crate::serial::json::{Json, JsonKind, Member};
use crate::{Attribute, Block, Body, Diagnostic, Expr, SourceFile, Span, Str, Value};

/// The kinds of body that aren't named after their block.
const CONFIGURATION: &str = "";
const VARIABLES: &str = "tfvars";
const SCHEMA: &str = "content";

/// How many labels `name` takes, if it is a block inside `parent`.
fn labels(parent: &str, name: &str) -> Option<usize> {
    match (parent, name) {
        (CONFIGURATION, "resource" | "data" | "ephemeral") | ("check", "data") => Some(2),
        (CONFIGURATION, "module" | "variable" | "output" | "provider" | "check")
        | ("terraform", "backend" | "provider_meta")
        | ("resource" | "removed", "provisioner")
        | ("resource" | "data" | "ephemeral" | "provider" | "provisioner" | SCHEMA, "dynamic") => Some(1),
        (CONFIGURATION, _)
        | ("resource" | "data" | "ephemeral" | "module" | "removed", "lifecycle")
        | ("resource" | "provisioner" | "removed", "connection")
        | ("lifecycle" | "output", "precondition" | "postcondition")
        | ("variable", "validation")
        | ("check", "assert")
        | ("terraform", "required_providers" | "cloud" | "encryption")
        | ("dynamic", "content") => Some(0),
        _ => None,
    }
}

/// What the strings in an argument are.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Templates,
    /// Bare expressions: `"depends_on": ["null_resource.a"]`.
    Code,
    Literal,
}

fn strings(block: &str, argument: &str) -> Strings {
    match (block, argument) {
        ("resource" | "data" | "ephemeral" | "module" | "output", "depends_on")
        | ("resource" | "data" | "ephemeral" | "import", "provider")
        | ("module", "providers")
        | ("lifecycle", "ignore_changes" | "replace_triggered_by")
        | ("variable", "type")
        | ("moved" | "removed" | "import", "from" | "to")
        | ("dynamic", "iterator") => Strings::Code,
        (VARIABLES | "variable" | "terraform" | "required_providers", _) => Strings::Literal,
        ("output", "description") => Strings::Literal,
        _ => Strings::Templates,
    }
}

pub(super) fn parse(file: &Arc<SourceFile>) -> Parsed<Body> {
    let reader = Reader { file };
    let json = Json::parse(&file.text)
        .map_err(|error| reader.error(error.offset..error.offset, format!("invalid JSON: {}", error.problem)))?;
    let name = file.name.to_lowercase();
    let kind = if name.ends_with(".tf.json") || name.ends_with(".tofu.json") { CONFIGURATION } else { VARIABLES };
    reader.body(kind, &json, 0)
}

impl Body {
    /// This body with each JSON argument for which `labels` gives a number read as blocks with that many labels.
    /// A body in the native syntax is returned as it is.
    pub fn with_json_blocks(&self, labels: impl Fn(&str) -> Option<usize>) -> Parsed<Cow<'_, Body>> {
        let converts = |attribute: &Attribute| attribute.expr.0.json.is_some() && labels(&attribute.name).is_some();
        if !self.attributes.iter().any(converts) {
            return Ok(Cow::Borrowed(self));
        }
        let mut body = self.clone();
        for attribute in body.attributes.extract_if(.., |attribute| converts(attribute)) {
            body.blocks.extend(attribute.json_blocks(labels(&attribute.name).unwrap_or_default())?);
        }
        body.blocks.sort_by_key(|block| block.span.bytes.start);
        Ok(Cow::Owned(body))
    }
}

impl Attribute {
    fn json_blocks(&self, labels: usize) -> Parsed<Vec<Block>> {
        let file = &self.name_span.file;
        let value = Json::parse_at(&file.text, self.expr.0.json.unwrap_or_default());
        let value = value.map_err(|error| Diagnostic::error(error.problem).at(&self.name_span))?;
        Reader { file }.blocks(&header(&self.name, self.name_span.clone()), SCHEMA, labels, &value, 0)
    }
}

fn header(kind: &Str, span: Span) -> Block {
    Block { kind: kind.clone(), labels: Vec::new(), span, body: Body::default() }
}

struct Reader<'a> {
    file: &'a Arc<SourceFile>,
}

impl Reader<'_> {
    fn span(&self, bytes: &Range<usize>) -> Span {
        Span::new(self.file, bytes.clone())
    }

    fn error(&self, bytes: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(&self.span(&bytes))
    }

    /// The members of an object, or of an array of objects.
    fn members<'j>(&self, json: &'j Json) -> Parsed<Vec<&'j Member>> {
        let objects = match &json.kind {
            JsonKind::Array(items) => &items[..],
            _ => std::slice::from_ref(json),
        };
        let mut all = Vec::new();
        for object in objects {
            match &object.kind {
                JsonKind::Object(members) => all.extend(members),
                _ => return Err(self.error(object.bytes.clone(), "expected a JSON object")),
            }
        }
        Ok(all)
    }

    fn check_depth(&self, json: &Json, depth: usize) -> Parsed<()> {
        if depth > NESTING { Err(limits::too_deep(&self.span(&json.bytes))) } else { Ok(()) }
    }

    fn body(&self, kind: &str, json: &Json, depth: usize) -> Parsed<Body> {
        self.check_depth(json, depth)?;
        let mut body = Body::default();
        let mut seen = std::collections::HashSet::new();
        for Member { name, name_bytes, value } in self.members(json)?.into_iter().filter(|it| &*it.name != "//") {
            let span = self.span(name_bytes);
            if let Some(count) = labels(kind, name) {
                body.blocks.extend(self.blocks(&header(name, span), name, count, value, depth + 1)?);
            } else if seen.insert(name) {
                let mut names = Names::default();
                let tree = self.expression(value, strings(kind, name), &mut names, depth)?;
                let expr = Expr::new(tree, names.into_uses(), Some(value.bytes.start));
                body.attributes.push(Attribute { name: name.clone(), name_span: span, expr });
            } else {
                return Err(Diagnostic::error(format!("`{name}` is set twice in this block")).at(&span));
            }
        }
        Ok(body)
    }

    /// Each label is one more level of object, and an array at any level repeats the block.
    fn blocks(&self, header: &Block, kind: &str, labels: usize, json: &Json, depth: usize) -> Parsed<Vec<Block>> {
        let block = |json| Ok(Block { body: self.body(kind, json, depth)?, ..header.clone() });
        match &json.kind {
            _ if labels > 0 => {
                let mut blocks = Vec::new();
                for member in self.members(json)? {
                    let labels_so_far = header.labels.iter().chain([&member.name]).cloned().collect();
                    let header = Block { labels: labels_so_far, span: self.span(&member.name_bytes), ..header.clone() };
                    blocks.extend(self.blocks(&header, kind, labels - 1, &member.value, depth)?);
                }
                Ok(blocks)
            }
            JsonKind::Scalar(value) if value.is_null() => Ok(Vec::new()),
            JsonKind::Array(items) => items.iter().map(block).collect(),
            _ => Ok(vec![block(json)?]),
        }
    }

    fn expression(&self, json: &Json, strings: Strings, names: &mut Names, depth: usize) -> Parsed {
        self.check_depth(json, depth)?;
        let form = deeper(|| match &json.kind {
            JsonKind::Scalar(value) => Ok(Form::Literal(value.clone())),
            JsonKind::Array(items) => {
                let items = items.iter().map(|item| self.expression(item, strings, names, depth + 1));
                items.collect::<Parsed<_>>().map(Form::Tuple)
            }
            JsonKind::Object(members) => {
                let pairs = members.iter().map(|member| {
                    let key = self.string(&member.name, &member.name_bytes, strings, names)?;
                    Ok((key, self.expression(&member.value, strings, names, depth + 1)?))
                });
                pairs.collect::<Result<_, Diagnostic>>().map(Form::Object)
            }
        })?;
        match &form {
            Form::Literal(value) if let Some(text) = value.as_str() => self.string(text, &json.bytes, strings, names),
            _ => Ok(Node::tree(self.span(&json.bytes), form)),
        }
    }

    fn string(&self, text: &str, quoted: &Range<usize>, strings: Strings, names: &mut Names) -> Parsed {
        if strings == Strings::Literal {
            return Ok(Node::tree(self.span(quoted), Form::Literal(Value::text(text))));
        }
        let tokens =
            Tokens::read(self.file, text, Some(quoted.start + 1..quoted.end - 1), strings == Strings::Templates)?;
        let mut lowering = Lowering { tokens: &tokens, names, base: 0 };
        if strings == Strings::Code { lowering.expression_in(0..tokens.list.len()) } else { lowering.template_file() }
    }
}
