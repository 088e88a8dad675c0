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

pub(crate) use crate::selector::ResourceName;
pub use eject::{Ejection, FileSet, eject};
pub(crate) use files::{Recording, Tree};
pub use git::GitSource;
pub(crate) use load::{git_sources, load, load_alone, load_or_empty};
pub(crate) use module::*;
