//! Leaves in each change the disruptions that its steps really cause.

use super::facts::unit_id;
use crate::common::*;
use crate::instance::{Instance, Removal};

pub(super) fn settle(changes: &mut [Change], instances: &mut [Instance]) {
    let units: HashSet<_> = instances.iter().filter_map(|instance| unit_id(&instance.stored.as_ref()?.unit)).collect();
    let mut going_down = HashSet::new();
    for (change, instance) in changes.iter_mut().zip(&mut *instances) {
        let mut of_put = std::mem::take(&mut change.effects.disruptions);
        of_put.retain(|_| change.puts());
        let mut of_removal = removal(change, instance);
        let in_service = unit_id(&change.unit).is_none_or(|unit| units.contains(&unit));
        let declared = instance.declared_disruption(change).filter(|_| in_service);
        if change.puts() { &mut of_put } else { &mut of_removal }.extend(declared);

        if of_put.iter().any(|disruption| disruption.harm == Harm::MachineDown) {
            going_down.extend(unit_id(&change.unit));
        }
        (instance.removal_disrupts, instance.put_disrupts) = (!of_removal.is_empty(), !of_put.is_empty());
        instance.put_disrupts |= change.effects.takes_turn && change.puts() && in_service;
        change.effects.disruptions = [of_removal, of_put].concat();
    }
    // What is failing may need the downtime as its repair, and could not be prepared anyway.
    for (change, instance) in changes.iter_mut().zip(instances) {
        let goes_down = unit_id(&change.unit).is_some_and(|unit| going_down.contains(&unit));
        let able = change.before.is_some() && !change.removes() && change.health == Health::Fine;
        if let Some(preparation) = change.effects.before_downtime.take().filter(|_| goes_down && able) {
            change.effects.disruptions.push(preparation);
            instance.prepares = true;
        }
    }
}

fn removal(change: &Change, instance: &Instance) -> Vec<Disruption> {
    let Some(before) = change.before.as_ref().filter(|_| change.removes() && instance.removal == Removal::Delete)
    else {
        return Vec::new();
    };
    let mut disruptions = instance.kind.resource().deletion_disrupts(before);
    let unit = instance.stored.as_ref().and_then(|stored| stored.unit.as_ref());
    // A stored service knows its host only by ID.
    for (stop, unit) in disruptions.iter_mut().filter(|it| it.interrupts.is_some()).zip(unit.into_iter().cycle()) {
        stop.text += &format!(" on {}", unit.name);
    }
    if let Some(unit) = unit.filter(|_| disruptions.is_empty() && instance.role() == Role::Container) {
        let verb = if change.puts() { "replaces" } else { "deletes" };
        disruptions.push(Disruption::new(Harm::MachineDown, format!("{verb} the machine of {}", unit.name)));
    }
    disruptions
}
