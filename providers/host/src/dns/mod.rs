//! DNS records, by dynamic update (RFC 2136) or in a zone file.

mod backend;
mod foresee;
mod objects;
mod owners;
mod refresh;
mod resources;
pub mod server;
mod writer;
mod zone_file;

use kprov_contract::ReadRequest;
use kprov_contract::prelude::*;

pub use objects::{Record, Tsig, Zone};
pub use writer::Dns;

#[async_trait::async_trait]
impl Provider for Dns {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; Zone, Record)
    }

    fn concurrency(&self) -> usize {
        128
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        refresh::read_all(&self.pool, requests).await
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        foresee::conflicts(plan)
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
