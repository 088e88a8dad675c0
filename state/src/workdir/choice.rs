//! Where the working directory's state is kept, and what happens when that changes.

use std::path::Path;

use anyhow::{Context, Result, bail};
use kprov_lang::Diagnostic;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{copies, files, traces, workspaces};
use crate::{Condition, Keys, Location, Store};

const FILE: &str = "backend.json";
/// Any of these shows that the default backend has been used.
const DEFAULT_FILES: [&str; 4] = ["kprov.state", "kprov.state.d", "kprov.state.journal", "kprov.state.history"];

/// A `backend` block, and the arguments that `init -backend-config` added to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    block: Location,
    pub additions: Map<String, Json>,
}

/// What becomes of the state in the backend that was used before.
pub enum Moving {
    Refuse,
    Leave,
    /// With `force`, even over another state or a later one.
    Copy {
        force: bool,
    },
}

impl Choice {
    /// The block, with the additions that were remembered for that kind of backend.
    pub fn of(block: Location) -> Result<Choice> {
        let earlier = files::read::<Choice>(FILE)?.filter(|earlier| earlier.block.kind == block.kind);
        Ok(Choice { block, additions: earlier.unwrap_or_default().additions })
    }

    /// Fails if the state has been left behind by a change of backend: a plan would create everything again.
    pub fn location(&self) -> Result<Location> {
        self.location_of(&workspaces::current()?)
    }

    pub fn location_of(&self, workspace: &str) -> Result<Location> {
        let Some(earlier) = self.moved_from()? else { return self.configured().in_workspace(workspace) };
        let (from, to) = (describe(&earlier).unwrap_or(earlier.kind), describe(&self.configured())?);
        let change = if from == to { "where it keeps workspaces".into() } else { format!("from {from} to {to}") };
        bail!(Diagnostic::error(format!("the backend has changed {change}")).help(
            "run `kprov init -migrate-state` to copy the state there, or `kprov init -reconfigure` to use what is there"
        ))
    }

    fn configured(&self) -> Location {
        let mut location = self.block.clone();
        location.arguments.extend(self.additions.clone());
        location
    }

    /// Where this directory kept its state before, if that was somewhere else.
    fn moved_from(&self) -> Result<Option<Location>> {
        let earlier = match files::read::<Choice>(FILE)? {
            Some(earlier) => earlier,
            None if DEFAULT_FILES.iter().any(|name| Path::new(name).exists()) => Choice::default(),
            None => return Ok(None),
        };
        let (earlier, now) = (earlier.configured(), self.configured());
        let place = describe(&now)?;
        let of_others = |location: &Location| describe(&location.in_workspace("other").ok()?).ok();
        let has_moved = || describe(&earlier).ok() != Some(place) || of_others(&earlier) != of_others(&now);
        Ok((earlier != now && has_moved()).then_some(earlier))
    }

    pub fn remember(&self) -> Result<()> {
        if files::read::<Choice>(FILE)?.unwrap_or_default() == *self {
            return Ok(());
        }
        files::write(FILE, self).context("cannot record which backend is in use")
    }

    /// Makes this the directory's backend. Gives the state that is there, unlocked, with warnings about it.
    pub fn adopt(
        &self,
        moving: Moving,
        lock: impl Fn(&Location, Condition) -> Result<Store>,
        tell: fn(&str),
    ) -> Result<(Store, Vec<Diagnostic>)> {
        match (self.moved_from()?, moving) {
            (Some(earlier), Moving::Copy { force }) => {
                for name in workspaces::list(&earlier)? {
                    if describe(&earlier.in_workspace(&name)?).ok()
                        == Some(describe(&self.configured().in_workspace(&name)?)?)
                    {
                        continue;
                    }
                    let mut source = lock(&earlier.in_workspace(&name)?, Condition::Whole)?;
                    let from = source.describe();
                    if source.state().lineage.is_empty() {
                        tell(&format!("There is no state at {from} to copy."));
                    } else {
                        let mut target = lock(&self.configured().in_workspace(&name)?, Condition::Swapped)?;
                        target.copy_from(&mut source, force, &copies::set_aside(tell))?;
                        tell(&format!("Copied the state from {from} to {}.", target.describe()));
                        tell("The old copy and its history still hold secrets: delete them.");
                        target.close()?;
                    }
                    source.close()?;
                }
            }
            (None, Moving::Copy { .. }) => tell("This directory has used no other backend, so nothing was copied."),
            (_, Moving::Leave) => {}
            (_, Moving::Refuse) => drop(self.location()?),
        }
        let store = Store::unlocked(
            Path::new("."),
            &self.configured().in_workspace(&workspaces::current()?)?,
            Keys::from_environment()?,
            Condition::Damaged,
        )?;
        // Even if the state is lost or damaged, since the commands that mend it must find it.
        self.remember()?;
        let mut warnings = Vec::from_iter(store.tolerate(&[Condition::Older])?);
        traces::check_used(&store)?;
        // A fresh folder with a backup in it is where a restore begins.
        warnings.extend(traces::backup(&store)?.map(Diagnostic::into_warning));
        warnings.extend(
            store.require_workspace().err().and_then(|error| error.downcast().ok()).map(Diagnostic::into_warning),
        );
        traces::note(&store);
        Ok((store, warnings))
    }
}

fn describe(location: &Location) -> Result<String> {
    location.describe(Path::new("."))
}
