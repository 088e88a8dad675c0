//! The data source `vsphere_virtual_machine`, which is mostly for finding templates.

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Type, Value};

use super::guest;
use super::machine::Machine;
use crate::Session;
use crate::client::Client;
use crate::inventory::{Entity, MACHINE};

pub struct Template(pub(crate) Session);

pub async fn by_name(client: &Client, datacenter: Option<&str>, name: &str) -> Result<Machine> {
    let machines: Vec<Entity> = client.list(MACHINE.1).await?.into_iter().map(Entity::from).collect();
    let found = client.inventory().await?.choose(MACHINE, machines.iter(), datacenter, Some(name))?;
    Machine::load(client, &found.moref).await?.with_context(|| format!("{name:?} has just been deleted"))
}

#[async_trait]
impl DataSource for Template {
    fn schema(&self) -> Schema {
        let (text, result) = (
            |name, doc| Attr::optional(name, Type::String, doc),
            |name, ty, doc| Attr::computed(name, Type::of(ty), doc),
        );
        let disks = "list(object({ label = string, size = number, unit_number = number, thin_provisioned = bool, eagerly_scrub = bool }))";
        let cards =
            "list(object({ network_id = string, adapter_type = string, use_static_mac = bool, mac_address = string }))";
        Schema::new(
            super::KIND,
            "Finds a template or a virtual machine.",
            [
                text("name", "Its name, or the end of its path."),
                text("folder", "The folder that it is in."),
                text("datacenter_id", "The datacenter to look in."),
                text("uuid", "Its BIOS UUID, in place of a name.").or_computed(),
                result("id", "string", "Its BIOS UUID, for `template_uuid`."),
                result("moid", "string", "Its managed object ID."),
                result("guest_id", "string", "The kind of guest."),
                result("firmware", "string", "`bios` or `efi`."),
                result("annotation", "string", "Its notes."),
                result("num_cpus", "number", "How many virtual processors it has."),
                result("num_cores_per_socket", "number", "How many of them share a socket."),
                result("memory", "number", "Its memory in MiB."),
                result("scsi_type", "string", "Its first SCSI controller."),
                result("disks", disks, "The disks on that controller, with sizes in GiB."),
                result("network_interfaces", cards, "Its network interfaces."),
                result("network_interface_types", "list(string)", "Their adapter types."),
                result("default_ip_address", "string", "The guest's first address."),
                result("guest_ip_addresses", "list(string)", "The addresses of its interfaces."),
            ],
        )
    }

    async fn read(&self, _ctx: &Context, config: &Value) -> Result<Value> {
        let client = self.0.client()?;
        let [name, folder, datacenter, uuid] =
            ["name", "folder", "datacenter_id", "uuid"].map(|name| config.attr(name).as_str());
        let machine = match (name, uuid) {
            (Some(name), None) => {
                let path = folder.map_or(name.into(), |folder| format!("{}/{name}", folder.trim_end_matches('/')));
                by_name(client, datacenter, &path).await?
            }
            (None, Some(uuid)) => {
                Machine::by_uuid(client, uuid).await?.with_context(|| format!("no machine has the UUID {uuid:?}"))?
            }
            _ => bail!("set exactly one of `name` and `uuid`"),
        };
        let (hardware, addresses) = (machine.hardware(&Value::null()), guest::addresses(&machine, config));
        let cards = hardware.attr("network_interface");
        let shared = ["guest_id", "firmware", "annotation", "num_cpus", "num_cores_per_socket", "memory", "scsi_type"];
        Ok(config.with_all(shared.map(|name| (name, hardware.attr(name).clone())).into_iter().chain([
            ("id", machine.uuid().into()),
            ("uuid", uuid.unwrap_or(machine.uuid()).into()),
            ("moid", machine.moref.id.as_str().into()),
            ("disks", hardware.attr("disk").clone()),
            ("network_interfaces", cards.clone()),
            ("network_interface_types", Value::strings(cards.items().iter().map(|card| card.text("adapter_type")))),
            ("default_ip_address", addresses.first().cloned().into()),
            ("guest_ip_addresses", Value::strings(addresses)),
        ])))
    }
}
