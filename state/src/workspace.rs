//! Workspaces: several states for one configuration, side by side in its backend.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use kprov_lang::Diagnostic;

use crate::{Location, Store};

pub const DEFAULT: &str = "default";
const LONGEST_NAME: usize = 100;

/// A name that is safe in a path, a key and a URL.
pub fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Location {
    /// The same backend's place for a workspace.
    pub fn in_workspace(&self, name: &str) -> Result<Location> {
        if !is_name(name) {
            let rule =
                format!("use up to {LONGEST_NAME} letters, digits, `-`, `_` and `.`, and start with a letter or digit");
            bail!(Diagnostic::error(format!("{name:?} cannot be the name of a workspace")).help(rule));
        }
        Ok(Location { workspace: (name != DEFAULT).then(|| name.into()), ..self.clone() })
    }

    pub fn workspace_name(&self) -> &str {
        self.workspace.as_deref().unwrap_or(DEFAULT)
    }

    /// The names that the backend lists, or `None` if it has no way to.
    pub fn workspaces(&self, dir: &Path) -> Result<Option<BTreeSet<String>>> {
        let listed = self.in_workspace(DEFAULT)?.backend(dir)?.0.workspaces()?;
        Ok(listed.map(|names| names.into_iter().filter(|name| is_name(name)).chain([DEFAULT.into()]).collect()))
    }
}

impl Store {
    /// Whether its workspace has been made. The default one always has.
    pub fn has_workspace(&self) -> bool {
        self.location().workspace.is_none()
            || !self.state().lineage.is_empty()
            || self.condition() != crate::Condition::Whole
    }

    /// A mistyped name must not start a second copy of everything.
    pub fn require_workspace(&self) -> Result<()> {
        if !self.has_workspace() {
            let name = self.location().workspace_name();
            let error = Diagnostic::error(format!("there is no workspace `{name}` at {}", self.describe()));
            bail!(error.help(format!(
                "make it with `kprov workspace new {name}`, or choose another with `kprov workspace select` or TF_WORKSPACE"
            )));
        }
        Ok(())
    }
}
