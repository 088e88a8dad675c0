//! The data source `vsphere_virtual_machine`, which is mostly for finding templates.

use kprov_contract::prelude::*;

use super::machine::Machine;
use super::schema::{Disk, Interface, Vm};
use crate::client::Vsphere;

/// Finds a template or a virtual machine.
#[derive(Schema)]
#[schema(data = "vsphere_virtual_machine")]
pub struct Template {
    /// Its name, or the end of its path.
    name: Option<String>,
    /// The folder that it is in.
    folder: Option<String>,
    /// The datacenter to look in.
    datacenter_id: Option<String>,
    /// Its BIOS UUID, in place of a name.
    #[schema(optional)]
    uuid: Computed<String>,
    /// Its BIOS UUID, for `template_uuid`.
    id: Computed<String>,
    /// Its managed object ID.
    moid: Computed<String>,
    /// The kind of guest.
    guest_id: Computed<String>,
    /// `bios` or `efi`.
    firmware: Computed<String>,
    /// Its notes.
    annotation: Computed<String>,
    /// How many virtual processors it has.
    num_cpus: Computed<i64>,
    /// How many of them share a socket.
    num_cores_per_socket: Computed<i64>,
    /// Its memory in MiB.
    memory: Computed<i64>,
    /// Its first SCSI controller.
    scsi_type: Computed<String>,
    /// The disks on that controller, with sizes in GiB.
    #[schema(
        ty = "list(object({ label = string, size = number, unit_number = number, thin_provisioned = bool, eagerly_scrub = bool }))"
    )]
    disks: Computed<Vec<Disk>>,
    /// Its network interfaces.
    #[schema(
        ty = "list(object({ network_id = string, adapter_type = string, use_static_mac = bool, mac_address = string }))"
    )]
    network_interfaces: Computed<Vec<Interface>>,
    /// Their adapter types.
    network_interface_types: Computed<Vec<String>>,
    /// The guest's first address.
    default_ip_address: Computed<String>,
    /// The addresses of its interfaces.
    guest_ip_addresses: Computed<Vec<String>>,
}

impl DataSource<Template> for Vsphere {
    async fn read(&self, _: &Context, config: Template) -> Result<Template> {
        let machine = match (&config.name, config.uuid.known()) {
            (Some(name), None) => {
                let path = config.folder.iter().map(|it| it.trim_end_matches('/')).chain([&**name]).join("/");
                Machine::by_name(self.client()?, config.datacenter_id.as_deref(), &path).await?
            }
            (None, Some(uuid)) => Machine::with_uuid(self.client()?, uuid).await?,
            _ => bail!("set exactly one of `name` and `uuid`"),
        };
        let vm = machine.hardware(Vm::blank()?);
        Ok(Template {
            network_interface_types: Computed::Known(vm.cards().iter().map(|it| it.adapter_type.clone()).collect()),
            uuid: config.uuid.known().map_or(machine.uuid(), String::as_str).into(),
            id: machine.uuid().into(),
            moid: vm.moid,
            guest_id: vm.guest_id,
            firmware: vm.firmware,
            annotation: vm.annotation,
            num_cpus: vm.num_cpus.into(),
            num_cores_per_socket: vm.num_cores_per_socket.into(),
            memory: vm.memory.into(),
            scsi_type: vm.scsi_type,
            disks: vm.disk,
            network_interfaces: vm.network_interface,
            default_ip_address: vm.default_ip_address,
            guest_ip_addresses: vm.guest_ip_addresses,
            ..config
        })
    }
}
