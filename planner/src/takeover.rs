//! Taking over from Terraform.

use anyhow::{Result, bail};
use kprov_state::Store;

use crate::common::*;
use crate::migrate::terraform_manages_objects;
use crate::{Engine, Migration, Options};

const TERRAFORM_STATE: &str = "terraform.tfstate";

/// Stores the objects of a Terraform state that kprov can manage.
pub fn import(engine: &Engine, store: &mut Store, terraform_state: &[u8]) -> Result<Migration> {
    store.check_keys()?;
    let migration = engine.migrate(store.state(), terraform_state)?;
    if !migration.adopted.is_empty() {
        store.commit(&migration.records)?;
    }
    Ok(migration)
}

/// From no state, an apply would make everything that Terraform has made here a second time. An import makes
/// nothing, and a restore brings a state with it.
pub fn refuse_to_start_afresh(store: &Store, options: &Options) -> Result<()> {
    let (state, workspace) = (store.state(), store.location().workspace.as_ref());
    let selected = std::fs::read_to_string(".terraform/environment").ok().map(|name| name.trim().to_owned());
    let selected = selected.filter(|name| name != kprov_state::workspace::DEFAULT && workspace.is_none());
    let theirs = workspace
        .or(selected.as_ref())
        .map_or(TERRAFORM_STATE.into(), |name| format!("{TERRAFORM_STATE}.d/{name}/{TERRAFORM_STATE}"));
    // A workspace is made with a state that has nothing in it.
    let is_new = state.lineage.is_empty() || (workspace.is_some() && state.edition == 0 && state.is_empty());
    let manages = |path: &&str| match std::fs::read(path) {
        Ok(bytes) => terraform_manages_objects(&bytes),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    };
    let mut places = workspace.is_none().then_some(TERRAFORM_STATE).into_iter().chain([&*theirs]);
    if is_new
        && options.imports.is_empty()
        && options.edited.is_none()
        && let Some(theirs) = places.find(manages)
    {
        let problem = format!("kprov has no state yet, so it knows nothing of the objects in {theirs}");
        bail!(Diagnostic::error(problem).help(format!(
            "an apply would create them again. Adopt them with `kprov state import-terraform {theirs}`, \
             or move that file away"
        )));
    }
    Ok(())
}
