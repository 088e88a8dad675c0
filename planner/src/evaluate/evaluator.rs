//! What an evaluation keeps track of.

use kprov_contract::standing::Standing;

use crate::Selector;
use crate::catalog::Catalog;
use crate::common::*;
use crate::config::{Call, Module, Repeat, ResourceBlock, ResourceName};
use crate::instance::{Check, Instance};
use crate::refresh::Priors;
use crate::run::Run;

/// An error that has been recorded already, so that whatever depends on it stays quiet.
#[derive(Clone, Copy)]
pub(crate) struct Failed;

pub(crate) type Outcome<T> = Result<T, Failed>;

/// A block's changes in the order of their keys, and all of them as sources.
pub(super) type Changes = (Arc<[usize]>, Sources);

/// One instance of a module.
pub(super) struct Scope<'a> {
    pub module: &'a Module,
    pub path: ModulePath,
    pub caller: Option<Caller<'a>>,
    /// What the `count` and `for_each` of enclosing calls read.
    pub reads: Sources,
    /// What the `depends_on` of enclosing calls names.
    pub declared: Sources,
    /// Validations of its variables that wait for apply.
    pub checks: Vec<Check>,
    pub standing: Arc<Standing>,
}

impl<'a> Scope<'a> {
    pub fn new(module: &'a Module, path: ModulePath, standing: Arc<Standing>) -> Scope<'a> {
        Scope { module, path, caller: None, reads: Sources::NONE, declared: Sources::NONE, checks: vec![], standing }
    }
}

#[derive(Clone)]
pub(super) struct Caller<'a> {
    pub scope: usize,
    pub call: &'a Call,
    pub each: Each,
}

/// Something that is evaluated once per scope.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Item {
    Variable(Str),
    Local(Str),
    Output(Str),
    Resource(ResourceName),
    /// The instances of a module call.
    Call(Str),
    /// A call's value with one output, or with all of them.
    Outputs(Str, Option<Str>),
    /// Every resource under a call, as the sources of a null.
    Contents(Str),
    /// A `provider` block, as the client with this ID reads it.
    Provider(Str, Str),
}

/// What `each`, `count`, `self` and the iterators of dynamic blocks mean in an expression.
#[derive(Clone, Copy)]
pub(super) struct Place<'p> {
    pub scope: usize,
    pub each: &'p Each,
    /// Names with their values: `self`, an iterator, or a block's own, such as `var.a` in its validation.
    pub bound: &'p [(Str, Value)],
}

impl Place<'_> {
    pub fn module(scope: usize) -> Place<'static> {
        Place { scope, each: &Each::None, bound: &[] }
    }
}

pub(crate) struct Evaluator<'a> {
    pub catalog: Catalog<'a>,
    pub priors: Priors,
    pub changes: Vec<Change>,
    pub instances: Vec<Instance>,
    pub diagnostics: Vec<Diagnostic>,
    /// Conditions of variables, outputs and `check` blocks that wait for apply.
    pub checks: Vec<Check>,
    pub unplanned: Unplanned,
    /// The size of all that will go into the plan.
    pub written: usize,
    /// The arguments of the user's calls of built-in modules.
    pub given: crate::calls::Given,
    /// In a saved plan, the ephemeral resources to open before its first step.
    pub reopenings: Vec<crate::ephemeral::Reopening>,
    pub(super) failures: usize,
    /// A limit has been passed, and whatever came next would likely pass it again.
    pub(super) halted: bool,
    pub(super) run: Run<'a>,
    pub(super) scopes: Vec<Scope<'a>>,
    /// How many instances blocks have asked for.
    pub(super) expanded: usize,
    pub(super) inputs: BTreeMap<Str, Outcome<Given>>,
    pub(super) imports: BTreeMap<Address, Request>,
    /// The `import` blocks that aim at each resource block.
    pub(super) import_aims: HashMap<*const ResourceBlock, Vec<usize>>,
    /// The `import` blocks that have been evaluated.
    pub(super) import_blocks: HashSet<usize>,
    pub(super) memo: HashMap<(usize, Item), Option<Outcome<Value>>>,
    /// The items being evaluated, outermost first.
    pub(super) stack: Vec<(usize, Item)>,
    pub(super) calls: HashMap<(usize, Str), Vec<(InstanceKey, usize)>>,
    pub(super) blocks: HashMap<(usize, ResourceName), Changes>,
    /// The changes whose planned `id` others may refer to.
    pub(super) ids: HashMap<Str, Vec<usize>>,
    /// The provider configurations that have been refreshed, and those that have failed.
    pub(super) refreshed: HashSet<Str>,
    pub(super) unusable: HashSet<Str>,
    /// Whether each shared set of sources holds a change.
    pub(super) changing: Verdicts,
    /// Likewise, whether each holds an unknown that follows a replacement.
    pub(super) replacing: Verdicts,
    /// What each `replace_triggered_by` entry that is the same for all instances has found.
    pub(super) triggers: HashMap<(usize, *const Expr), Triggered>,
    pub(super) units: HashSet<Arc<Unit>>,
}

pub(super) const ROOT: usize = 0;

/// A root variable's value, and its place if it came from a file.
#[derive(Clone)]
pub(crate) struct Given {
    pub value: Value,
    pub span: Option<Span>,
}

#[derive(Clone)]
pub(super) enum Each {
    None,
    Index(Value),
    Entry(Value, Value),
}

impl Each {
    /// What decided that this instance exists, beyond what decided it for the whole block.
    pub fn reads(&self) -> Sources {
        match self {
            Each::Entry(key, value) => key.marks().sources.union(&value.marks().sources),
            _ => Sources::NONE,
        }
    }

    /// Stands for any instance, to check a block that has none.
    pub fn unknown(repeat: &Repeat) -> Each {
        match repeat {
            Repeat::Once | Repeat::Enabled(_) => Each::None,
            Repeat::Count(_) => Each::Index(Value::unknown(Type::Number)),
            Repeat::ForEach(_) => Each::Entry(Value::unknown(Type::String), Value::unknown(Type::Dynamic)),
        }
    }
}

/// An ID to import, and the block that asks for it.
pub(super) type Request = (String, Option<Span>);

/// The first instance that an entry of `replace_triggered_by` names and that changes, and whether it names several.
pub(super) type Triggered = (Option<usize>, bool);

/// What could not be evaluated, because a `count` or `for_each` is unknown. The targets may not need it.
#[derive(Default)]
pub(crate) struct Unplanned {
    pub causes: Vec<Diagnostic>,
    pub blocks: Vec<Selector>,
}

/// The answers to one question about shared sets of sources, by their addresses.
#[derive(Default)]
pub(super) struct Verdicts(HashMap<*const SourceNode, (Arc<SourceNode>, bool)>);

impl Verdicts {
    /// Whether `test` holds for any change among the sources.
    pub fn any(&mut self, sources: Option<&Arc<SourceNode>>, test: &impl Fn(usize) -> bool) -> bool {
        let Some(node) = sources else { return false };
        let parts = match &**node {
            SourceNode::Leaf(at) => return test(*at as usize),
            SourceNode::Union(parts) => parts,
        };
        if let Some((_, known)) = self.0.get(&Arc::as_ptr(node)) {
            return *known;
        }
        let found = parts.iter().any(|part| self.any(Some(part), test));
        self.0.insert(Arc::as_ptr(node), (node.clone(), found));
        found
    }
}
