//! SSH: one connection per host, carrying all of its scripts and tunnels.

mod attempt;
mod connect;
mod dialer;
mod driver;
mod failure;
mod host;
mod key;
mod known_hosts;
mod link;
mod login;
mod native;
mod pin;
mod pool;
mod relay;
mod shell;
mod ssh_host;
mod systemd;

pub use dialer::{Dialer, Stream};
pub use failure::Failure;
pub use host::{Host, Output, detached, quote};
pub use key::{HostKey, check_private_key};
pub use known_hosts::KnownHosts;
pub use pin::Pin;
pub use pool::Pool;
pub use shell::find_host;
pub use ssh_host::{Bastion, SshHost};
pub use systemd::{RECORDS, UnitState, unit_name, with_log};
