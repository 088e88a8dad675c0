//! A parsed file as its readers see it: blocks, attributes and whole expressions.

use std::collections::HashMap;
use std::sync::Arc;

use super::tree::{Access, Form, Tree};
use crate::{Kind, Span, Step, Str};

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Str,
    pub name_span: Span,
    pub expr: Expr,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: Str,
    pub labels: Vec<Str>,
    /// The kind and the labels.
    pub span: Span,
    pub body: Body,
}

/// A whole expression. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Expr(pub(crate) Arc<Whole>);

#[derive(Debug)]
pub(crate) struct Whole {
    pub tree: Tree,
    references: Vec<Reference>,
    /// The slot of each reference, ascending.
    pub slots: Vec<usize>,
    /// Every use of a reference, with its slot, in the order written.
    uses: Vec<(usize, Reference)>,
    /// Where its value starts, if this is a whole argument in a JSON file.
    pub(super) json: Option<usize>,
}

/// A name that an expression uses and doesn't bind itself.
#[derive(Clone, Debug)]
pub struct Reference {
    /// The root and the attributes straight after it: three names under `data`, otherwise two
    /// (`var.x`, `each.key`, `aws_instance.node`), and fewer where fewer were written.
    pub names: Vec<Str>,
    /// Under `module`, the attribute read next, past any one index or splat: `out` in
    /// `module.a.out`, `module.a[k].out` and `module.a[*].out`.
    pub then: Option<Str>,
    pub span: Span,
}

impl Expr {
    pub(super) fn new(tree: Tree, uses: Vec<(usize, Reference)>, json: Option<usize>) -> Expr {
        let mut distinct: Vec<_> = uses.iter().collect();
        distinct.sort_by_key(|(slot, _)| *slot);
        distinct.dedup_by_key(|(slot, _)| *slot);
        let (slots, references) = distinct.into_iter().cloned().unzip();
        Expr(Arc::new(Whole { tree, references, slots, uses, json }))
    }

    /// A part of this expression that is inside no loop, as an expression of its own.
    pub(super) fn part(&self, tree: &Tree) -> Expr {
        let from = |byte: usize| self.0.uses.partition_point(|(_, reference)| reference.span.bytes.start < byte);
        Expr::new(tree.clone(), self.0.uses[from(tree.span.bytes.start)..from(tree.span.bytes.end)].to_vec(), None)
    }

    pub fn span(&self) -> &Span {
        &self.0.tree.span
    }

    /// The distinct references in every branch, in the order that `evaluate` takes their values.
    pub fn references(&self) -> &[Reference] {
        &self.0.references
    }

    /// Each use of a reference as it is written, with the attributes and constant indexes that follow it.
    pub fn traversals(&self) -> Vec<(&Reference, Vec<(bool, Step)>)> {
        let (mut found, mut open) = (HashMap::new(), vec![&self.0.tree]);
        while let Some(tree) = open.pop() {
            if let Form::Traversal(start, accesses) = &tree.form
                && matches!(start.form, Form::Reference { .. })
            {
                found.insert(start.span.bytes.clone(), accesses.iter().map_while(constant_step).collect());
            }
            open.extend(tree.parts());
        }
        let steps = |reference: &Reference| found.remove(&reference.span.bytes).unwrap_or_default();
        let references = self.0.uses.iter().map(|(_, reference)| reference);
        references.clone().zip(references.map(steps)).collect()
    }

    /// The names of the functions that it calls.
    pub fn calls(&self) -> Vec<(&Str, &Span)> {
        let (mut calls, mut open) = (Vec::new(), vec![&self.0.tree]);
        while let Some(tree) = open.pop() {
            if let Form::Call { name, name_span, .. } = &tree.form {
                calls.push((name, name_span));
            }
            open.extend(tree.parts());
        }
        calls
    }

    /// The elements, if this is a `[…]` literal.
    pub fn as_list(&self) -> Option<Vec<Expr>> {
        let Form::Tuple(items) = &self.0.tree.form else { return None };
        Some(items.iter().map(|item| self.part(item)).collect())
    }

    /// The keys and values, if this is a `{…}` literal. A bare key evaluates to its own name, and
    /// is also a traversal.
    pub fn as_pairs(&self) -> Option<Vec<(Expr, Expr)>> {
        let Form::Object(pairs) = &self.0.tree.form else { return None };
        Some(pairs.iter().map(|(key, value)| (self.part(key), self.part(value))).collect())
    }

    /// The root and steps, if this is a name followed only by attributes and constant indexes.
    /// A name or attribute is `(false, Key)`; an index is `(true, Key or Index)`.
    pub fn as_traversal(&self) -> Option<Vec<(bool, Step)>> {
        traversal(&self.0.tree)
    }
}

fn constant_step(access: &Access) -> Option<(bool, Step)> {
    match access {
        Access::Attribute(attribute, _) => Some((false, Step::Key(attribute.clone()))),
        Access::Index(key) if let Form::Literal(key) = &key.form => match key.kind() {
            Kind::String(key) => Some((true, Step::Key(key.clone()))),
            _ => Some((true, Step::Index(key.as_i64()?.try_into().ok()?))),
        },
        _ => None,
    }
}

fn traversal(tree: &Tree) -> Option<Vec<(bool, Step)>> {
    let name = |name: &Str| (false, Step::Key(name.clone()));
    match &tree.form {
        Form::Keyword(word) => Some(vec![name(word)]),
        Form::Reference { names, .. } => Some(names.iter().map(name).collect()),
        Form::AmbiguousKey(key) => traversal(key),
        Form::Traversal(start, accesses) => {
            traversal(start)?.into_iter().map(Some).chain(accesses.iter().map(constant_step)).collect()
        }
        _ => None,
    }
}
