//! What `kprov init` fetches, plugins and modules, and the check that an installed plugin is the one that was locked.

mod archive;
mod git;
mod hashes;
mod installed;
mod lock;
mod mirrors;
mod modules;
mod offer;
mod providers;
mod registry;
mod settings;
mod signature;
mod staging;
mod web;

pub use installed::locate;
pub use lock::LockFile;
pub use modules::fetch_modules;
pub use providers::Installer;
pub use settings::Settings;
