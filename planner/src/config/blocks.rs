//! Reads each kind of top-level block into a module.

use super::provisioners::provisioners;
use super::reader::{self, Reader, expect_labels};
use super::{
    Call, CheckBlock, Condition, Dependence, Lifecycle, Module, Output, ProviderBlock, ProviderName, Repeat,
    ResourceBlock, ResourceName, Target, Variable, refactoring,
};
use crate::common::*;

type Result<T> = std::result::Result<T, Diagnostic>;

/// The top-level blocks, with how many labels each takes.
pub(super) const KINDS: [(&str, usize); 13] = [
    ("terraform", 0),
    ("provider", 1),
    ("variable", 1),
    ("locals", 0),
    ("resource", 2),
    ("data", 2),
    ("ephemeral", 2),
    ("module", 1),
    ("output", 1),
    ("check", 1),
    ("moved", 0),
    ("removed", 0),
    ("import", 0),
];

impl Module {
    pub(super) fn add_file(&mut self, body: Body, errors: &mut Vec<Diagnostic>) {
        for stray in &body.attributes {
            let error = Diagnostic::error(format!("`{}` is set outside any block", stray.name)).at(&stray.name_span);
            errors.push(error.help("put it in a `locals` block, or in a `.tfvars` file if it sets a variable"));
        }
        errors.extend(body.blocks.into_iter().filter_map(|block| self.add(block).err()));
    }

    fn add(&mut self, block: Block) -> Result<()> {
        let Some((_, labels)) = KINDS.iter().find(|(kind, _)| *kind == &*block.kind) else {
            let kinds = KINDS.map(|(kind, _)| kind);
            let error = Diagnostic::error(format!("there is no `{}` block", block.kind)).at(&block.span);
            return Err(error.help(format!("the blocks are {}", kinds.join(", "))).suggesting(&block.kind, kinds));
        };
        expect_labels(&block, *labels)?;
        let (name, span) = (block.labels.last().cloned().unwrap_or_default(), block.span.clone());
        match &*block.kind.clone() {
            "terraform" => self.add_settings(block),
            "provider" => {
                let mut reader = Reader::new(block);
                let name = ProviderName { name, alias: reader.text("alias")? };
                let version = reader.take("version");
                insert(
                    &mut self.providers,
                    "provider",
                    name,
                    ProviderBlock { span, version, body: reader.rest() },
                    |p| &p.span,
                )
            }
            "variable" => insert(&mut self.variables, "variable", name, variable(block, span)?, |v| &v.span),
            "locals" => Reader::new(block).arguments()?.into_iter().try_for_each(|local| {
                insert(&mut self.locals, "local value", local.name.clone(), local, |l| &l.name_span)
            }),
            "module" => insert(&mut self.calls, "module", name, call(Reader::new(block), span)?, |c| &c.span),
            "output" => insert(&mut self.outputs, "output", name, output(Reader::new(block), span)?, |o| &o.span),
            "moved" => refactoring::moved(Reader::new(block), span).map(|moved| self.add_moved(moved)),
            "removed" => refactoring::removed(Reader::new(block), span).map(|removed| self.add_removed(removed)),
            "import" => refactoring::import(Reader::new(block), span).map(|import| self.imports.push(import)),
            "check" => {
                let mut reader = Reader::new(block);
                if let Some(data) = reader.block("data", 2)? {
                    self.add_resource(ResourceBlock { advisory: true, ..resource(data)? })?;
                }
                let check = CheckBlock { span, assertions: conditions(&mut reader, "assert")? };
                reader.finish().and_then(|()| insert(&mut self.checks, "check", name, check, |c| &c.span))
            }
            _ => self.add_resource(resource(block)?),
        }
    }

    fn add_resource(&mut self, resource: ResourceBlock) -> Result<()> {
        insert(&mut self.resources, "resource", resource.name.clone(), Arc::new(resource), |r| &r.span)
    }

