//! Hosts Terraform's providers: programs that speak its plugin protocol, version 5 or 6, over gRPC.

mod configured;
mod data;
mod findings;
mod functions;
mod hosted;
mod messages;
mod output;
mod process;
mod provider;
mod resource;
mod schemas;
mod session;
mod transport;
mod wire;

pub use hosted::open;
