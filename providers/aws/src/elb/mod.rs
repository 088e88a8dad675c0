//! Load balancers and their parts. Each part's ID is its ARN.

mod attachment;
mod listener;
mod load_balancer;
mod owning;
mod target_group;

pub use attachment::Attachment;
pub use listener::Listener;
pub use load_balancer::LoadBalancer;
pub use target_group::TargetGroup;
