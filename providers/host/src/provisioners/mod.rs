//! Terraform's provisioners: `file`, `remote-exec` and `local-exec`.

mod connection;
mod file;
mod job;
mod local_exec;
mod remote_exec;
mod transcript;

pub use file::File;
pub use local_exec::LocalExec;
pub use remote_exec::RemoteExec;
