//! State: a versioned snapshot, an append-only journal, and the lock that guards them.
//!
//! This crate knows nothing of providers. It stores objects as self-describing values.

mod address;
pub mod aws;
mod backend;
mod blob;
mod format;
mod gitignore;
mod keys;
mod lock;
mod model;
mod plan_file;
mod private;
mod store;
pub mod terraform;
pub mod workdir;
pub mod workspace;

pub use address::{Address, InstanceKey, ModulePath, mode_prefix};
pub use backend::{Location, S3Access, S3Reader, write_private};
pub use blob::{Blob, Spool};
pub use format::TypedValue;
pub use gitignore::{Owner, keep_from_git};
pub use keys::Keys;
pub use lock::{Lease, LockInfo, Locked};
pub use model::{Dependency, Intent, Object, ObjectKey, Record, State, Unit};
pub use plan_file::PlanFile;
pub use private::Private;
pub use store::{Condition, Recovery, Store, missing_state, read};
