//! Makes a resource of any type the machine of a rollout unit, which that unit's connection then lives in.

use kprov_lang::Kind as Shape;

use super::evaluator::Evaluator;
use crate::common::*;
use crate::instance::{Removal, Wanted, leaves};

/// What a `rollout` argument says of its unit's machine.
pub(super) struct Machine {
    pub id: Value,
    /// The arguments whose change reboots it.
    pub reboots_for: Value,
}

impl Evaluator<'_> {
    /// The change whose `id` this is.
    fn find_machine(&self, id: &Value) -> Option<usize> {
        let mut read = leaves(&id.marks().sources);
        read.retain(|at| !self.changes[*at].object.address.data);
        let has_it = |at: &usize| match id.kind() {
            Shape::Unknown(unknown) => unknown.origin() == Some(*at as u32),
            _ => self.changes[*at]
                .after
                .iter()
                .any(|after| after.attr("id").convert(&Type::String).is_ok_and(|it| it == *id)),
        };
        read.iter().copied().filter(has_it).all_equal_value().or_else(|_| read.iter().copied().all_equal_value()).ok()
    }

    /// Puts a connection in its machine. Gives the reason to replace it, if it was in another.
    pub(super) fn adopt_machine(
        &mut self,
        machine: &Machine,
        connection: &Change,
        wanted: &mut Wanted,
    ) -> Result<Option<String>, Diagnostic> {
        let Some(unit) = connection.unit.as_ref().filter(|_| !machine.id.is_null() && !self.run.sketching) else {
            return Ok(None);
        };
        let Some(at) = self.find_machine(&machine.id) else {
            let error = Diagnostic::error(format!(
                "the machine of {} must be the `id` of one resource in this configuration",
                unit.name
            ));
            let is_unset = self.run.validating && machine.id.is_unknown();
            return if is_unset {
                Ok(None)
            } else {
                Err(error.help("refer to it, as in `id = TYPE.NAME[\"KEY\"].id`"))
            };
        };
        self.claim_machine(at, unit, &machine.reboots_for)?;
        (wanted.container, wanted.in_machine) = (Some(at), true);
        // By itself, so that state lists it among the connection's dependencies and not in a shared set.
        wanted.arguments.push(("rollout".into(), Sources::leaf(at as u32)));

        let key = self.changes[at].object.clone();
        let Some(prior) = self.priors.objects.get(&connection.object).filter(|prior| prior.found.is_some()) else {
            return Ok(None);
        };
        let found = self.priors.objects.get(&key).filter(|prior| prior.found.is_some());
        match self.priors.machine_of(prior) {
            Some((former, _)) if *former == key => {}
            // A node that was on a machine of nobody's stays as it is when it is told which that is.
            None if found.is_some_and(|found| !found.stored.is_machine) => {
                self.instances[at].stored = Some(self.priors.settle_in(&connection.object, &key, unit));
            }
            _ => return Ok(Some(format!("its machine is now {key}"))),
        }
        Ok(None)
    }

    fn claim_machine(&mut self, at: usize, unit: &Arc<Unit>, reboots_for: &Value) -> Result<(), Diagnostic> {
        let (change, instance) = (&mut self.changes[at], &mut self.instances[at]);
        if let Some(other) =
            change.unit.as_ref().filter(|other| (&other.cluster, &other.name) != (&unit.cluster, &unit.name))
        {
            let error =
                Diagnostic::error(format!("{} is the machine of both {} and {}", change.object, other.name, unit.name));
            return Err(error.help("give each node a machine of its own"));
        }
        if instance.create_first {
            return Err(made_first(change));
        }
        let (schema, mut causes) = (&instance.kind.schema, Vec::new());
        for name in reboots_for.items().iter().filter_map(Value::as_str) {
            if schema.attribute(name).is_none() {
                let names = schema.attributes.iter().filter(|attr| attr.configurable).map(|attr| &*attr.name);
                let error =
                    Diagnostic::error(format!("`reboots_for` names `{name}`, which `{}` doesn't have", schema.name));
                return Err(error.help("name its arguments or blocks").suggesting(name, names));
            }
            let differs =
                change.before.iter().zip(&change.after).any(|(before, after)| before.attr(name) != after.attr(name));
            causes.extend(differs.then(|| format!("`{name}`")));
        }
        if change.action == Action::Update && !std::mem::replace(&mut instance.is_machine, true) {
            // A plugin doesn't say what an update interrupts, so no two machines have theirs together.
            change.effects.takes_turn |= instance.kind.role() != Role::Container;
            if !causes.is_empty() && !change.causes(Harm::MachineDown) {
                let text = format!("reboots the machine of {}, to change {}", unit.name, causes.join(" and "));
                change.effects.disruptions.push(Disruption::new(Harm::MachineDown, text));
            }
        }
        // What lives in it could not tell from an ID that it was spared.
        (change.unit, change.tentative) = (Some(unit.clone()), false);
        (instance.is_machine, instance.deciders) = (true, Vec::new());
        Ok(())
    }

    /// Refuses to delete a machine from under a node that the configuration keeps as it is.
    pub fn check_machines(&mut self) {
        let doomed = self.changes.iter().zip(&self.instances).filter(|(change, instance)| {
            change.removes()
                && instance.removal == Removal::Delete
                && instance.stored.iter().any(|stored| stored.is_machine)
        });
        let doomed: HashSet<_> = doomed.map(|(change, _)| &change.object).collect();
        for change in self.changes.iter().filter(|change| !doomed.is_empty() && !change.removes()) {
            let machine = self.priors.objects.get(&change.object).and_then(|prior| self.priors.machine_of(prior));
            if let Some(((key, _), unit)) = machine.filter(|(key, _)| doomed.contains(key)).zip(change.unit.as_ref()) {
                let error =
                    Diagnostic::error(format!("this plan would delete {key}, which {} still runs on", unit.name));
                self.diagnostics
                    .push(change.place(error.help("name it as that node's machine again, or remove the node too")));
            }
        }
    }
}

pub(crate) fn made_first(machine: &Change) -> Diagnostic {
    let error =
        Diagnostic::error(format!("{} is a node's machine, so its replacement cannot be made first", machine.object));
    machine.place(error.help("remove `create_before_destroy` from it, and from what depends on it"))
}
