//! The lab: machines that are systemd containers, on a bridge with a DNS server and a load balancer.
//!
//! [`Network`] and [`Machine`] do the work, and block. The resources are thin wrappers of them.

mod cgroup;
mod container;
mod daemons;
mod devices;
mod firewall;
mod firmware;
mod image;
mod lab;
mod lifecycle;
mod machine;
mod machine_resource;
mod name;
mod network;
mod network_resource;
mod preparation;
mod subnet;
mod system;

use kprov_contract::Registry;
use kprov_contract::prelude::*;

pub use image::Image;
pub use lab::Health;
use lab::Lab;
pub use machine::{Machine, MachineSpec};
use machine_resource::LabMachine;
pub use network::{Network, NetworkSpec, Tsig};
use network_resource::LabNetwork;
pub use preparation::Preparation;

pub fn register(registry: &mut Registry) {
    registry.add("lab", Lab::default);
}

#[async_trait::async_trait]
impl Provider for Lab {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; LabNetwork, LabMachine; image::LabImage)
    }

    async fn configure(&self, _config: &Value, _dir: &std::path::Path) -> Result<()> {
        system::require_root()?;
        if let Err(problem) = Image::find() {
            self.problem.get_or_init(|| problem);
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
