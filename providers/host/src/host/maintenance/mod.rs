//! What `kprov reboot` and `kprov patch` do on hosts. Without their request, these resources only finish a turn that
//! was cut short.
//!
//! A turn has two steps, so that the quorum guard has its say again just before the reboot, however long the first took.

mod condition;
mod hooks;
mod reboot;
mod round;
mod system;
mod update;

pub use condition::{Condition, describe};
pub use hooks::Hooks;
pub use reboot::HostReboot;
pub use round::HostRound;
pub(super) use round::warnings;
pub use update::HostUpdate;
