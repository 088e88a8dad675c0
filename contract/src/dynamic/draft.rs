//! A proposed object, as a provider refines it.

use crate::common::*;
use crate::secrecy::SecretNames;
use crate::{Disruption, Effects, Fact, Need, Provision, Related, Request, Trigger};

pub struct Draft<'a> {
    /// The refreshed object; `None` when it is to be created.
    pub prior: Option<&'a Value>,
    /// The arguments as written, with defaults.
    pub config: &'a Value,
    /// The arguments of the `provider` block.
    pub settings: &'a Value,
    pub related: &'a Related,
    /// Watched facts that change, and reasons left pending by an earlier run. When there are any,
    /// the object is updated, and they must not alter a planned attribute.
    pub triggers: &'a [Trigger],
    /// What an operation asks of the plan.
    pub request: &'a Request,
    /// The time of the plan.
    pub now: jiff::Timestamp,
    /// The root module's directory, which relative paths start from.
    pub dir: &'a std::path::Path,
    pub secrets: &'a SecretNames,
    pub locate: &'a dyn Fn(&str) -> Span,
    pub planned: Value,
    pub replace: Vec<String>,
    pub effects: Effects,
}

impl Draft<'_> {
    /// Text taken from an argument, marked sensitive if it holds the value of a sensitive variable.
    pub fn screened(&self, text: String) -> Value {
        if self.secrets.hidden(&text).is_some() { Value::from(text).sensitive() } else { text.into() }
    }

    /// Forces a replacement. `because` is an attribute's name, or a reason in words.
    pub fn replace_because(&mut self, because: impl Into<String>) {
        self.replace.push(because.into());
    }

    pub fn provides(&mut self, provision: Provision) {
        self.effects.provides.push(provision);
    }

    pub fn needs(&mut self, need: Need) {
        self.effects.needs.push(need);
    }

    /// Says that the step, if there is one, disrupts a running system, so that it waits for its
    /// unit's turn in a rollout. A creation disrupts only if it changes a live cluster's membership.
    pub fn disrupts(&mut self, disruption: Disruption) {
        self.effects.disruptions.push(disruption);
    }

    /// Says that the step interrupts nothing but could do harm, so that in a unit which is in service it waits for the
    /// turn, and the unit's gates run again after it.
    pub fn takes_turn(&mut self) {
        self.effects.takes_turn = true;
    }

    /// Says what [`crate::Resource::prepare`] does. Only a gate may, since its update has to undo that.
    pub fn before_downtime(&mut self, preparation: Disruption) {
        self.effects.before_downtime = Some(preparation);
    }

    /// Says that an update makes the fact untrue, so that it follows every step that needs it.
    pub fn ends(&mut self, fact: Fact) {
        self.effects.ends.push(fact);
    }

    /// Says that an update would change only state, so that its block's `disrupts` doesn't apply.
    pub fn idle(&mut self) {
        self.effects.idle = true;
    }

    /// Puts the step, if there is one, after the last wave of a cluster's rollout, removals included.
    pub fn follows_rollout(&mut self, cluster: impl Into<Str>) {
        self.effects.follows_rollout = Some(cluster.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.effects.notes.push(note.into());
    }

    /// Shown in every plan, whether or not there is a step.
    pub fn warn(&mut self, warning: Diagnostic) {
        self.effects.warnings.push(warning);
    }
}
