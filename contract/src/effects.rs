//! What a planned object refers to, and what it means for others.

use kprov_lang::{Diagnostic, Str, Value};

use crate::{Disruption, Fact, Field, Need, Partial, Provision, Ref};

/// The planned objects that a resource's reference attributes name, by attribute.
#[derive(Clone, Debug, Default)]
pub struct Related(pub Vec<(Str, Value)>);

impl Related {
    pub fn get<S, T>(&self, field: Field<S, Ref<T>>) -> Option<Partial<'_, T>> {
        self.named(field.name).map(Partial::of)
    }

    pub fn named(&self, attribute: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| **name == *attribute).map(|(_, value)| value)
    }
}

/// What a planned object means for others.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub provides: Vec<Provision>,
    pub needs: Vec<Need>,
    pub disruptions: Vec<Disruption>,
    /// What it does first if its unit's machine goes down and comes back.
    pub before_downtime: Option<Disruption>,
    /// Facts that its update makes untrue.
    pub ends: Vec<Fact>,
    /// Its update changes only state.
    pub idle: bool,
    /// The cluster whose whole rollout its step follows.
    pub follows_rollout: Option<Str>,
    /// What the plan should tell the reader about its step.
    pub notes: Vec<String>,
    pub warnings: Vec<Diagnostic>,
}

impl Effects {
    pub fn facts(&self) -> impl Iterator<Item = &str> {
        let needed = self.needs.iter().map(|need| &need.fact);
        self.provides.iter().map(|provision| &provision.fact).chain(needed).map(|fact| &**fact.phrase())
    }

    /// Its disruptions, on one line.
    pub fn disruption(&self) -> Option<String> {
        let texts: Vec<_> = self.disruptions.iter().map(|disruption| &*disruption.text).collect();
        (!texts.is_empty()).then(|| texts.join("; "))
    }
}
