//! EC2's objects.

mod eip;
mod instance;
mod internet_gateway;
mod key_pair;
pub(crate) mod listing;
mod lookups;
mod nat_gateway;
mod permission;
mod route;
mod route_table;
mod rule;
mod security_group;
mod subnet;
mod vpc;

pub use eip::Eip;
pub(crate) use instance::launches;
pub use instance::schema::*;
pub use internet_gateway::InternetGateway;
pub use key_pair::KeyPair;
pub use lookups::{Ami, Zones};
pub use nat_gateway::NatGateway;
pub use route::Route;
pub use route_table::{Association, RouteTable};
pub use rule::{EgressRule, IngressRule, Rule};
pub use security_group::SecurityGroup;
pub use subnet::Subnet;
pub use vpc::Vpc;
