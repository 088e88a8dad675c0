//! From hcl-edit's tree to ours, with names resolved to loop variables and references.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hcl::edit::expr::{Expression, ForExpr, TraversalOperator};
use hcl::edit::structure::{self, Structure};
use hcl::edit::{Decorated, Span as _, parser};
use itertools::Itertools;

use super::lexer::{Tag, Tokens};
use super::prepass::{self, Context};
use super::tree::{Access, Form, Loop, Node, Parsed, Tree, UnaryOperator};
use crate::limits::{NESTING, deeper, exceeded, too_deep};
use crate::{Attribute, Block, Body, Diagnostic, Expr, Number, Reference, Span, Str, Value};

/// The names that one whole expression uses.
#[derive(Default)]
pub(super) struct Names {
    /// In a template file a reference is one name, since every name there is a variable.
    pub roots_only: bool,
    pub locals: Vec<Str>,
    slots: HashMap<(Vec<Str>, Option<Str>), usize>,
    uses: Vec<(usize, Reference)>,
}

impl Names {
    pub fn finish(&mut self, tree: Tree) -> Expr {
        Expr::new(tree, std::mem::take(self).into_uses(), None)
    }

    pub fn into_uses(mut self) -> Vec<(usize, Reference)> {
        self.uses.sort_by_key(|(_, reference)| reference.span.bytes.start);
        self.uses
    }
}

pub(super) struct Lowering<'a> {
    pub tokens: &'a Tokens<'a>,
    pub names: &'a mut Names,
    /// Where the text that hcl-edit last read begins.
    pub base: usize,
}

type Operators<'a> = &'a [Decorated<TraversalOperator>];

