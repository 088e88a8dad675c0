//! A module and its blocks.

use kprov_lang::Path;
use std::path::PathBuf;

use crate::common::*;
use crate::selector::{ResourceName, Selector};

/// The kind of block that a nested block makes, whether it is static or dynamic.
pub(crate) fn written_name(block: &Block) -> &str {
    match block.labels.first() {
        Some(label) if &*block.kind == "dynamic" => label,
        _ => &block.kind,
    }
}

#[derive(Default)]
pub(crate) struct Module {
    /// What `path.module` gives.
    pub dir: PathBuf,
    pub built_in: bool,
    /// Its variables refuse attributes that their types don't declare.
    pub strict: bool,
    pub variables: BTreeMap<Str, Variable>,
    pub locals: BTreeMap<Str, Attribute>,
    pub outputs: BTreeMap<Str, Output>,
    pub resources: BTreeMap<ResourceName, Arc<ResourceBlock>>,
    pub calls: BTreeMap<Str, Call>,
    pub providers: BTreeMap<ProviderName, ProviderBlock>,
    /// The entries of `required_providers`.
    pub required: BTreeMap<Str, Attribute>,
    /// The providers whose plugins it asks for in place of the built-in ones.
    pub plugins: BTreeMap<Str, Span>,
    /// The providers whose functions it calls.
    pub functions: BTreeMap<Str, Span>,
    pub backend: Option<Block>,
    pub moved: Vec<Moved>,
    pub removed: Vec<Removed>,
    /// Where in those two the blocks with each `from` are.
    pub(super) moved_from: HashMap<Selector, usize>,
    pub(super) removed_from: HashMap<Selector, Vec<usize>>,
    pub imports: Vec<Import>,
    pub checks: BTreeMap<Str, CheckBlock>,
}

impl Module {
    /// This module and those that `path` calls in turn, as far as they are declared.
    pub fn modules_along<'a>(&'a self, path: &ModulePath) -> impl Iterator<Item = &'a Module> + use<'a> {
        let (calls, mut depth) = (path.0.clone(), 0);
        std::iter::successors(Some(self), move |module| {
            depth += 1;
            Some(&*module.calls.get(&calls.get(depth - 1)?.0)?.module)
        })
    }

    /// The block that declares an address, whether or not it has that instance.
    pub fn block_of(&self, address: &Address) -> Option<&Arc<ResourceBlock>> {
        let module = self.modules_along(&address.module).nth(address.module.0.len())?;
        module.resources.get(&ResourceName::of(address))
    }

    /// The provider configuration of a stored object: its own or, once that has been renamed, its block's.
    pub fn provider_of(&self, address: &Address, stored: &Str) -> Str {
        if !stored.contains('.') {
            return stored.clone();
        }
        let (mut module, mut rest) = (Some(self), &**stored);
        while let Some((call, inner)) = rest.strip_prefix("module.").and_then(|rest| rest.split_once('.')) {
            (module, rest) = (module.and_then(|module| Some(&*module.calls.get(call)?.module)), inner);
        }
        let declared = module.is_some_and(|module| module.providers.contains_key(&ProviderName::parse(rest)));
        let Some(block) = self.block_of(address).filter(|_| !declared) else { return stored.clone() };
        let default = ProviderName::plain(&ProviderName::parse(rest).name);
        self.route(&address.module, block.provider.clone().map_or(default, |(name, _)| name)).key
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProviderName {
    pub name: Str,
    pub alias: Option<Str>,
}

impl ProviderName {
    pub fn plain(name: &Str) -> ProviderName {
        ProviderName { name: name.clone(), alias: None }
    }

    pub fn parse(text: &str) -> ProviderName {
        let (name, alias) = text.split_once('.').map_or((text, None), |(name, alias)| (name, Some(alias)));
        ProviderName { name: name.into(), alias: alias.map(Str::from) }
    }
}

impl std::fmt::Display for ProviderName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.alias.iter().try_for_each(|alias| write!(f, ".{alias}"))
    }
}

pub(crate) struct Variable {
    pub span: Span,
    pub ty: Option<Type>,
    pub default: Option<Value>,
    pub description: Option<Str>,
    pub deprecated: Option<Str>,
    pub sensitive: bool,
    pub ephemeral: bool,
    pub nullable: bool,
    pub validations: Vec<Condition>,
}

