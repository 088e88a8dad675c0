//! Terraform's provisioners: `file`, `remote-exec` and `local-exec`.

mod connection;
mod file;
mod job;
mod local_exec;
mod remote_exec;
mod transcript;

use std::sync::Arc;

use kprov_contract::Registry;

pub fn register(registry: &mut Registry) {
    registry.provisioners.push(Arc::new(file::File));
    registry.provisioners.push(Arc::new(local_exec::LocalExec));
    registry.provisioners.push(Arc::new(remote_exec::RemoteExec));
}
