//! A machine as vSphere reports it, and the attributes that this amounts to.

use std::net::IpAddr;

use ipnet::IpNet;
use kprov_contract::prelude::*;

use super::schema::{Disk, Interface, Vm, is_first_boot, mac};
use crate::client::Client;
use crate::inventory::{DATASTORE, Entity, FOLDER, Inventory, MACHINE, respell, unescape};
use crate::xml::{Moref, Node, Object};

pub const PROPERTIES: &[&str] = &["name", "parent", "resourcePool", "datastore", "config", "runtime", "guest"];

/// The advanced setting that holds a machine's `id` from the moment that it exists.
pub const MARK: &str = "kprov.id";
/// What follows the ID there until an OVA's disks are all uploaded.
pub const UPLOADING: &str = " uploading";

pub const KIB_PER_GIB: i64 = 1 << 20;

pub const ADAPTERS: [(&str, &str); 6] = [
    ("vmxnet3", "VirtualVmxnet3"),
    ("e1000", "VirtualE1000"),
    ("e1000e", "VirtualE1000e"),
    ("vmxnet2", "VirtualVmxnet2"),
    ("vmxnet", "VirtualVmxnet"),
    ("pcnet32", "VirtualPCNet32"),
];

pub const CONTROLLERS: [(&str, &str); 4] = [
    ("pvscsi", "ParaVirtualSCSIController"),
    ("lsilogic", "VirtualLsiLogicController"),
    ("lsilogic-sas", "VirtualLsiLogicSASController"),
    ("buslogic", "VirtualBusLogicController"),
];

#[derive(derive_more::Deref, derive_more::From)]
pub struct Machine(Object);

pub fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Rounded up.
pub fn gib(kib: i64) -> i64 {
    (kib + KIB_PER_GIB - 1) / KIB_PER_GIB
}

