//! Evaluates `provisioner` and `connection` blocks.

use kprov_contract::dynamic::Provisioner;

use super::body::Owner;
use super::evaluator::{Each, Evaluator, Outcome, Place, ROOT, Scope};
use super::reference::resource_name;
use crate::common::*;
use crate::config::{ProvisionerBlock, ResourceBlock};
use crate::instance::Provisioning;

impl Evaluator<'_> {
    /// The provisioners that run after a creation, or those that run before a deletion.
    pub(super) fn provisioning(
        &mut self,
        place: Place,
        provisioners: &[ProvisionerBlock],
        on_destroy: bool,
    ) -> Outcome<Vec<Provisioning>> {
        let all = self.run.sketching;
        let chosen = provisioners.iter().filter(|provisioner| all || provisioner.on_destroy == on_destroy);
        chosen.map(|provisioner| self.provisioner(place, provisioner)).collect()
    }

    /// Checks the names that a provisioner uses, whether or not it is going to run.
    pub fn check_provisioner(&mut self, scope: usize, block: &ProvisionerBlock) -> Outcome<Arc<dyn Provisioner>> {
        let provisioner =
            self.catalog.provisioner(&block.name).map_err(|error| self.fail(scope, error.at(&block.span)))?;
        let schema = provisioner.schema();
        self.check_shape(scope, Owner::built_in(&schema.name), &schema.attributes, &block.body, &block.span)?;
        if let Some(schema) = provisioner.connection_schema() {
            let Some(inner) = &block.connection else {
                let error = Diagnostic::error(format!("the `{}` provisioner needs a `connection` block", block.name))
                    .at(&block.span);
                return Err(self.fail(scope, error.help("add one to the resource or to the provisioner")));
            };
            self.check_shape(scope, Owner::built_in("connection"), &schema.attributes, &inner.body, &inner.span)?;
        }
        Ok(provisioner)
    }

    fn provisioner(&mut self, place: Place, block: &ProvisionerBlock) -> Outcome<Provisioning> {
        let provisioner = self.check_provisioner(place.scope, block)?;
        let config = self.decode(place, &provisioner.schema().attributes, &block.body, &block.span)?;
        // Arguments that cannot work must not keep an object from being deleted.
        if !block.on_destroy
            && let Err(error) = provisioner.check(&config)
        {
            return Err(self.fail(place.scope, crate::contract::explain(&error, &[&config]).at(&block.span)));
        }
        let mut connection = Value::null();
        if let (Some(schema), Some(inner)) = (provisioner.connection_schema(), &block.connection) {
            connection = self.decode(place, &schema.attributes, &inner.body, &inner.span)?;
        }
        Ok(Provisioning { provisioner, config, connection, may_fail: block.may_fail, span: block.span.clone() })
    }

    /// Scripts may rely on anything that Terraform would have finished first: whole blocks, not just
    /// the instances that their values came from.
    pub(super) fn block_wide_reads(&mut self, scope: usize, block: &ResourceBlock) -> Outcome<Sources> {
        let provisioners = block.provisioners.iter();
        let connections = provisioners.clone().filter_map(|p| p.connection.as_ref()).map(|c| &c.body);
        let mut open: Vec<&Body> = provisioners.map(|p| &p.body).chain(connections).chain([&block.body]).collect();
        let mut parts = Vec::new();
        while let Some(body) = open.pop() {
            open.extend(body.blocks.iter().filter(|block| &*block.kind != "dynamic").map(|block| &block.body));
            for reference in body.attributes.iter().flat_map(|argument| argument.expr.references()) {
                let other = resource_name(reference).is_some_and(|name| name != block.name);
                if other || ["var", "local", "module"].contains(&&*reference.names[0]) {
                    parts.push(self.lookup(Place::module(scope), reference)?.deep_marks().sources);
                }
            }
        }
        Ok(Sources::union_all(parts))
    }

    /// Gives each object that is to be deleted the provisioners that its block, or a `removed` block, has for that.
    pub(super) fn add_farewells(&mut self) {
        for at in 0..self.changes.len() {
            let change = &self.changes[at];
            let address = change.object.address.clone();
            let complete = self.instances[at].stored.as_ref().is_some_and(|stored| !stored.tainted);
            let deleted = matches!(change.action, Action::Delete | Action::Replace { .. });
            let root = self.run.root;
            if !(deleted && complete) {
                continue;
            }
            let declared = root.block_of(&address).map(|block| &block.provisioners);
            let provisioners = declared.or_else(|| Some(&root.removals_of(&address).last()?.provisioners));
            let Some(provisioners) = provisioners.filter(|all| !all.is_empty()) else { continue };
            let Some(before) = change.before.clone() else { continue };
            let each = match &address.key {
                InstanceKey::None => Each::None,
                InstanceKey::Index(index) => Each::Index((*index as i64).into()),
                InstanceKey::Name(name) => Each::Entry(name.clone().into(), Value::null()),
            };
            let place = Place { scope: self.bare_scope(&address), each: &each, bound: &[("self".into(), before)] };
            self.instances[at].farewell = self.provisioning(place, provisioners, true).unwrap_or_default();
        }
    }

    /// A scope for expressions that use nothing of their module but its path.
    fn bare_scope(&mut self, address: &Address) -> usize {
        let module = self.run.root.modules_along(&address.module).last().unwrap_or(self.scopes[ROOT].module);
        self.scopes.push(Scope::new(module, address.module.clone(), self.scopes[ROOT].standing.clone()));
        self.scopes.len() - 1
    }
}
