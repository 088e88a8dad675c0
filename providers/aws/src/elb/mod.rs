//! Load balancers and their parts. Each part's ID is its ARN.

pub mod attachment;
pub mod listener;
pub mod load_balancer;
pub mod owning;
pub mod target_group;
