//! Plans for the objects that the configuration no longer has.

use super::evaluator::Evaluator;
use crate::Mode;
use crate::common::*;
use crate::instance::{Instance, Removal};

impl Evaluator<'_> {
    /// Adds a change for each object that evaluation did not come across.
    pub fn settle_the_rest(&mut self) {
        let mode = self.run.options.mode;
        if mode != Mode::Normal {
            // Only what provider settings and outputs refer to was evaluated.
            (self.changes, self.instances) = (Vec::new(), Vec::new());
        }
        if mode == Mode::RefreshOnly {
            return;
        }
        let wanted: HashSet<_> = self.changes.iter().map(|change| change.object.clone()).collect();
        for (key, prior) in self.priors.objects.iter().filter(|(key, it)| it.found.is_some() && !wanted.contains(key)) {
            if prior.kind.role() == Role::Remains && (prior.health != Health::Fine || self.run.options.skip_refresh) {
                continue;
            }
            let mut change = Change {
                action: Action::Delete,
                before: prior.found.clone(),
                health: prior.health.clone(),
                unit: prior.stored.unit.clone(),
                source: prior.stored.source.clone(),
                ..Change::unchanged(key.clone(), prior.stored.provider.clone())
            };
            let mut instance = Instance::new(prior.kind.clone(), Some(prior.stored.clone()));
            instance.declared = self.run.root.block_of(&key.address).and_then(|block| block.disrupts);
            if self.run.root.removals_of(&key.address).any(|removed| !removed.destroy) {
                (change.action, instance.removal) = (Action::Forget, Removal::Abandon);
                change.effects.notes.push("a `removed` block says to leave it as it is".into());
            }
            self.changes.push(change);
            self.instances.push(instance);
        }
        self.add_farewells();
    }
}
