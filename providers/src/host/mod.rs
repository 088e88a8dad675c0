//! Files, services and commands on hosts that are reached over SSH.

mod arguments;
mod command;
mod file;
mod fitness;
mod occupancy;
mod preflight;
mod probe;
mod service;
mod ssh_host;
mod trial;
pub(crate) mod unit_file;
mod upgrade_check;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_planner::provider::{Observed, Outlook, Provider, ReadRequest, Resource};

pub(crate) use arguments::{link_facts, ordering_attributes, with_log};

pub(crate) use service::RECORDS;

use crate::ssh::Pool;

/// The `sh` function `addresses_of`.
pub(crate) const ADDRESSES_OF: &str = include_str!("addresses.sh");

pub struct HostProvider {
    pool: Arc<Pool>,
}

impl HostProvider {
    pub fn new(pool: Arc<Pool>) -> HostProvider {
        HostProvider { pool: pool.patient() }
    }
}

#[async_trait]
impl Provider for HostProvider {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(ssh_host::SshHost(self.pool.clone())),
            Arc::new(file::HostFile(self.pool.clone())),
            Arc::new(service::HostService::new(self.pool.clone())),
            Arc::new(command::HostCommand(self.pool.clone())),
            Arc::new(trial::HostTrial(self.pool.clone())),
            Arc::new(preflight::HostPreflight(self.pool.clone())),
            Arc::new(upgrade_check::HostUpgradeCheck(self.pool.clone())),
        ]
    }

    async fn foresee(&self, outlook: &Outlook) {
        occupancy::foresee(&self.pool, outlook).await;
    }

    /// Each host's own limit is that of its connection.
    fn concurrency(&self) -> usize {
        128
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let objects: Vec<_> = requests.iter().map(|request| (&request.ctx, &request.prior)).collect();
        probe::read_all(&self.pool, &objects).await
    }
}

/// A script that stops at the first failure and has the functions of `lib.sh`.
fn script(body: &str) -> String {
    format!("set -e\n{}\n{body}", include_str!("lib.sh"))
}

/// The value of a `key=value` line that a script printed, or nothing.
fn field<'a>(text: &'a str, key: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
}

/// The values of all the lines with that key.
fn fields<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}
