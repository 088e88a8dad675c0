//! DNS records, by dynamic update (RFC 2136) or in a zone file.

mod backend;
mod check;
mod foresee;
mod objects;
mod owners;
mod record;
mod refresh;
pub mod server;
mod writer;
mod zone;
mod zone_file;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::Plan;
use kprov_contract::dynamic::Resource;
use kprov_contract::{Observed, Outlook, Provider, ReadRequest};
use kprov_kit::dns::pruning;
use kprov_lang::Diagnostic;
use kprov_ssh::Pool;

pub use objects::{Record, Tsig, Zone};

pub struct Dns {
    pool: Arc<Pool>,
    record: Arc<record::DnsRecord>,
    pruning: Arc<pruning::Pruning>,
}

impl Dns {
    pub fn new(pool: Arc<Pool>) -> Dns {
        let pruning = Arc::<pruning::Pruning>::default();
        Dns { record: Arc::new(record::DnsRecord::new(pool.clone(), pruning.clone())), pool, pruning }
    }
}

#[async_trait]
impl Provider for Dns {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![Arc::new(zone::DnsZone), self.record.clone()]
    }

    fn concurrency(&self) -> usize {
        128
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let is_record = |request: &ReadRequest| &*request.ctx.address().kind == record::KIND;
        let records: Vec<_> = requests.iter().filter(|r| is_record(r)).map(|r| (&r.ctx, &r.prior)).collect();
        let mut seen = refresh::read(&self.pool, &records).await.into_iter();
        let answer = |r: &ReadRequest| {
            is_record(r).then(|| seen.next()).flatten().unwrap_or_else(|| Ok(Observed::Present(r.prior.clone())))
        };
        requests.iter().map(answer).collect()
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        check::record_sets(plan)
    }

    async fn foresee(&self, outlook: &Outlook) {
        foresee::pruned_values(&self.pool, &self.pruning, outlook).await;
    }

    fn memory(&self) -> Option<String> {
        self.pruning.memory()
    }

    fn recall(&self, memory: &str) {
        self.pruning.recall(memory);
    }
}
