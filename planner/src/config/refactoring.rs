//! `moved`, `removed` and `import` blocks.

use super::provisioners::provisioners;
use super::reader::Reader;
use super::{Import, Module, Moved, Removed, Repeat};
use crate::Selector;
use crate::common::*;

pub(super) fn moved(mut reader: Reader, span: Span) -> Result<Moved, Diagnostic> {
    let (from, to) = (Selector::from_expr(&reader.require("from")?)?, Selector::from_expr(&reader.require("to")?)?);
    let kind = |selector: &Selector| {
        selector.resource.as_ref().map(|(name, _)| (name.data, name.data.then(|| name.kind.clone())))
    };
    if kind(&from) != kind(&to) {
        let error = Diagnostic::error("`from` and `to` must both be modules, or both resources").at(&span);
        return Err(error.help("write two addresses of the same kind"));
    }
    reader.finish().map(|()| Moved { span, from, to })
}

/// As in OpenTofu, the objects are kept unless the block says `destroy = true`.
pub(super) fn removed(mut reader: Reader, span: Span) -> Result<Removed, Diagnostic> {
    let expr = reader.require("from")?;
    let from = Selector::from_expr(&expr)?;
    if from.calls.iter().map(|(_, key)| key).chain([from.key()]).any(|key| *key != InstanceKey::None) {
        let error = Diagnostic::error("`removed` takes a whole resource or module").at(expr.span());
        return Err(error.help("remove the key"));
    }
    let mut destroy = false;
    if let Some(lifecycle) = reader.block("lifecycle", 0)? {
        let mut reader = Reader::new(lifecycle);
        destroy = reader.flag("destroy", false)?;
        reader.finish()?;
    }
    let provisioners = provisioners(&mut reader)?;
    if let Some(idle) = provisioners.iter().find(|one| !(one.on_destroy && destroy && from.resource.is_some())) {
        let error = Diagnostic::error("this provisioner would never run").at(&idle.span);
        return Err(error.help("it needs `when = destroy`, in a `removed` block for a resource with `destroy = true`"));
    }
    reader.finish().map(|()| Removed { span, from, destroy, provisioners })
}

pub(super) fn import(mut reader: Reader, span: Span) -> Result<Import, Diagnostic> {
    let to = reader.require("to")?;
    // The resource block says which provider it uses.
    reader.take("provider");
    let repeat = reader.take("for_each").map_or(Repeat::Once, Repeat::ForEach);
    let to = split_keys(&to)?;
    let fixed: String = to.iter().map(|(text, _)| text.as_str()).collect();
    let aim = fixed.parse::<Selector>().ok().and_then(|to| to.address());
    let import = Import { span, repeat, to, aim, id: reader.require("id")? };
    reader.finish().map(|()| import)
}

fn split_keys(expr: &Expr) -> Result<Vec<(String, Option<Expr>)>, Diagnostic> {
    if let Ok(fixed) = Selector::from_expr(expr) {
        return Ok(vec![(fixed.to_string(), None)]);
    }
    let span = expr.span();
    let (mut parts, mut rest) = (Vec::new(), span.text());
    while let Some((fixed, after)) = rest.split_once('[') {
        // The key ends at the first bracket that leaves a whole expression.
        let whole = |(end, _)| Some((end, kprov_lang::parse_expression(&span.file.name, &after[..end]).ok()?));
        let invalid = || Diagnostic::error("this is not an address").at(span);
        let (end, key) = after.match_indices(']').find_map(whole).ok_or_else(invalid)?;
        parts.push((fixed.to_owned(), Some(key)));
        rest = &after[end + 1..];
    }
    parts.push((rest.to_owned(), None));
    Ok(parts)
}

impl Module {
    pub(super) fn add_moved(&mut self, moved: Moved) {
        self.moved_from.insert(moved.from.clone(), self.moved.len());
        self.moved.push(moved);
    }

    pub(super) fn add_removed(&mut self, removed: Removed) {
        self.removed_from.entry(removed.from.clone()).or_default().push(self.removed.len());
        self.removed.push(removed);
    }

    /// The `moved` blocks of this module, which is `depth` calls down, that may cover an address.
    pub fn moves_of(&self, depth: usize, address: &Address) -> impl Iterator<Item = &Moved> {
        let selectors = if self.moved.is_empty() { Vec::new() } else { Selector::around(depth, address) };
        selectors.into_iter().filter_map(|from| Some(&self.moved[*self.moved_from.get(&from)?]))
    }

    /// The `removed` blocks that cover an address, outermost first.
    pub fn removals_of<'a>(&'a self, address: &Address) -> impl Iterator<Item = &'a Removed> {
        self.modules_along(&address.module).enumerate().flat_map(move |(depth, module)| {
            let selectors = if module.removed.is_empty() { Vec::new() } else { Selector::around(depth, address) };
            let found = selectors.into_iter().filter_map(|from| module.removed_from.get(&from.without_keys()));
            found.flatten().collect::<BTreeSet<_>>().into_iter().map(|at| &module.removed[*at])
        })
    }

    /// An address may be moved from once, and moved to once.
    pub(super) fn check_moves(&self) -> Vec<Diagnostic> {
        let (mut first, mut errors) = (HashMap::new(), Vec::new());
        for moved in &self.moved {
            for (side, end) in [("from", &moved.from), ("to", &moved.to)] {
                let other: &Moved = first.entry((side, end.to_string())).or_insert(moved);
                if (&other.from, &other.to) != (&moved.from, &moved.to) {
                    let error = Diagnostic::error(format!("two blocks move something {side} {end}")).at(&moved.span);
                    errors.push(error.related(&other.span, "the other one").help("remove one of them"));
                }
            }
        }
        errors
    }

    /// A block that says something has moved or gone contradicts a declaration of it.
    pub(super) fn check_refactoring(&self) -> impl Iterator<Item = Diagnostic> {
        let declared = move |selector: &Selector| {
            let module =
                selector.calls.iter().try_fold(self, |module, (name, _)| Some(&*module.calls.get(name)?.module));
            module.is_some_and(|module| {
                selector.resource.as_ref().is_none_or(|(name, _)| module.resources.contains_key(name))
            })
        };
        let whole = |Moved { from, to, .. }: &&Moved| {
            from.calls.iter().map(|(_, key)| key).chain([from.key(), to.key()]).all(|key| *key == InstanceKey::None)
        };
        let moved = self.moved.iter().filter(whole).map(|moved| (&moved.from, &moved.span, "moved"));
        let removed = self.removed.iter().map(|removed| (&removed.from, &removed.span, "removed"));
        moved.chain(removed).filter(move |(from, ..)| declared(from)).map(|(from, span, verb)| {
            let error = Diagnostic::error(format!("this says that {from} has been {verb}, but it is still declared"));
            error.at(span).help("remove its block, or this one")
        })
    }
}
