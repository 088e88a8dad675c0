//! A configuration as it was written: modules and their blocks, checked for shape but not evaluated.

mod blocks;
mod eject;
mod files;
mod git;
mod load;
mod module;
mod overrides;
mod provisioners;
mod reader;
mod refactoring;
mod requirements;
mod sources;

pub(crate) use crate::selector::ResourceName;
pub use eject::{Ejection, FileSet, eject};
pub(crate) use files::{Recording, Tree, normalize};
pub use git::GitSource;
pub(crate) use load::{load, load_alone, load_or_empty, module_sources};
pub(crate) use module::*;
pub(crate) use requirements::Route;
pub use sources::{ModuleSource, Receipt, RegistryModule};
