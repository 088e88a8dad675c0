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
pub fn refuse_to_start_afresh(state: &State, options: &Options) -> Result<()> {
    let manages = || match std::fs::read(TERRAFORM_STATE) {
        Ok(bytes) => terraform_manages_objects(&bytes),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    };
    if state.lineage.is_empty() && options.imports.is_empty() && options.edited.is_none() && manages() {
        let problem = format!("kprov has no state yet, so it knows nothing of the objects in {TERRAFORM_STATE}");
        bail!(Diagnostic::error(problem).help(format!(
            "an apply would create them again. Adopt them with `kprov state import-terraform {TERRAFORM_STATE}`, \
             or move that file away"
        )));
    }
    Ok(())
}
