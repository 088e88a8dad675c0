//! The data source `matchbox_boot_disk`: whether a device is the disk that an installed machine runs from.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Type, Value};
use kprov_ssh::{Pool, quote};

use super::{install, stage};

pub struct BootDisk;

#[async_trait]
impl DataSource for BootDisk {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required("install_id", Type::String, "The `id` of a `matchbox_install` in state."),
            Attr::required("disk", Type::String, "A device, by any of its names."),
            Attr::computed("holds_os", Type::Bool, "Whether the OS is on it. False if the machine cannot be asked."),
        ];
        Schema::new("matchbox_boot_disk", "Asks an installed machine whether a device is its OS's disk.", attributes)
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let installs = ctx.objects_untyped(install::KIND);
        let install = installs
            .iter()
            .map(|object| &object.attributes)
            .find(|install| install.attr("install_id") == config.attr("install_id") && install::is_installed(install));
        let ask = async {
            let install = install.context("it is not installed")?;
            let host = Pool::new()
                .host_of_untyped(&stage::login(install).with("host_key", install.attr("host_key").clone()))?;
            // The installer sees to it that no other disk has this partition.
            host.check(&format!("lsblk -nro PARTLABEL -- {} | grep -qx USR-A", quote(config.text("disk")))).await
        };
        let answer = tokio::time::timeout(stage::PROBE_TIMEOUT, ask).await;
        Ok(config.with("holds_os", matches!(answer, Ok(Ok(_)))))
    }
}