impl Lowering<'_> {
    pub fn file(&mut self) -> Parsed<Body> {
        self.base = self.tokens.list.first().map_or(0, |token| token.start);
        let text = prepass::rewrite(self.tokens, 0..self.tokens.list.len(), Context::Body)?;
        deeper_for_parser(|| {
            let body = parser::parse_body(&text).map_err(|error| self.syntax_error(&error))?;
            self.body(&body, &text)
        })
    }

    /// The expression that a run of tokens makes.
    pub fn expression_in(&mut self, range: Range<usize>) -> Parsed {
        let first = self.tokens.skip_trivia(range.start);
        if first >= range.end {
            return Err(self.tokens.error(range.end, "expected an expression"));
        }
        let text = prepass::rewrite(self.tokens, first..range.end, Context::Group)?;
        let outer = std::mem::replace(&mut self.base, self.tokens.list[first].start);
        let tree = deeper_for_parser(|| {
            let parsed = parser::parse_expr(text.trim_end()).map_err(|error| self.syntax_error(&error))?;
            self.expression(&parsed)
        });
        self.base = outer;
        tree
    }

    fn syntax_error(&self, error: &parser::Error) -> Diagnostic {
        let at = self.tokens.index_at(self.base + error.location().offset());
        let (message, spelling) = (error.message(), self.tokens.spelling(at));
        let found = match self.tokens.list.get(at).map(|token| token.tag) {
            None => "the end of the text".into(),
            Some(Tag::Newline | Tag::Comment) => "the end of the line".into(),
            Some(Tag::Quote | Tag::Heredoc) => "a string".into(),
            Some(Tag::Number) => "a number".into(),
            _ => format!("`{spelling}`"),
        };
        let expected = |what: &str| self.tokens.error(at, format!("expected {what}, found {found}"));
        match message.split_once("; ").map_or(message, |(label, _)| label) {
            _ if message.contains("redefined") => self.tokens.error(at, format!("{found} is set twice in this block")),
            "invalid nesting depth" => too_deep(&self.tokens.token_span(at)),
            "invalid binary operation" => exceeded("this chain", 128, "operators").at(&self.tokens.token_span(at)),
            _ if self.ends_early(at) => self.tokens.error(at, format!("expected an expression after {found}")),
            _ if at > 0 && self.tokens.spelling(at - 1) == "for" => {
                expected("a loop's variable").help("to use `for` as a key, put it in quotes")
            }
            "invalid expression" => expected("an expression"),
            "invalid structure" => expected("`=` or a block"),
            "invalid block body" => expected("an argument or a block on a line of its own"),
            "invalid traversal operator" => expected("an attribute's name"),
            "expected `]`" => expected("a comma or a closing bracket"),
            "expected newline or eof" => expected("a new line"),
            _ => match message.split_once("expected ").filter(|_| !message.contains("unexpected")) {
                Some((_, what)) => expected(what),
                None => self.tokens.error(at, format!("didn't expect {found} here")),
            },
        }
    }

    fn ends_early(&self, at: usize) -> bool {
        let tag = |at: usize| self.tokens.list.get(at).map(|token| token.tag);
        let last = matches!(tag(self.tokens.skip_trivia(at + 1)), None | Some(Tag::Close));
        last && tag(at) == Some(Tag::Symbol) && !matches!(self.tokens.spelling(at), "," | "..." | ".")
    }

    fn bytes(&self, span: Option<Range<usize>>) -> Range<usize> {
        let span = span.unwrap_or_default();
        self.base + span.start..self.base + span.end
    }

    fn span(&self, span: Option<Range<usize>>) -> Span {
        self.tokens.span(self.bytes(span))
    }

    fn body(&mut self, parsed: &structure::Body, text: &str) -> Parsed<Body> {
        let mut body = Body::default();
        for structure in parsed {
            match structure {
                Structure::Attribute(attribute) => {
                    let value = attribute.value.span().unwrap_or_default();
                    if let Some(end) = text.get(value.clone()).and_then(|value| value.find('\n')) {
                        let at = self.tokens.skip_trivia(self.tokens.index_at(self.base + value.start + end + 1));
                        let error = self.tokens.error(at, "an expression can't go on past the end of its line");
                        return Err(error.help("put the whole expression in parentheses"));
                    }
                    let tree = self.expression(&attribute.value)?;
                    let (name, name_span) = (attribute.key.as_str().into(), self.span(attribute.key.span()));
                    body.attributes.push(Attribute { name, name_span, expr: self.names.finish(tree) });
                }
                Structure::Block(block) => body.blocks.push(self.block(block, text)?),
            }
        }
        Ok(body)
    }

    fn block(&mut self, block: &structure::Block, text: &str) -> Parsed<Block> {
        let mut header = self.bytes(block.ident.span());
        let mut labels = Vec::new();
        let mut at = self.tokens.index_at(header.end);
        while labels.len() < block.labels.len() {
            at = self.tokens.skip_trivia(at);
            let token = self.tokens.list[at];
            labels.push(match token.tag {
                Tag::Name => self.tokens.spelling(at).into(),
                Tag::Quote => match &self.string(at)?.form {
                    Form::Literal(label) if token.partner <= at + 2 => label.as_str().unwrap_or_default().into(),
                    _ => return Err(self.tokens.error(at, "a block's label can't hold a template")),
                },
                _ => return Err(self.tokens.error(at, "a block's label must be a name or a quoted string")),
            });
            header.end = self.tokens.list[token.partner].end;
            at = token.partner + 1;
        }
        let span = self.tokens.span(header);
        Ok(Block { kind: block.ident.as_str().into(), labels, span, body: self.body(&block.body, text)? })
    }

    fn expression(&mut self, parsed: &Expression) -> Parsed {
        deeper(|| self.lower(parsed))
    }

    fn all<'e>(&mut self, parsed: impl Iterator<Item = &'e Expression>) -> Parsed<Vec<Tree>> {
        parsed.map(|one| self.expression(one)).collect()
    }

    fn lower(&mut self, parsed: &Expression) -> Parsed {
        let mut span = self.span(parsed.span());
        let first = self.tokens.index_at(self.bytes(parsed.span()).start);
        let form = match parsed {
            Expression::Null(_) => Form::Literal(Value::null()),
            Expression::Bool(b) => Form::Literal((**b).into()),
            Expression::Number(_) if self.tokens.spelling(first) == "-" => {
                let digit = self.number(self.tokens.skip_trivia(first + 1))?;
                Form::Unary(UnaryOperator::Neg, Node::tree(span.clone(), digit))
            }
            Expression::Number(_) | Expression::String(_) if self.tokens.list[first].tag == Tag::Number => {
                self.number(first)?
            }
            Expression::String(_) => return self.string(first),
            Expression::Array(items) if self.tokens.spelling(first) == "{" => {
                let items: Vec<_> = items.iter().collect();
                let pairs = items.chunks_exact(2).map(|pair| Ok((self.key(pair[0])?, self.expression(pair[1])?)));
                Form::Object(pairs.collect::<Result<_, Diagnostic>>()?)
            }
            Expression::Array(items) => Form::Tuple(self.all(items.iter())?),
            Expression::Parenthesis(inner) => return self.expression(inner.inner()),
            Expression::Variable(_) => return self.traversal(parsed, &[], span),
            Expression::Traversal(traversal) => return self.traversal(&traversal.expr, &traversal.operators, span),
            Expression::Conditional(parts) => Form::Conditional {
                condition: self.expression(&parts.cond_expr)?,
                then: self.expression(&parts.true_expr)?,
                otherwise: self.expression(&parts.false_expr)?,
            },
            Expression::FuncCall(call) => {
                let mut parts = call.name.namespace.iter().chain([&call.name.name]).map(|part| part.as_str());
                Form::Call {
                    name: parts.join("::").into(),
                    name_span: self.tokens.token_span(first),
                    arguments: self.all(call.args.iter())?,
                    expand_last: call.args.expand_final(),
                }
            }
            Expression::UnaryOp(unary) => Form::Unary(*unary.operator, self.expression(&unary.expr)?),
            Expression::BinaryOp(binary) => {
                span = self.tokens.span(self.extent(parsed));
                Form::Binary(*binary.operator, self.expression(&binary.lhs_expr)?, self.expression(&binary.rhs_expr)?)
            }
            Expression::ForExpr(parts) => Form::For(self.for_loop(parts)?),
            _ => {
                let error = self.tokens.error(first, "expected a loop such as `for name in collection : …`");
                return Err(error.help("to use `for` as a key, put it in quotes"));
            }
        };
        Ok(Node::tree(span, form))
    }

    /// hcl-edit gives a span only to the outermost of a chain of operators.
    fn extent(&self, parsed: &Expression) -> Range<usize> {
        let (mut first, mut last) = (parsed, parsed);
        while let Expression::BinaryOp(binary) = first {
            first = &binary.lhs_expr;
        }
        while let Expression::BinaryOp(binary) = last {
            last = &binary.rhs_expr;
        }
        self.bytes(first.span()).start..self.bytes(last.span()).end
    }

    fn number(&self, at: usize) -> Parsed<Form> {
        let number = Number::read(self.tokens.spelling(at));
        Ok(Form::Literal(number.map_err(|error| self.tokens.error(at, error.to_string()))?.into()))
    }

    fn key(&mut self, parsed: &Expression) -> Parsed {
        let span = self.span(parsed.span());
        let form = match parsed {
            Expression::Variable(name) => Form::Keyword(name.as_str().into()),
            Expression::Null(_) => Form::Keyword("null".into()),
            Expression::Traversal(path) if path.expr.is_variable() && path.operators.iter().all(is_fixed) => {
                Form::AmbiguousKey(self.expression(parsed)?)
            }
            _ => return self.expression(parsed),
        };
        Ok(Node::tree(span, form))
    }

    fn for_loop(&mut self, parts: &ForExpr) -> Parsed<Arc<Loop>> {
        let collection = self.expression(&parts.intro.collection_expr)?;
        let key_name = parts.intro.key_var.as_ref().map_or("", |name| name.as_str());
        self.names.locals.extend([key_name.into(), parts.intro.value_var.as_str().into()]);
        let key = parts.key_expr.as_ref().map(|key| self.expression(key)).transpose()?;
        let value = self.expression(&parts.value_expr)?;
        let condition = parts.cond.as_ref().map(|condition| self.expression(&condition.expr)).transpose()?;
        self.names.locals.truncate(self.names.locals.len() - 2);
        Ok(Arc::new(Loop { collection, key, value, condition, grouped: parts.grouping }))
    }

    fn traversal(&mut self, start: &Expression, mut rest: Operators, span: Span) -> Parsed {
        let start = match start {
            Expression::Variable(root) => self.name(root.as_str(), self.bytes(start.span()), &mut rest),
            _ => self.expression(start)?,
        };
        if rest.is_empty() {
            return Ok(start);
        }
        Ok(Node::tree(span, Form::Traversal(start, self.accesses(rest, 0)?)))
    }

    /// A loop variable, or a reference with the attributes that it takes from `rest`.
    fn name(&mut self, root: &str, mut bytes: Range<usize>, rest: &mut Operators) -> Tree {
        if let Some(distance) = self.names.locals.iter().rev().position(|local| &**local == root) {
            return Node::tree(self.tokens.span(bytes), Form::Local(distance));
        }
        let attribute = |operator: Option<&Decorated<TraversalOperator>>| match operator.map(|operator| &**operator) {
            Some(TraversalOperator::GetAttr(name)) => Some(Str::from(name.as_str())),
            _ => None,
        };
        let wanted =
            if self.names.roots_only { 1 } else { 2 + usize::from(matches!(root, "data" | "resource" | "ephemeral")) };
        let mut names = vec![Str::from(root)];
        while let Some(name) = attribute(rest.first()).filter(|_| names.len() < wanted) {
            names.push(name);
            bytes.end = self.bytes(rest[0].span()).end;
            *rest = &rest[1..];
        }
        let under_module = root == "module" && names.len() == 2;
        let then = attribute(rest.first()).or_else(|| attribute(rest.get(1))).filter(|_| under_module);
        let next = self.names.slots.len();
        let slot = *self.names.slots.entry((names.clone(), then.clone())).or_insert(next);
        let span = self.tokens.span(bytes);
        self.names.uses.push((slot, Reference { names: names.clone(), then, span: span.clone() }));
        Node::tree(span, Form::Reference { slot, names })
    }

    fn accesses(&mut self, mut rest: Operators, depth: usize) -> Parsed<Arc<[Access]>> {
        let mut accesses = Vec::new();
        while let Some(operator) = rest.split_off_first() {
            let span = self.span(operator.span());
            accesses.push(match &**operator {
                TraversalOperator::GetAttr(name) => Access::Attribute(name.as_str().into(), span),
                TraversalOperator::Index(key) => Access::Index(self.expression(key)?),
                TraversalOperator::LegacyIndex(index) => {
                    Access::Index(Node::tree(span, Form::Literal(Number::parse(&index.to_string()).into())))
                }
                _ if depth >= NESTING => return Err(exceeded("this", NESTING, "nested splats").at(&span)),
                TraversalOperator::FullSplat(_) => {
                    Access::Splat(self.accesses(std::mem::take(&mut rest), depth + 1)?, span)
                }
                // The older `.*` reaches only as far as the dots after it.
                TraversalOperator::AttrSplat(_) => {
                    let dotted = |operator: &&Decorated<TraversalOperator>| {
                        matches!(***operator, TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_))
                    };
                    let (each, after) = rest.split_at(rest.iter().take_while(dotted).count());
                    if after.first().is_some_and(|next| matches!(**next, TraversalOperator::AttrSplat(_))) {
                        return Err(Diagnostic::error("one `.*` can't follow another").at(&span).help("write [*]"));
                    }
                    rest = after;
                    Access::Splat(self.accesses(each, depth + 1)?, span)
                }
            });
        }
        Ok(accesses.into())
    }
}

fn is_fixed(operator: &Decorated<TraversalOperator>) -> bool {
    match &**operator {
        TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_) => true,
        TraversalOperator::Index(key) => key.is_number(),
        _ => false,
    }
}

/// hcl-edit recurses to its own limit without asking for more stack, and unoptimised it needs a lot.
fn deeper_for_parser<T>(parse: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(6 << 20, 16 << 20, parse)
}
