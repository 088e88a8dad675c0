//! Expressions as the evaluator walks them.

use std::sync::{Arc, OnceLock};

pub(crate) use hcl::edit::expr::{BinaryOperator, UnaryOperator};

use crate::{Diagnostic, Span, Str, Value};

pub(crate) type Tree = Arc<Node>;
pub(crate) type Parsed<T = Tree> = Result<T, Diagnostic>;

#[derive(Debug)]
pub(crate) struct Node {
    pub span: Span,
    pub form: Form,
    /// Worked out once it has proved costly. `None` if it reads a variable of a loop around it.
    pub inputs: OnceLock<Box<Inputs>>,
}

/// All that a part of an expression depends on.
#[derive(Debug, Default)]
pub(crate) struct Inputs {
    pub slots: Vec<usize>,
    /// The variables of the loops around it, by their distance.
    pub locals: Vec<usize>,
    /// It may call a function whose result differs each time.
    pub varies: bool,
}

#[derive(Debug)]
pub(crate) enum Form {
    Literal(Value),
    /// A bare name as an object's key.
    Keyword(Str),
    /// A free name. Equal references in one expression share a slot.
    Reference {
        slot: usize,
        names: Vec<Str>,
    },
    /// A loop variable, by how many were bound after it.
    Local(usize),
    Tuple(Vec<Tree>),
    Object(Vec<(Tree, Tree)>),
    /// Parts to be joined as text.
    Template(Vec<Tree>),
    /// The elements of a tuple, joined as text.
    Join(Tree),
    Traversal(Tree, Arc<[Access]>),
    Unary(UnaryOperator, Tree),
    Binary(BinaryOperator, Tree, Tree),
    Conditional {
        condition: Tree,
        then: Tree,
        otherwise: Tree,
    },
    For(Arc<Loop>),
    Call {
        name: Str,
        name_span: Span,
        arguments: Vec<Tree>,
        expand_last: bool,
    },
    /// `a.b` as a key, which could mean a reference or the text.
    AmbiguousKey(Tree),
}

#[derive(Debug)]
pub(crate) enum Access {
    Attribute(Str, Span),
    Index(Tree),
    /// The accesses to make on each element.
    Splat(Arc<[Access]>, Span),
}

/// It binds two variables, the key and then the value, whether or not the key has a name.
#[derive(Debug)]
pub(crate) struct Loop {
    pub collection: Tree,
    pub key: Option<Tree>,
    pub value: Tree,
    pub condition: Option<Tree>,
    pub grouped: bool,
}

impl Node {
    pub fn tree(span: Span, form: Form) -> Tree {
        Arc::new(Node { span, form, inputs: OnceLock::new() })
    }

    /// The expressions directly inside it. Those of a loop start with its collection.
    pub fn parts(&self) -> Vec<&Tree> {
        let mut parts = Vec::new();
        match &self.form {
            Form::Literal(_) | Form::Keyword(_) | Form::Reference { .. } | Form::Local(_) => {}
            Form::Tuple(items) | Form::Template(items) | Form::Call { arguments: items, .. } => parts.extend(items),
            Form::Object(pairs) => parts.extend(pairs.iter().flat_map(|(key, value)| [key, value])),
            Form::Join(inner) | Form::Unary(_, inner) | Form::AmbiguousKey(inner) => parts.push(inner),
            Form::Traversal(start, accesses) => {
                parts.push(start);
                indexes(accesses, &mut parts);
            }
            Form::Binary(_, left, right) => parts.extend([left, right]),
            Form::Conditional { condition, then, otherwise } => parts.extend([condition, then, otherwise]),
            Form::For(each) => {
                parts.push(&each.collection);
                parts.extend(each.key.iter().chain(&each.condition).chain([&each.value]));
            }
        }
        parts
    }
}

fn indexes<'a>(accesses: &'a [Access], parts: &mut Vec<&'a Tree>) {
    for access in accesses {
        match access {
            Access::Attribute(..) => {}
            Access::Index(key) => parts.push(key),
            Access::Splat(each, _) => indexes(each, parts),
        }
    }
}