pub(crate) struct Condition {
    pub condition: Expr,
    pub message: Expr,
    /// The code of the check that it makes.
    pub code: Option<Str>,
    /// `{ given = NAMES, among = NAMES }`: what was written, and what may be, for a "did you mean".
    pub suggest: Option<Expr>,
}

pub(crate) struct Output {
    pub span: Span,
    pub value: Expr,
    pub deprecated: Option<Str>,
    pub description: Option<Str>,
    pub sensitive: bool,
    pub ephemeral: bool,
    pub depends_on: Vec<Dependence>,
    pub preconditions: Vec<Condition>,
}

pub(crate) enum Repeat {
    Once,
    /// `lifecycle { enabled = … }`: once, or not at all.
    Enabled(Expr),
    Count(Expr),
    ForEach(Expr),
}

/// One entry of `depends_on`.
pub(crate) struct Dependence {
    pub on: Target,
    /// `None` for the whole block.
    pub key: InstanceKey,
    pub span: Span,
}

pub(crate) enum Target {
    Resource(ResourceName),
    Module(Str),
    /// A variable or a local value, which stands for the instances that it was read from.
    Value(Reference),
}

pub(crate) struct ResourceBlock {
    pub name: ResourceName,
    pub span: Span,
    /// The body without its meta-arguments.
    pub body: Body,
    pub repeat: Repeat,
    pub provider: Option<(ProviderName, Span)>,
    pub depends_on: Vec<Dependence>,
    pub rollout: Option<Expr>,
    pub disrupts: Option<kprov_contract::Harm>,
    pub waive: Option<Expr>,
    pub lifecycle: Lifecycle,
    pub provisioners: Vec<ProvisionerBlock>,
    /// It is a data source inside a `check` block, so its failure is only a warning.
    pub advisory: bool,
}

pub(crate) struct ProvisionerBlock {
    pub name: Str,
    pub span: Span,
    pub body: Body,
    /// Its own `connection` block over its resource's.
    pub connection: Option<Block>,
    pub on_destroy: bool,
    pub may_fail: bool,
}

pub(crate) struct CheckBlock {
    pub span: Span,
    pub assertions: Vec<Condition>,
}

impl ResourceBlock {
    pub fn locator(self: &Arc<Self>) -> kprov_contract::Locator {
        let block = self.clone();
        Arc::new(move |name| block.locate(name))
    }

    /// Where an argument or nested block is written, or else the block's header.
    pub fn locate(&self, name: &str) -> Span {
        let argument = self.body.attributes.iter().find(|a| &*a.name == name).map(|a| a.expr.span());
        let block = || self.body.blocks.iter().find(|b| &*b.kind == name).map(|b| &b.span);
        argument.or_else(block).unwrap_or(&self.span).clone()
    }
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    pub create_before_destroy: bool,
    pub prevent_destroy: bool,
    /// The empty path stands for `all`.
    pub ignore_changes: Vec<(Path, Span)>,
    pub replace_triggered_by: Vec<Expr>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
}

pub(crate) struct Call {
    pub span: Span,
    pub source: (Str, Span),
    pub version: Option<Expr>,
    pub module: Arc<Module>,
    pub arguments: BTreeMap<Str, Attribute>,
    pub repeat: Repeat,
    pub depends_on: Vec<Dependence>,
    pub waive: Option<Expr>,
    /// From the name inside the module to the name outside it.
    pub providers: BTreeMap<ProviderName, ProviderName>,
}

pub(crate) struct ProviderBlock {
    pub version: Option<Expr>,
    pub span: Span,
    pub body: Body,
}

pub(crate) struct Moved {
    pub span: Span,
    pub from: Selector,
    pub to: Selector,
}

pub(crate) struct Removed {
    pub span: Span,
    pub from: Selector,
    pub destroy: bool,
    pub provisioners: Vec<ProvisionerBlock>,
}

pub(crate) struct Import {
    pub span: Span,
    pub repeat: Repeat,
    /// The address, split into its fixed text and the expressions between its brackets.
    pub to: Vec<(String, Option<Expr>)>,
    /// The address that the fixed text alone spells, which is enough to find the resource block.
    pub aim: Option<Address>,
    pub id: Expr,
}
