//! Terraform's provisioners: `file`, `remote-exec` and `local-exec`.

mod connection;
mod file;
mod job;
mod local_exec;
mod remote_exec;
mod transcript;

use std::sync::Arc;

use anyhow::{Result, ensure};
use kprov_contract::Registry;
use kprov_lang::Value;

pub fn register(registry: &mut Registry) {
    registry.provisioners.push(Arc::new(file::File));
    registry.provisioners.push(Arc::new(local_exec::LocalExec));
    registry.provisioners.push(Arc::new(remote_exec::RemoteExec));
}

/// An argument that is unknown may yet be null.
fn exactly_one(config: &Value, names: &[&str]) -> Result<()> {
    let given: Vec<_> = names.iter().map(|name| config.attr(name)).filter(|value| !value.is_null()).collect();
    let certain = given.iter().filter(|value| !value.is_unknown()).count();
    ensure!(!given.is_empty() && certain <= 1, "set exactly one of `{}`", names.join("`, `"));
    Ok(())
}
