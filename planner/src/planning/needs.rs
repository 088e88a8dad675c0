//! What follows from needs: updates of whatever watches a fact, and errors for facts that nothing provides.

use futures::{StreamExt, stream};
use kprov_contract::code::UNMET_NEED;

use super::Planning;
use crate::common::*;
use crate::contract;
use crate::diff::Question;
use crate::order::{Facts, Watchers};

impl Planning<'_> {
    /// Updates whatever watches a fact that changes, and whatever watches those in turn.
    pub(super) fn spread_triggers(&mut self, watchers: &Watchers) {
        let mut active: Vec<_> = (0..self.changes.len()).filter(|at| self.changes[*at].puts()).collect();
        while !active.is_empty() {
            let mut woken = BTreeSet::new();
            for by in active {
                let (changes, change) = (&self.changes, &self.changes[by]);
                let shaken = watchers.shaken(change, &self.instances[by]).iter();
                let shaken = shaken.map(|at| (*at, Fact::parse(change.object.to_string())));
                let provisions = change.effects.provides.iter().filter(|provision| provision.triggers);
                let set_off =
                    provisions.flat_map(|it| watchers.set_off(changes, by, &it.fact).map(|at| (at, it.fact.clone())));
                for (at, fact) in shaken.chain(set_off) {
                    let (triggers, cause) = (&mut self.instances[at].triggers, Trigger::Changed(fact));
                    if !changes[at].removes() && !triggers.contains(&cause) {
                        triggers.push(cause);
                        woken.insert(at);
                    }
                }
            }
            for &at in &woken {
                let (change, instance) = (&mut self.changes[at], &self.instances[at]);
                let Some(wanted) = &instance.wanted else { continue };
                match Question::new(self.run.scene(), change, instance, wanted).propose() {
                    Ok(proposal) => (change.action, change.effects) = (Action::Update, proposal.effects),
                    Err(error) => self.diagnostics.push(change.blame(error)),
                }
            }
            active = woken.into_iter().collect();
        }
        for (change, instance) in
            self.changes.iter_mut().zip(&self.instances).filter(|(it, _)| it.action == Action::Update)
        {
            change.triggers.clone_from(&instance.triggers);
            change.reasons.extend(instance.triggers.iter().map(|trigger| match (trigger, &change.health) {
                (Trigger::Failing, Health::Failing(why)) => format!("it is failing: {why}"),
                (Trigger::Unfinished, _) => trigger.stored().to_owned(),
                _ => format!("{} changes", trigger.stored()),
            }));
        }
    }

    /// A need that nothing provides must be true already.
    pub(super) fn check_needs(&mut self, facts: &Facts) {
        let (changes, run) = (&self.changes, self.run);
        let questions =
            changes.iter().zip(&self.instances).filter(|(change, _)| !change.standing.waives(UNMET_NEED.name));
        let questions = questions.filter_map(|(change, instance)| {
            let unmet: Vec<&Need> =
                change.effects.needs.iter().filter(|need| !need.optional && !facts.is_provided(&need.fact)).collect();
            let after = change.after.as_ref().filter(|_| !unmet.is_empty())?;
            // What this plan takes away doesn't count, however true it is now.
            let asked: Vec<Fact> =
                unmet.iter().map(|need| need.fact.clone()).filter(|fact| facts.former(fact).is_none()).collect();
            let ctx = Context::new(run.world.clone(), change.object.address.clone());
            Some(async move {
                let held = match asked.is_empty() || (run.options.skip_refresh && change.before.is_some()) {
                    true => Ok(asked),
                    false => instance.kind.resource().already_true(&ctx, after, &change.related, &asked).await,
                };
                (change, unmet, held)
            })
        });
        let Some(answers) = run.wait(stream::iter(questions).buffered(64).collect::<Vec<_>>()) else { return };
        for (change, unmet, held) in answers {
            let (held, doubt) = match held {
                Ok(held) => (held, None),
                // An object that can't be read is reported as such already.
                Err(_) if matches!(change.health, Health::Unreachable(_)) => continue,
                Err(error) => (Vec::new(), Some(contract::explain(&error, change.after.as_ref().as_slice()))),
            };
            for need in unmet.into_iter().filter(|need| !held.contains(&need.fact)) {
                let who = need.by.as_ref().map_or(change.object.to_string(), |by| format!("{by} ({})", change.object));
                let why = match (facts.former(&need.fact), &doubt) {
                    (Some(former), _) => format!("but {} no longer provides it", changes[former].object),
                    (None, Some(doubt)) => {
                        let doubt = &doubt.message;
                        format!("but nothing provides it, and kprov could not check whether it is there: {doubt}")
                    }
                    (None, None) => "but nothing provides it".into(),
                };
                let error = UNMET_NEED
                    .finding(format!("{who} needs {}, {why}", need.fact))
                    .help("add the resource that provides it, or correct the name")
                    .suggesting(need.fact.phrase(), facts.provided().filter(|_| self.diagnostics.len() < 5));
                self.diagnostics.extend(change.standing.admit(change.place(error)));
            }
        }
    }
}
