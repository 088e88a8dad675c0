//! Files, services and commands on hosts that are reached over SSH.

pub(crate) mod arguments;
mod command;
mod file;
mod first_contact;
mod fitness;
pub mod maintenance;
mod occupancy;
mod preflight;
mod provider;
mod refresh;
pub mod remains;
pub(crate) mod script;
mod service;
mod settings;
mod ssh_host;
pub mod takeover;
mod trial;

use kprov_contract::prelude::*;
use kprov_contract::{Precedence, ReadRequest};
use kprov_ssh::SshHost;

pub use arguments::{OnHost, Ordering};
pub use command::HostCommand;
pub use file::HostFile;
pub use fitness::Fitness;
use maintenance::{HostReboot, HostRound, HostUpdate};
pub use preflight::{HostPreflight, HostUpgradeCheck};
pub use provider::HostProvider;
pub use remains::HostRemains;
pub use service::{HostService, Inputs};
pub use settings::HostSettings;
use takeover::{HostHandover, HostTakeover};
pub use trial::HostTrial;

#[async_trait::async_trait]
impl Provider for HostProvider {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(
            self;
            SshHost, HostFile, HostService, HostCommand, HostSettings, HostRemains, HostTrial, HostPreflight,
            HostUpgradeCheck, HostRound, HostUpdate, HostReboot, HostTakeover, HostHandover;
            settings::SettingsCheck
        )
    }

    fn arrange(&self, changes: &[Change]) -> Vec<Precedence> {
        Vec::from_iter(remains::precede_new_hosts(changes))
    }

    fn check(&self, plan: &Plan) -> Vec<Diagnostic> {
        remains::warnings(plan).chain(maintenance::warnings(plan)).chain(takeover::check(plan)).collect()
    }

    async fn foresee(&self, outlook: &Outlook) {
        self.first_contact.foresee(outlook).await;
        occupancy::foresee(&self.pool, outlook).await;
        settings::foresee(&self.pool, outlook).await;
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
        refresh::read_all(&self.pool, requests).await
    }
}