    /// `required_version` describes Terraform, so it doesn't apply.
    fn add_settings(&mut self, block: Block) -> Result<()> {
        let mut reader = Reader::new(block);
        reader.text("required_version")?;
        let required = reader.blocks("required_providers", 0)?.into_iter().flat_map(|block| block.body.attributes);
        self.required.extend(required.map(|entry| (entry.name.clone(), entry)));
        for name in reader.list("plugins")? {
            let text = reader::constant(&name, "plugins", &Type::String)?;
            let text = text.as_str().filter(|text| !text.contains(['/', '_', '.'])).ok_or_else(|| {
                let error =
                    Diagnostic::error("`plugins` takes the names of providers, such as \"aws\"").at(name.span());
                error.help("a source and a version go in `required_providers`")
            })?;
            self.plugins.insert(text.into(), name.span().clone());
        }
        reader.blocks("provider_meta", 1)?;
        if let Some(backend) = reader.block("backend", 1)? {
            if let Some(first) = &self.backend {
                return Err(duplicate("backend", &backend.labels[0], &backend.span, &first.span));
            }
            self.backend = Some(backend);
        }
        reader.finish()
    }
}

fn insert<K: Ord + std::fmt::Display, V>(
    all: &mut BTreeMap<K, V>,
    what: &str,
    name: K,
    value: V,
    span: impl Fn(&V) -> &Span,
) -> Result<()> {
    if let Some(first) = all.get(&name) {
        return Err(duplicate(what, &name, span(&value), span(first)));
    }
    all.insert(name, value);
    Ok(())
}

fn duplicate(what: &str, name: &dyn std::fmt::Display, second: &Span, first: &Span) -> Diagnostic {
    let error = Diagnostic::error(format!("{what} `{name}` is declared twice")).at(second);
    error.related(first, "first declared here").help("rename or remove one of them")
}

fn variable(block: Block, span: Span) -> Result<Variable> {
    let name = &*block.labels[0];
    let taken = ["source", "version", "providers", "count", "for_each", "depends_on", "lifecycle", "locals", "waive"];
    if taken.contains(&name) {
        let error = Diagnostic::error(format!("`{name}` has its own meaning in a `module` block")).at(&span);
        return Err(error.help("give the variable another name"));
    }
    let mut reader = Reader::new(block);
    let ty = reader.take("type").map(|expr| expr.as_type()).transpose()?;
    let nullable = reader.flag("nullable", true)?;
    let read_default = |expr: Expr| {
        let value = reader::constant(&expr, "default", ty.as_ref().unwrap_or(&Type::Dynamic))?;
        if value.is_null() && !nullable {
            let error = Diagnostic::error("the default is null, but the variable isn't nullable").at(expr.span());
            return Err(error.help("remove the default, or `nullable = false`"));
        }
        Ok(value)
    };
    let default = reader.take("default").map(read_default).transpose()?;
    // Like `description`, it is for the reader.
    reader.keyword("change", &["in-place", "rolling", "fixed"])?;
    let ephemeral = reader.flag("ephemeral", false)?;
    let variable = Variable {
        ephemeral,
        span,
        ty,
        default,
        nullable,
        description: reader.text("description")?,
        deprecated: reader.text("deprecated")?,
        sensitive: reader.flag("sensitive", false)? || ephemeral,
        validations: conditions(&mut reader, "validation")?,
    };
    reader.finish().map(|()| variable)
}

fn conditions(reader: &mut Reader, kind: &'static str) -> Result<Vec<Condition>> {
    let read = |block| {
        let mut reader = Reader::new(block);
        let (condition, message) = (reader.require("condition")?, reader.require("error_message")?);
        let (code, suggest) = (reader.text("code")?, reader.take("suggest"));
        reader.finish().map(|()| Condition { condition, message, code, suggest })
    };
    reader.blocks(kind, 0)?.into_iter().map(read).collect()
}

fn output(mut reader: Reader, span: Span) -> Result<Output> {
    let output = Output {
        description: reader.text("description")?,
        ephemeral: reader.flag("ephemeral", false)?,
        span,
        value: reader.require("value")?,
        deprecated: reader.text("deprecated")?,
        sensitive: reader.flag("sensitive", false)?,
        depends_on: depends_on(&mut reader)?,
        preconditions: conditions(&mut reader, "precondition")?,
    };
    reader.finish().map(|()| output)
}

