//! What the working directory remembers in `.kprov/`, and the rules that keep it from losing track of its state.

mod choice;
mod copies;
mod files;
pub mod traces;
pub mod workspaces;

pub use choice::{Choice, Moving};
pub use copies::{plain_copies, set_aside};
pub use files::{create, read, write};
