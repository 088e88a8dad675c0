//! Virtual machines on vCenter and on standalone ESXi, through vSphere's SOAP API.

mod client;
mod folder;
mod inventory;
mod lookups;
mod properties;
mod settings;
mod trust;
mod vm;
mod xml;

use kprov_contract::prelude::*;
use kprov_contract::{ReadRequest, Registry};

use client::{Client, Vsphere};
use folder::Folder;
use lookups::{Cluster, Datacenter, Datastore, Host, Network, Pool};
use settings::Settings;
use vm::schema::Vm;

pub fn register(registry: &mut Registry) {
    registry.add("vsphere", Vsphere::default);
}

#[async_trait::async_trait]
impl Provider for Vsphere {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; Folder, Vm; Datacenter, Datastore, Cluster, Pool, Host, Network, vm::Template)
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(Settings::schema())
    }

    async fn configure(&self, config: &Value, dir: &std::path::Path) -> Result<()> {
        let client = Client::connect(Settings::read(config)?.login(dir)?).await?;
        ensure!(self.0.set(client).is_ok(), "the vsphere provider is already configured");
        Ok(())
    }

    fn concurrency(&self) -> usize {
        8
    }

    async fn foresee(&self, outlook: &Outlook) {
        vm::foresee(self, outlook).await;
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let priors: Vec<_> = requests.iter().filter_map(ReadRequest::of).collect();
        let (mut machines, mut seen) = (vm::read_all(self, &priors).await.into_iter(), Vec::new());
        for request in requests {
            seen.push(match request.of::<Vm>().and_then(|_| machines.next()) {
                Some(machine) => machine.map(|found| request.answer(found)),
                None => request.resource.read(&request.ctx, &request.prior).await,
            });
        }
        seen
    }
}