fn repeat(reader: &mut Reader, lifecycle: Option<&mut Reader>) -> Result<Repeat> {
    let enabled = lifecycle.and_then(|lifecycle| lifecycle.take("enabled"));
    match (reader.take("count"), reader.take("for_each")) {
        (None, None) => Ok(enabled.map_or(Repeat::Once, Repeat::Enabled)),
        _ if let Some(enabled) = enabled => {
            let error = Diagnostic::error("a block with `count` or `for_each` cannot have `enabled`");
            Err(error.at(enabled.span()).help("put the condition in the `count` or `for_each`"))
        }
        (Some(count), None) => Ok(Repeat::Count(count)),
        (None, Some(each)) => Ok(Repeat::ForEach(each)),
        (Some(_), Some(each)) => Err(Diagnostic::error("a block cannot have both `count` and `for_each`")
            .at(each.span())
            .help("remove one of them")),
    }
}

/// The leading names of a traversal, and the steps after them.
fn names(expr: &Expr) -> Option<(Vec<Str>, Vec<Step>)> {
    let steps = expr.as_traversal()?;
    let name = |step: &(bool, Step)| if let (false, Step::Key(name)) = step { Some(name.clone()) } else { None };
    let names: Vec<Str> = steps.iter().map_while(name).collect();
    let rest = steps[names.len()..].iter().map(|(_, step)| step.clone()).collect();
    Some((names, rest))
}

fn depends_on(reader: &mut Reader) -> Result<Vec<Dependence>> {
    let read = |expr: &Expr| {
        // Terraform 0.11 wrote them in quotes.
        let quoted = || names(&kprov_lang::parse_expression("", expr.constant().ok()?.as_str()?).ok()?);
        let (names, rest) = names(expr).or_else(quoted)?;
        let resource = |mode: &str, kind, name| Target::Resource(ResourceName::new(mode, kind, name));
        let on = match &names[..] {
            [root, name, ..] if &**root == "module" => Target::Module(name.clone()),
            [root, _, ..] if ["var", "local"].contains(&&**root) => {
                Target::Value(Reference { names: names[..2].to_vec(), then: None, span: expr.span().clone() })
            }
            [root, kind, name] if ["data", "resource", "ephemeral"].contains(&&**root) => resource(root, kind, name),
            [kind, name] if !["each", "count", "path", "data"].contains(&&**kind) => resource("resource", kind, name),
            _ => return None,
        };
        let key = match &rest[..] {
            [] => InstanceKey::None,
            _ if !matches!(on, Target::Resource(_)) => InstanceKey::None,
            [Step::Index(index)] => InstanceKey::Index(*index as u64),
            [Step::Key(name)] => InstanceKey::Name(name.clone()),
            _ => return None,
        };
        Some(Dependence { on, key, span: expr.span().clone() })
    };
    let invalid = |expr: &Expr| {
        Diagnostic::error("`depends_on` takes whole resources, modules, variables and local values")
            .at(expr.span())
            .help("write addresses such as `aws_instance.node` or `module.cluster`, without attributes")
    };
    reader.list("depends_on")?.iter().map(|expr| read(expr).ok_or_else(|| invalid(expr))).collect()
}

fn provider_name(expr: &Expr) -> Result<ProviderName> {
    match names(expr) {
        Some((names, rest)) if rest.is_empty() && matches!(names.len(), 1 | 2) => {
            Ok(ProviderName { name: names[0].clone(), alias: names.get(1).cloned() })
        }
        _ => Err(Diagnostic::error("this is not the name of a provider configuration")
            .at(expr.span())
            .help("write `NAME` or `NAME.ALIAS`, without quotes")),
    }
}

