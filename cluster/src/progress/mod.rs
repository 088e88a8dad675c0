//! Where each node stands during an apply, worked out from the plan and the events. It reads no clock and prints nothing.

mod layout;
mod order;
mod stage;
#[cfg(test)]
mod tests;
mod tracker;

pub use stage::Stage;
pub use tracker::{Line, News, Phase, Tracker};
