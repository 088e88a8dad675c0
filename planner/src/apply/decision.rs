//! Decides a tentative replacement, before anything is deleted for it.

use super::applier::Applier;
use super::step::{grew, vanished};
use crate::common::*;

impl Applier<'_> {
    /// Spares the object if its arguments, as far as they are known by now, don't call for a replacement.
    pub(super) fn decide(&mut self, at: usize) -> Result<(), Diagnostic> {
        let instance = &self.script.instances[at];
        let Some(wanted) = instance.wanted.as_ref().filter(|_| !instance.excluded) else { return Ok(()) };
        wanted.preconditions.iter().try_for_each(|check| check.holds().map(drop))?;
        let config = wanted.config.resolve()?.without_sources();
        let prior = self.ledger.object(&self.plan.changes[at].object).ok_or_else(vanished)?;
        let proposal = self.propose(at, wanted, &config, Some(&prior.attributes), &[])?;
        if proposal.replaces() {
            // A mistake in the new object's arguments is better found while the old one exists.
            return self.propose(at, wanted, &config, None, &[]).map(drop);
        }
        // The replacement's turn covers a restart. Nothing was prepared for more.
        let mut disruptions = proposal.effects.disruptions.iter();
        if let Some(more) = disruptions.find(|disruption| disruption.harm < Harm::Drain) {
            return Err(grew(&format!("stays and {}", more.text)));
        }
        // Later decisions see what is known of it now, and steps see the rest once it is updated.
        let rest = Promise::new(at as u32);
        wanted.promise.iter().for_each(|promise| promise.fulfil(rest.stand_in(&proposal.planned)));
        self.spared.insert(at, rest);
        Ok(())
    }
}
