//! Finds where the working directory's state is kept, and notices when that changes.

use std::path::Path;

use anyhow::{Context, Result, bail};
use kprov_lang::Diagnostic;
use kprov_state::Location;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::workdir;

const FILE: &str = "backend.json";
/// Any of these shows that the default backend has been used.
const DEFAULT_FILES: [&str; 3] = ["kprov.state", "kprov.state.journal", "kprov.state.history"];

/// A `backend` block, and the arguments that `init -backend-config` added to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    block: Location,
    pub additions: Map<String, Json>,
}

impl Choice {
    /// What the configuration says now, with the additions that were remembered for that kind of backend.
    pub fn configured() -> Result<Choice> {
        let block = kprov_planner::backend(&crate::session::dir()?)?.map(|(kind, arguments)| Location {
            kind,
            arguments: arguments.to_json().as_object().cloned().unwrap_or_default(),
        });
        let block = block.unwrap_or_default();
        let earlier = workdir::read::<Choice>(FILE)?.filter(|earlier| earlier.block.kind == block.kind);
        Ok(Choice { block, additions: earlier.unwrap_or_default().additions })
    }

    pub fn location(&self) -> Location {
        let mut location = self.block.clone();
        location.arguments.extend(self.additions.clone());
        location
    }

    /// Where this directory kept its state before, if that was somewhere else.
    pub fn moved_from(&self) -> Result<Option<Location>> {
        let earlier = match workdir::read::<Choice>(FILE)? {
            Some(earlier) => earlier,
            None if DEFAULT_FILES.iter().any(|name| Path::new(name).exists()) => Choice::default(),
            None => return Ok(None),
        };
        let (earlier, now) = (earlier.location(), self.location());
        let place = describe(&now)?;
        Ok((earlier != now && describe(&earlier).ok() != Some(place)).then_some(earlier))
    }

    /// Fails if the state has been left behind by a change of backend: a plan would create everything again.
    pub fn check_unmoved(&self) -> Result<()> {
        let Some(earlier) = self.moved_from()? else { return Ok(()) };
        let (from, to) = (describe(&earlier).unwrap_or(earlier.kind), describe(&self.location())?);
        bail!(Diagnostic::error(format!("the backend has changed from {from} to {to}")).help(
            "run `kprov init -migrate-state` to copy the state there, or `kprov init -reconfigure` to use what is there"
        ))
    }

    pub fn remember(&self) -> Result<()> {
        let earlier = workdir::read::<Choice>(FILE)?;
        if earlier.unwrap_or_default() == *self {
            return Ok(());
        }
        workdir::write(FILE, self).context("cannot record which backend is in use")
    }
}

pub fn describe(location: &Location) -> Result<String> {
    location.describe(Path::new("."))
}

/// Where the state is, for every command but `init`.
pub fn location() -> Result<Location> {
    let choice = Choice::configured()?;
    choice.check_unmoved()?;
    Ok(choice.location())
}
