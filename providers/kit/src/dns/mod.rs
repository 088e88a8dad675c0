//! What every provider of DNS records shares.

pub mod data;
pub mod pruning;
