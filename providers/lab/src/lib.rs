//! The lab: machines that are systemd containers, on a bridge with a DNS server and a load balancer.
//!
//! [`Network`] and [`Machine`] do the work, and block. The resources are thin wrappers of them.

mod cgroup;
mod container;
mod daemons;
mod devices;
mod firewall;
mod image;
mod image_data;
mod machine;
mod machine_resource;
mod name;
mod network;
mod network_resource;
mod subnet;
mod system;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{DataSource, Draft, Resource};
use kprov_contract::{Observed, Outlook, Provider, Registry};
use kprov_lang::{Diagnostic, Value};

pub use image::Image;
pub use machine::{Machine, MachineSpec};
pub use network::{Network, NetworkSpec, Tsig, data_dir};

pub fn register(registry: &mut Registry) {
    registry.add("lab", Lab::default);
}

/// How a network or machine is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Running,
    /// Its data is there, but something must be started again, for this reason.
    Broken(String),
    Gone,
}

impl Health {
    fn observed(self, object: &Value) -> Observed {
        match self {
            Health::Running => Observed::Present(object.clone()),
            Health::Broken(why) => Observed::Failing(object.clone(), why),
            Health::Gone => Observed::Gone,
        }
    }
}

/// The provider `lab`.
#[derive(Default)]
pub struct Lab {
    readiness: Readiness,
}

/// Why this machine can't start a lab, if it can't. Only `configure` looks, so `validate` passes anywhere.
#[derive(Clone, Default)]
struct Readiness(Arc<OnceLock<Diagnostic>>);

impl Readiness {
    /// Fails the plan of a creation. Deleting needs no image.
    fn check(&self, draft: &Draft) -> Result<(), Diagnostic> {
        self.0.get().filter(|_| draft.prior.is_none()).cloned().map_or(Ok(()), Err)
    }
}

#[async_trait]
impl Provider for Lab {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        vec![
            Arc::new(network_resource::LabNetwork(self.readiness.clone())),
            Arc::new(machine_resource::LabMachine(self.readiness.clone())),
        ]
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        vec![Arc::new(image_data::LabImage)]
    }

    async fn configure(&self, _config: &Value, _dir: &Path) -> Result<()> {
        system::require_root()?;
        if let Err(problem) = Image::find() {
            self.readiness.0.get_or_init(|| problem);
        }
        Ok(())
    }

    async fn foresee(&self, outlook: &Outlook) {
        if outlook.is_live().await {
            network_resource::find_orphans(outlook);
            machine_resource::find_orphans(outlook);
        }
    }

    fn concurrency(&self) -> usize {
        8
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
