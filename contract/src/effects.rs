//! What a planned object refers to, and what it means for others. The planner links what objects provide and need
//! into semantic edges.

use crate::common::*;
use crate::{Disruption, Fact, Field, Partial, Ref};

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
    /// Its step interrupts nothing, yet could leave its unit unwell.
    pub takes_turn: bool,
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

#[derive(Clone, Debug)]
pub struct Provision {
    pub fact: Fact,
    /// Two providers of an exclusive fact fail the plan, and an old provider is deleted before a
    /// new one is created.
    pub exclusive: bool,
    /// Whether this step sets off the resources that watch the fact.
    pub triggers: bool,
}

impl Provision {
    /// A fact that several objects may provide, such as a DNS name or a quorum.
    pub fn shared(fact: Fact) -> Provision {
        Provision { fact, exclusive: false, triggers: true }
    }

    /// A fact with one owner, such as a file on a host.
    pub fn exclusive(fact: Fact) -> Provision {
        Provision { exclusive: true, ..Provision::shared(fact) }
    }

    /// Sets off watchers only if `changed`. A file's new mode, for one, restarts nothing.
    #[must_use]
    pub fn triggering(self, changed: bool) -> Provision {
        Provision { triggers: changed, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Need {
    pub fact: Fact,
    /// A provider in the needer's own rollout unit is enough. Otherwise it follows every provider.
    pub any: bool,
    /// The needer is updated whenever a provider is created or updated.
    pub watch: bool,
    /// It only orders steps: the plan doesn't fail when nothing provides it.
    pub optional: bool,
    /// Who needs it, for messages, if the address alone would not say: `etcd.service`.
    pub by: Option<Str>,
}

impl Need {
    pub fn all(fact: Fact) -> Need {
        Need { fact, any: false, watch: false, optional: false, by: None }
    }

    pub fn any(fact: Fact) -> Need {
        Need { any: true, ..Need::all(fact) }
    }

    #[must_use]
    pub fn watched(self) -> Need {
        Need { watch: true, ..self }
    }

    #[must_use]
    pub fn optional(self) -> Need {
        Need { optional: true, ..self }
    }

    #[must_use]
    pub fn by(self, who: impl Into<Str>) -> Need {
        Need { by: Some(who.into()), ..self }
    }
}
