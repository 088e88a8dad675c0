//! A step that is under way.

use std::time::Instant;

use kprov_planner::Operation;

pub struct Running {
    pub operation: Operation,
    pub started: Instant,
    pub reminded: Instant,
    pub status: String,
}
