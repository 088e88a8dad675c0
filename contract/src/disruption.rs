//! What a step does to a system that is in use. Turns, drains, the quorum guard, consent and the plan all read this.

use super::Code;
use crate::common::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    DataLoss,
    MembershipChange,
    /// A machine stops, for a while or for good. A unit that stays is prepared for it first.
    MachineDown,
    Drain,
    ServiceRestart,
}

impl Harm {
    /// What a block's `disrupts` may say.
    pub const DECLARABLE: [Harm; 4] = [Harm::ServiceRestart, Harm::MachineDown, Harm::MembershipChange, Harm::DataLoss];

    pub fn name(self) -> &'static str {
        match self {
            Harm::DataLoss => "data-loss",
            Harm::MembershipChange => "membership-change",
            Harm::MachineDown => "machine-down",
            Harm::Drain => "drain",
            Harm::ServiceRestart => "service-restart",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disruption {
    pub harm: Harm,
    /// For people: "restarts etcd.service on cp1".
    pub text: String,
    /// The service that it interrupts. A restart that names none may concern any in its unit.
    pub interrupts: Option<Str>,
    pub consent: Option<Consent>,
}

/// Outside a destroy, the plan fails unless this waiver is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent {
    /// `CODE:NAME`
    pub waiver: String,
    /// How to avoid the loss.
    pub remedy: String,
}

impl Disruption {
    pub fn new(harm: Harm, text: impl Into<String>) -> Disruption {
        Disruption { harm, text: text.into(), interrupts: None, consent: None }
    }

    #[must_use]
    pub fn interrupting(self, service: &str) -> Disruption {
        Disruption { interrupts: Some(service.into()), ..self }
    }

    /// It needs the waiver `CODE:NAME`.
    #[must_use]
    pub fn needing_consent(self, code: Code, name: &str, remedy: impl Into<String>) -> Disruption {
        Disruption { consent: Some(Consent { waiver: code.waiver(name), remedy: remedy.into() }), ..self }
    }

    /// Whether it may stop anything that runs in its unit.
    pub fn is_unit_wide(&self) -> bool {
        self.harm == Harm::MachineDown || (self.harm == Harm::ServiceRestart && self.interrupts.is_none())
    }
}
