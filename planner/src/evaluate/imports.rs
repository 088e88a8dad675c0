//! Adopts existing objects that `import` blocks or `kprov import` name.

use kprov_lang::Kind as Shape;

use super::evaluator::{Each, Evaluator, Failed, Outcome, Place, ROOT};
use crate::catalog::Kind;
use crate::common::*;
use crate::config::{Import, Module, Repeat, ResourceBlock};
use crate::{Mode, contract};

pub(super) fn aims(root: &Module) -> HashMap<*const ResourceBlock, Vec<usize>> {
    let mut aims = HashMap::<_, Vec<_>>::new();
    for (at, import) in root.imports.iter().enumerate() {
        if let Some(block) = import.aim.as_ref().and_then(|to| root.block_of(to)) {
            aims.entry(Arc::as_ptr(block)).or_default().push(at);
        }
    }
    aims
}

impl Evaluator<'_> {
    /// Evaluates the `import` blocks that aim at this block, so that their IDs may use other resources.
    pub(super) fn request_imports(&mut self, block: &ResourceBlock) -> Outcome<()> {
        for at in self.import_aims.remove(&std::ptr::from_ref(block)).unwrap_or_default() {
            self.import_blocks.insert(at);
            self.request(&self.run.root.imports[at])?;
        }
        Ok(())
    }

    fn request(&mut self, import: &Import) -> Outcome<()> {
        let elements = match &import.repeat {
            // Unlike a resource's, this `for_each` may be a list.
            Repeat::ForEach(expr) => match self.eval(Place::module(ROOT), expr)? {
                list if matches!(list.kind(), Shape::List(_) | Shape::Tuple(_)) => {
                    let entry = |(at, item): (i64, &Value)| Each::Entry(at.into(), item.clone().marked(list.marks()));
                    (0..).zip(list.items()).map(entry).collect()
                }
                _ => self.expand(ROOT, &import.repeat, &import.span)?.instances.into_iter().map(|it| it.1).collect(),
            },
            _ => vec![Each::None],
        };
        for each in &elements {
            let place = Place { each, ..Place::module(ROOT) };
            let (mut text, id) = (String::new(), self.eval(place, &import.id)?);
            let mut known = id.is_wholly_known();
            for (fixed, key) in &import.to {
                text += fixed;
                if let Some(key) = key {
                    let key = self.eval(place, key)?;
                    known &= key.is_wholly_known();
                    let index = key.as_i64().map(|index| InstanceKey::Index(index as u64));
                    let name = || InstanceKey::Name(key.as_str().unwrap_or_default().into());
                    text += &index.unwrap_or_else(name).to_string();
                }
            }
            let id = id
                .convert(&kprov_lang::Type::String)
                .ok()
                .filter(|id| known && !id.marks().sensitive && !id.marks().ephemeral);
            match (text.parse::<Address>(), id.as_ref().and_then(Value::as_str)) {
                (Ok(address), Some(_)) if let Some((_, Some(first))) = self.imports.get(&address) => {
                    let error = Diagnostic::error(format!("{address} is imported twice")).at(&import.span);
                    let error = error.related(first, "first imported here").help("remove one of the imports");
                    return Err(self.fail(ROOT, error));
                }
                (Ok(address), Some(id)) => drop(self.imports.insert(address, (id.into(), Some(import.span.clone())))),
                _ if self.run.validating && !known => {}
                _ => {
                    let problem =
                        "`to` and `id` must be known at plan time, and `id` must be a string that isn't sensitive";
                    let error = Diagnostic::error(problem).at(&import.span);
                    return Err(self.fail(ROOT, error.help("build them from variables")));
                }
            }
        }
        Ok(())
    }

    /// Makes an imported object the prior one at `address`, and gives its ID.
    pub(super) fn import(&mut self, kind: &Arc<Kind>, address: &Address) -> Outcome<Option<String>> {
        let Some((id, span)) = self.imports.remove(address) else { return Ok(None) };
        let imports = !self.run.validating && self.run.options.mode == Mode::Normal;
        let is_stored = self.priors.objects.contains_key(&address.clone().into());
        // A block stays in the configuration after its import, but a command is meant.
        if imports && is_stored && span.is_none() {
            let error = Diagnostic::error(format!("{address} is in the state already"));
            return Err(
                self.fail(ROOT, error.help("to put another object there, first forget this one with `kprov state rm`"))
            );
        }
        if !imports || is_stored {
            return Ok(None);
        }
        let (ctx, nothing) = (Context::new(self.run.world.clone(), address.clone()), Value::null());
        let live = async {
            kind.client.connect(ctx.dir()).await?;
            let sketch = contract::conform(&kind.schema, &kind.resource().import(&ctx, &id).await?, &nothing)?;
            Ok(match kind.resource().read(&ctx, &contract::without_unknowns(&sketch)).await? {
                Observed::Present(value) | Observed::Failing(value, _) => Some(value),
                Observed::Gone => None,
            })
        };
        let found =
            self.run.wait(self.run.tape.ask(format!("import {address}"), &ctx, &nothing, live)).ok_or(Failed)?;
        let adopted = found.map_err(|error| contract::explain(&error, &[])).and_then(|found| {
            let attributes = found.ok_or_else(|| {
                Diagnostic::error("there is no such object").help("check the ID, and the provider's settings")
            })?;
            let attributes = contract::conform(&kind.schema, &attributes, &nothing)?;
            self.priors.insert(address.clone().into(), kind.clone(), Arc::new(kind.object(attributes, ctx.private())))
        });
        let place = |error| span.iter().fold(error, Diagnostic::at);
        adopted.map_err(|error| {
            self.fail(ROOT, place(prefixed(&format!("cannot import {id:?} as {address}: "), error)))
        })?;
        Ok(Some(id))
    }

    /// Reports imports that no instance took.
    pub(super) fn check_imports(&mut self) {
        if !self.diagnostics.iter().all(|diagnostic| diagnostic.severity == kprov_lang::Severity::Warning) {
            return;
        }
        let blocks = self.run.root.imports.iter().enumerate().filter(|(at, _)| !self.import_blocks.contains(at));
        let blocks: Vec<_> = blocks.map(|(_, import)| ("this address".to_owned(), Some(import.span.clone()))).collect();
        let instances = std::mem::take(&mut self.imports).into_iter().filter(|_| !self.run.validating);
        let instances = instances.map(|(address, (_, span))| (address.to_string(), span));
        for (address, span) in blocks.into_iter().chain(instances) {
            let error = Diagnostic::error(format!("the configuration has no resource to import into at {address}"));
            self.diagnostics.push(span.iter().fold(error.help("write its `resource` block first"), Diagnostic::at));
        }
    }
}
