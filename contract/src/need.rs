//! What resources provide and need. The planner links the two into semantic edges.

use kprov_lang::Str;

use crate::Fact;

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
