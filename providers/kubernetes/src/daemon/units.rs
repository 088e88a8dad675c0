//! The systemd units behind a gate.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, UnitState, unit_name, with_log};

use super::ready_unless_failed;

/// A daemon that has died this often during one wait is not going to start.
const CRASH_LIMIT: u32 = 5;

/// A gate's own unit, and those beneath it on the same host.
pub struct Daemon {
    pub host: Host,
    pub unit: String,
    /// The lowest first, and the gate's own among them.
    units: Vec<String>,
    /// How long each must have run.
    proof: Duration,
    restarts_at_first: Mutex<HashMap<String, u32>>,
    /// The unit that was last seen in trouble.
    suspect: Mutex<Option<String>>,
}

impl Daemon {
    pub fn new(host: Host, service: &str, units: &[String]) -> Daemon {
        let (unit, mut units) = (unit_name(service), Vec::from_iter(units.iter().map(|unit| unit_name(unit))));
        if !units.contains(&unit) {
            units.push(unit.clone());
        }
        let (restarts_at_first, suspect) = Default::default();
        Daemon { host, unit, units, proof: Duration::ZERO, restarts_at_first, suspect }
    }

    /// Trusts no process until it has run for this long.
    #[must_use]
    pub fn proven_after(self, proof: Duration) -> Daemon {
        Daemon { proof, ..self }
    }

    /// What is wrong with the units now, a crash before anything else. An error means that the host did not say.
    pub async fn trouble(&self) -> Result<Option<Trouble>> {
        let states = self.host.units(&self.units).await?;
        let mut first = self.restarts_at_first.lock();
        let mut troubles = Vec::new();
        for (unit, state) in self.units.iter().zip(states) {
            let crashes = state.restarts.saturating_sub(*first.entry(unit.clone()).or_insert(state.restarts));
            let young = state.age.is_some_and(|age| age < self.proof) && state.kind != "oneshot";
            if !state.is_well() || young {
                troubles.push(Trouble { unit: unit.clone(), state, crashes, proof: self.proof });
            }
        }
        let worst = troubles.into_iter().min_by_key(|trouble| (!trouble.state.is_crashing(), trouble.state.is_well()));
        let suspect = worst.as_ref().filter(|trouble| !trouble.state.is_well());
        *self.suspect.lock() = suspect.map(|trouble| trouble.unit.clone());
        Ok(worst)
    }

    /// Waits until the units run with no restart queued, so that whatever answers is the new process, and `look` is
    /// ready. An error from `look` means "not yet", but a unit that keeps crashing ends the wait.
    pub async fn wait<T, F>(&self, ctx: &Context, what: &str, timeout: Duration, look: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let poll = || async {
            match self.trouble().await {
                Ok(None) => Ok(ready_unless_failed(look().await)),
                Ok(Some(trouble)) if trouble.is_hopeless() => {
                    bail!("{} on {} cannot start: it is {}", trouble.unit, self.host.name(), trouble.state)
                }
                Ok(Some(trouble)) => Ok(Poll::Pending(trouble.to_string())),
                Err(error) => Ok(Poll::Pending(format!("{error:#}"))),
            }
        };
        match ctx.wait_for(what, timeout, poll).await {
            Err(error) => Err(self.with_log(error).await),
            outcome => outcome,
        }
    }

    /// Names the unit whose log explains a failure that systemd doesn't see.
    pub fn blame(&self, unit: &str) {
        *self.suspect.lock() = Some(unit_name(unit));
    }

    /// Adds the log of the unit that is most likely at fault.
    pub async fn with_log(&self, error: anyhow::Error) -> anyhow::Error {
        let suspect = self.suspect.lock().clone();
        with_log(error, &self.host, suspect.as_ref().unwrap_or(&self.unit)).await
    }
}

/// A unit that isn't well, or has yet to show that it stays up.
pub struct Trouble {
    unit: String,
    state: UnitState,
    /// Since the first look.
    crashes: u32,
    proof: Duration,
}

impl Trouble {
    pub fn is_hopeless(&self) -> bool {
        self.crashes >= CRASH_LIMIT
    }
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Trouble { unit, state, proof, .. } = self;
        match () {
            () if state.is_crashing() => write!(f, "{unit} is crashing: it is {state}"),
            () if state.is_well() => write!(f, "{unit} must stay up for {proof:?}"),
            () => write!(f, "{unit} is {state}"),
        }
    }
}
