//! EC2's objects.

pub mod eip;
pub mod instance;
pub mod internet_gateway;
pub mod key_pair;
pub mod listing;
pub mod lookups;
pub mod nat_gateway;
mod permission;
pub mod route;
pub mod route_table;
pub mod rule;
pub mod security_group;
pub mod subnet;
pub mod vpc;
