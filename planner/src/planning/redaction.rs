//! Takes secrets out of all that a plan says in words.

use crate::common::*;
use crate::secrecy::{SecretNames, redact, unquotable};
use crate::{Node, Plan};

pub(super) fn of_outcome(outcome: &mut Result<Plan, Diagnostics>, names: &SecretNames) {
    match outcome {
        Ok(plan) => of_plan(plan, names),
        Err(errors) => errors.0.iter_mut().for_each(|error| names.hide_in(error)),
    }
}

fn of_plan(plan: &mut Plan, names: &SecretNames) {
    for (change, instance) in plan.changes.iter_mut().zip(&plan.inner.instances) {
        let effects = &mut change.effects;
        let disruptions = effects.disruptions.iter_mut().map(|disruption| &mut disruption.text);
        for text in change.reasons.iter_mut().chain(&mut effects.notes).chain(disruptions) {
            let own = change.before.iter().chain(&change.after).map(|value| unquotable(&instance.kind.schema, value));
            *text = own.fold(std::mem::take(text), |text, value| redact(text, &[&value]));
            names.hide(text);
        }
    }
    let healths = plan.changes.iter_mut().map(|change| &mut change.health);
    for health in healths.chain(plan.drift.iter_mut().map(|drift| &mut drift.health)) {
        if let Health::Failing(why) | Health::Unreachable(why) = health {
            names.hide(why);
        }
    }
    for wave in &mut plan.waves {
        names.hide(&mut wave.cluster);
        for turn in &mut wave.turns {
            turn.unit = names.shown(&turn.unit);
            turn.notes.iter_mut().for_each(|note| names.hide(note));
        }
    }
    plan.graph.edge_weights_mut().for_each(|edge| names.hide(&mut edge.reason));
    for node in plan.graph.node_weights_mut() {
        if let Node::Barrier(label) = node {
            names.hide(label);
        }
    }
    plan.warnings.iter_mut().for_each(|warning| names.hide_in(warning));
}