fn call(mut reader: Reader, span: Span) -> Result<Call> {
    let source = reader.require("source")?;
    let text = reader::constant(&source, "source", &Type::String)?;
    let version = reader.take("version");
    let mut providers = BTreeMap::new();
    if let Some(map) = reader.take("providers") {
        let pairs = map.as_pairs().ok_or_else(|| {
            let error = Diagnostic::error("`providers` must be written out as a map").at(map.span());
            error.help("write `providers = { aws = aws.west }`")
        })?;
        for (inside, outside) in pairs {
            providers.insert(provider_name(&inside)?, provider_name(&outside)?);
        }
    }
    let mut lifecycle = reader.block("lifecycle", 0)?.map(Reader::new);
    let repeat = repeat(&mut reader, lifecycle.as_mut())?;
    lifecycle.map(Reader::finish).transpose()?;
    Ok(Call {
        span,
        source: (text.as_str().unwrap_or_default().into(), source.span().clone()),
        version,
        module: Arc::default(),
        repeat,
        depends_on: depends_on(&mut reader)?,
        waive: reader.take("waive"),
        providers,
        arguments: reader.arguments()?.into_iter().map(|argument| (argument.name.clone(), argument)).collect(),
    })
}

fn disrupts(reader: &mut Reader) -> Result<Option<Harm>> {
    let Some(expr) = reader.take("disrupts") else { return Ok(None) };
    let written = expr.constant().ok();
    let harm = Harm::DECLARABLE.into_iter().find(|harm| written.as_ref().and_then(Value::as_str) == Some(harm.name()));
    harm.map(Some).ok_or_else(|| {
        let names = Harm::DECLARABLE.map(|harm| format!("{:?}", harm.name()));
        let error = Diagnostic::error("invalid `disrupts`").at(expr.span());
        let written = written.as_ref().and_then(Value::as_str).unwrap_or_default();
        error
            .help(format!("write one of {}", names.join(", ")))
            .suggesting(written, Harm::DECLARABLE.map(|it| it.name()))
    })
}

fn resource(block: Block) -> Result<ResourceBlock> {
    let name = ResourceName::new(&block.kind, &block.labels[0], &block.labels[1]);
    let span = block.span.clone();
    let mut reader = Reader::new(block);
    let provider = reader.take("provider").map(|expr| provider_name(&expr).map(|name| (name, expr.span().clone())));
    let provisioners = if name.data { Vec::new() } else { provisioners(&mut reader)? };
    let mut rules = reader.block("lifecycle", 0)?.map(Reader::new);
    Ok(ResourceBlock {
        span,
        provisioners,
        advisory: false,
        provider: provider.transpose()?,
        repeat: repeat(&mut reader, rules.as_mut())?,
        depends_on: depends_on(&mut reader)?,
        rollout: if name.data { None } else { reader.take("rollout") },
        disrupts: if name.data { None } else { disrupts(&mut reader)? },
        waive: if name.data { None } else { reader.take("waive") },
        lifecycle: rules.map(|rules| lifecycle(rules, name.data)).transpose()?.unwrap_or_default(),
        name,
        body: reader.rest(),
    })
}

fn lifecycle(mut reader: Reader, data: bool) -> Result<Lifecycle> {
    let mut lifecycle = Lifecycle {
        preconditions: conditions(&mut reader, "precondition")?,
        postconditions: conditions(&mut reader, "postcondition")?,
        ..Lifecycle::default()
    };
    if !data {
        lifecycle.create_before_destroy = reader.flag("create_before_destroy", false)?;
        lifecycle.prevent_destroy = reader.flag("prevent_destroy", false)?;
        lifecycle.replace_triggered_by = reader.list("replace_triggered_by")?;
        if let Some(ignored) = reader.take("ignore_changes") {
            lifecycle.ignore_changes = ignore_changes(&ignored)?;
        }
    }
    reader.finish().map(|()| lifecycle)
}

fn ignore_changes(expr: &Expr) -> Result<Vec<(Vec<Step>, Span)>> {
    if expr.as_traversal().is_some_and(|steps| steps == [(false, Step::Key("all".into()))]) {
        return Ok(vec![(Vec::new(), expr.span().clone())]);
    }
    let read = |item: &Expr| {
        let quoted = || item.constant().ok()?.as_str().map(|name| vec![Step::Key(name.into())]);
        let path = item.as_traversal().map(|steps| steps.into_iter().map(|(_, step)| step).collect()).or_else(quoted);
        path.map(|path| (path, item.span().clone())).ok_or_else(|| {
            let error = Diagnostic::error("`ignore_changes` takes attribute names").at(item.span());
            error.help("write `[tags, user_data]`, or `all`")
        })
    };
    reader::list(expr, "ignore_changes")?.iter().map(read).collect()
}
