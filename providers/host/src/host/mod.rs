//! Files, services and commands on hosts that are reached over SSH.

mod arguments;
mod command;
mod file;
mod first_contact;
mod fitness;
mod occupancy;
mod preflight;
mod probe;
pub mod remains;
mod service;
mod ssh_host;
mod trial;
mod upgrade_check;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::join_all;
use kprov_contract::dynamic::Resource;
use kprov_contract::{Change, Plan};
use kprov_contract::{Observed, Outlook, Precedence, Provider, ReadRequest};
use kprov_lang::Diagnostic;
use kprov_ssh::Pool;

pub use arguments::{link_facts, ordering_attributes};

use first_contact::FirstContact;

/// The `sh` function `addresses_of`.
pub const ADDRESSES_OF: &str = include_str!("addresses.sh");

pub struct HostProvider {
    pool: Arc<Pool>,
    first_contact: Arc<FirstContact>,
}

impl HostProvider {
    pub fn new(pool: Arc<Pool>) -> HostProvider {
        HostProvider { pool: pool.patient(), first_contact: Arc::new(FirstContact::new(pool)) }
    }
}

#[async_trait]
impl Provider for HostProvider {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(ssh_host::SshHost { pool: self.pool.clone(), first_contact: self.first_contact.clone() }),
            Arc::new(file::HostFile(self.pool.clone())),
            Arc::new(service::HostService::new(self.pool.clone())),
            Arc::new(command::HostCommand(self.pool.clone())),
            Arc::new(remains::HostRemains(self.pool.clone())),
            Arc::new(trial::HostTrial(self.pool.clone())),
            Arc::new(preflight::HostPreflight(self.pool.clone())),
            Arc::new(upgrade_check::HostUpgradeCheck(self.pool.clone())),
        ]
    }

    fn arrange(&self, changes: &[Change]) -> Vec<Precedence> {
        Vec::from_iter(remains::precede_new_hosts(changes))
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        remains::warnings(plan).collect()
    }

    async fn foresee(&self, outlook: &Outlook) {
        self.first_contact.foresee(outlook).await;
        occupancy::foresee(&self.pool, outlook).await;
    }

    fn memory(&self) -> Option<String> {
        self.first_contact.memory()
    }

    fn recall(&self, memory: &str) {
        self.first_contact.recall(memory);
    }

    /// Each host's own limit is that of its connection.
    fn concurrency(&self) -> usize {
        128
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let is_remains = |request: &ReadRequest| &*request.ctx.address().kind == remains::KIND;
        let (left, live): (Vec<_>, Vec<_>) = requests.iter().partition(|request| is_remains(request));
        let live: Vec<_> = live.iter().map(|request| (&request.ctx, &request.prior)).collect();
        let left = join_all(left.iter().map(|request| request.resource.read(&request.ctx, &request.prior)));
        let (left, live) = tokio::join!(left, probe::read_all(&self.pool, &live));
        let (mut left, mut live) = (left.into_iter(), live.into_iter());
        requests.iter().filter_map(|request| if is_remains(request) { left.next() } else { live.next() }).collect()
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
