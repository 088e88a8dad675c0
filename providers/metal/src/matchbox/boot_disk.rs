//! The data source `matchbox_boot_disk`: whether a device is the disk that an installed machine runs from.

use kprov_contract::prelude::*;
use kprov_ssh::{Pool, quote};

use super::owners::Install;
use super::session::Matchbox;
use super::stage;

/// Asks an installed machine whether a device is its OS's disk.
#[derive(Schema)]
#[schema(data = "matchbox_boot_disk")]
pub struct BootDisk {
    /// The `id` of a `matchbox_install` in state.
    install_id: String,
    /// A device, by any of its names.
    disk: String,
    /// Whether the OS is on it. False if the machine cannot be asked.
    holds_os: Computed<bool>,
}

impl DataSource<BootDisk> for Matchbox {
    async fn read(&self, ctx: &Context, config: BootDisk) -> Result<BootDisk> {
        let all = ctx.objects::<Install>();
        let named = all.iter().filter(|install| install.view().text(Install::INSTALL_ID) == Some(&config.install_id));
        let install = named.filter_map(|install| install.decode().ok()).find(Install::is_installed);
        let ask = async {
            let install = install.context("it is not installed")?;
            let host = Pool::new().host_of(&stage::login(&install, install.host_key.clone())?)?;
            // The installer sees to it that no other disk has this partition.
            host.check(&format!("lsblk -nro PARTLABEL -- {} | grep -qx USR-A", quote(&config.disk))).await
        };
        let answer = tokio::time::timeout(stage::PROBE_TIMEOUT, ask).await;
        Ok(BootDisk { holds_os: matches!(answer, Ok(Ok(_))).into(), ..config })
    }
}