fn name_of(table: &[(&'static str, &str)], device: &Node) -> Option<&'static str> {
    table.iter().find(|(_, class)| *class == device.class).map(|(name, _)| *name)
}

impl Machine {
    pub async fn load(client: &Client, moref: &Moref) -> Result<Option<Machine>> {
        Ok(client.properties(moref, PROPERTIES).await?.map(Machine::from))
    }

    pub async fn reload(&self, client: &Client) -> Result<Machine> {
        Machine::load(client, &self.moref).await?.context("the machine has vanished")
    }

    /// Runs a search of the server's index.
    pub async fn search(client: &Client, request: Node) -> Result<Option<Machine>> {
        match client.call(request).await?.moref().filter(|found| found.kind == "VirtualMachine") {
            Some(found) => Machine::load(client, &found).await,
            None => Ok(None),
        }
    }

    pub async fn by_uuid(client: &Client, uuid: &str) -> Result<Option<Machine>> {
        let search = client.service("searchIndex").request("FindByUuid");
        Machine::search(client, search.field("uuid", uuid).field("vmSearch", true)).await
    }

    pub async fn with_uuid(client: &Client, uuid: &str) -> Result<Machine> {
        Machine::by_uuid(client, uuid).await?.with_context(|| format!("no machine has the UUID {uuid:?}"))
    }

    pub async fn by_name(client: &Client, datacenter: Option<&str>, name: &str) -> Result<Machine> {
        let machines = client.list(MACHINE.1).await?;
        let found = client.inventory().await?.choose(MACHINE, machines.iter(), datacenter, Some(name))?;
        Machine::load(client, &found.moref).await?.with_context(|| format!("{name:?} has just been deleted"))
    }

    /// Whether this can be the machine with that `id`. One whose host is lost may show no configuration.
    pub fn is(&self, id: &str) -> bool {
        !self.props.has("config") || self.uuid() == id || self.setting(MARK).is_some_and(|mark| mark.starts_with(id))
    }

    pub fn is_uploading(&self) -> bool {
        self.setting(MARK).is_some_and(|mark| mark.ends_with(UPLOADING))
    }

    pub fn connection(&self) -> &str {
        self.props.str("runtime/connectionState")
    }

    pub fn uuid(&self) -> &str {
        self.props.str("config/uuid")
    }

    pub fn power(&self) -> &'static str {
        match self.props.str("runtime/powerState") {
            "poweredOn" => "on",
            "poweredOff" => "off",
            _ => "suspended",
        }
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        let found = self.props.get("config").each("extraConfig").rfind(|it| it.str("key").eq_ignore_ascii_case(key));
        found.map(|option| option.str("value")).filter(|value| !value.is_empty())
    }

    pub fn devices(&self) -> impl Iterator<Item = &Node> {
        self.props.get("config/hardware").each("device")
    }

    /// The controller of the first SCSI bus.
    pub fn controller(&self) -> Option<&Node> {
        self.devices().find(|device| name_of(&CONTROLLERS, device).is_some() && device.int("busNumber") == 0)
    }

    pub fn scsi_type(&self) -> Option<&'static str> {
        name_of(&CONTROLLERS, self.controller()?)
    }

    /// The disks on that bus by `unit_number`, which skips the controller's own place, 7.
    pub fn disks(&self) -> BTreeMap<i64, &Node> {
        let bus = self.controller().map(|controller| controller.int("key"));
        let disks = self.devices().filter(|it| it.class == "VirtualDisk" && Some(it.int("controllerKey")) == bus);
        disks.map(|disk| (disk.int("unitNumber") - i64::from(disk.int("unitNumber") > 7), disk)).collect()
    }

    /// Persistent volumes, and disks from outside its directory that `vm` doesn't list.
    pub fn borrowed_disks(&self, vm: &Vm) -> Vec<&Node> {
        let home = self.props.str("config/files/vmPathName").rsplit_once('/').map_or("", |(directory, _)| directory);
        let (disks, listed) = (self.disks(), vm.disks().iter());
        let own: Vec<_> = listed.filter_map(|disk| Some(disks.get(&disk.unit_number)?.int("key"))).collect();
        let is_borrowed = |disk: &&Node| {
            let elsewhere =
                !disk.str("backing/fileName").starts_with(&format!("{home}/")) && !own.contains(&disk.int("key"));
            disk.class == "VirtualDisk" && (disk.has("vDiskId") || elsewhere)
        };
        self.devices().filter(is_borrowed).collect()
    }

    pub fn cards(&self) -> Vec<&Node> {
        let cards = self.devices().filter(|device| name_of(&ADAPTERS, device).is_some());
        cards.sorted_by_key(|card| (card.int("unitNumber"), card.int("key"))).collect()
    }

    /// The addresses of its own interfaces, IPv4 first. Bridges and pods inside it don't count.
    pub fn addresses(&self, vm: &Vm) -> Vec<String> {
        let guest = self.props.get("guest");
        let cards = guest.each("net").filter(|card| card.int("deviceConfigId") >= 0);
        let mut reported: Vec<_> = cards.flat_map(|card| card.each("ipAddress")).collect();
        if reported.is_empty() {
            reported.extend(guest.each("ipAddress"));
        }
        let unusable = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "fe80::/10", "::/127"];
        let ignored: Vec<_> = vm.ignored_guest_ips.iter().map(|it| &**it).chain(unusable).filter_map(range).collect();
        let addresses = reported.iter().filter_map(|address| address.text.parse::<IpAddr>().ok());
        let usable = addresses.filter(|it| self.power() == "on" && !ignored.iter().any(|range| range.contains(it)));
        usable.sorted_by_key(IpAddr::is_ipv6).map(|address| address.to_string()).collect()
    }

    /// Fills in the attributes that a template has too. The disks are those that `vm` has, or all if it has none yet.
    pub fn hardware(&self, mut vm: Vm) -> Vm {
        let (config, devices) = (self.props.get("config"), self.disks());
        vm.moid.set(&self.moref.id);
        vm.num_cpus = config.int("hardware/numCPU").max(1);
        vm.num_cores_per_socket = config.int("hardware/numCoresPerSocket").max(1);
        vm.memory = config.int("hardware/memoryMB").max(1);
        vm.guest_id.set(config.str("guestId"));
        vm.firmware.set(config.str("firmware"));
        vm.annotation.set(config.str("annotation"));
        vm.scsi_type.put(self.scsi_type());
        let cards = self.cards().into_iter().enumerate().map(|(at, card)| interface(card, vm.cards().get(at)));
        vm.network_interface = Computed::Known(cards.collect());

        let resized = |it: Disk| Some(Disk { size: gib(devices.get(&it.unit_number)?.int("capacityInKB")), ..it });
        vm.disk = Computed::Known(match vm.disk {
            Computed::Known(listed) => listed.into_iter().filter_map(resized).collect(),
            // Persistent volumes come and go, and aren't the machine's own.
            _ => devices.iter().filter(|(_, it)| !it.has("vDiskId")).map(|(unit, it)| disk(*unit, it)).collect(),
        });

        // Floating addresses come and go, so only the loss of the main one is a change.
        let addresses = self.addresses(&vm);
        if vm.default_ip_address.known().is_none_or(|known| !addresses.is_empty() && !addresses.contains(known)) {
            vm.default_ip_address.put(addresses.first());
            vm.guest_ip_addresses.set(addresses);
        }
        vm
    }

    /// `vm` as the machine is now, in its own spelling wherever that means the same.
    pub fn observe(&self, inventory: &Inventory, mut vm: Vm) -> Result<Vm> {
        let (props, state) = (&self.props, self.connection());
        ensure!(props.has("config") && state == "connected", "vSphere cannot read the machine, which is {state}");

        for (key, wanted) in vm.extra_config.iter_mut().filter(|(key, _)| !is_first_boot(key)) {
            match self.setting(key).unwrap_or_default() {
                actual @ ("TRUE" | "FALSE") if actual.eq_ignore_ascii_case(wanted) => {}
                actual => *wanted = actual.into(),
            }
        }
        if let Ok(parent) = inventory.get(FOLDER, props.str("parent")) {
            respell(&mut vm.folder, inventory.folder_names(parent).get(1..).unwrap_or_default());
        }
        vm.name.value = unescape(props.str("name"));
        vm.resource_pool_id = props.str("resourcePool").into();
        vm.host_system_id = vm.host_system_id.map(|_| props.str("runtime/host").into());
        vm.datastore_id.put(self.datastore(inventory).map(|datastore| &datastore.moref.id));
        vm.cpu_hot_add_enabled = props.flag("config/cpuHotAddEnabled");
        vm.memory_hot_add_enabled = props.flag("config/memoryHotAddEnabled");
        vm.nested_hv_enabled = props.flag("config/nestedHVEnabled");
        vm.enable_disk_uuid = props.flag("config/flags/diskUuidEnabled");
        vm.power_state = self.power().into();
        vm.upload_unfinished.set(self.is_uploading());
        Ok(self.hardware(vm))
    }

    /// The datastore that holds its configuration.
    pub fn datastore<'a>(&self, inventory: &'a Inventory) -> Option<&'a Entity> {
        let used = self.props.get("datastore").children.iter().filter_map(|id| inventory.get(DATASTORE, &id.text).ok());
        let home = self.props.str("config/files/vmPathName");
        used.min_by_key(|datastore| !unescape(home).starts_with(&format!("[{}]", datastore.name)))
    }
}

fn disk(unit_number: i64, device: &Node) -> Disk {
    Disk {
        label: Marked { value: format!("disk{unit_number}"), sensitive: false },
        size: gib(device.int("capacityInKB")),
        unit_number,
        thin_provisioned: device.flag("backing/thinProvisioned"),
        eagerly_scrub: device.flag("backing/eagerlyScrub"),
    }
}

pub fn interface(card: &Node, known: Option<&Interface>) -> Interface {
    let network =
        if card.has("backing/port") { card.str("backing/port/portgroupKey") } else { card.str("backing/network") };
    let actual = card.str("macAddress");
    let spelt = known.and_then(|known| known.mac_address.known()).filter(|spelt| mac(spelt) == mac(actual));
    Interface {
        network_id: network.into(),
        adapter_type: name_of(&ADAPTERS, card).unwrap_or(&card.class).into(),
        use_static_mac: card.str("addressType").eq_ignore_ascii_case("manual"),
        mac_address: spelt.map_or(actual, String::as_str).into(),
    }
}
