//! A machine as vSphere reports it, and the attributes that this amounts to.

use anyhow::{Context as _, Result, ensure};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::{guest, plan};
use crate::client::Client;
use crate::folder;
use crate::inventory::{DATASTORE, Entity, FOLDER, Inventory, unescape};
use crate::properties::Object;
use crate::xml::{Moref, Node};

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

/// Arguments, and where `config` has them.
const NUMBERS: [(&str, &str); 3] = [
    ("num_cpus", "hardware/numCPU"),
    ("num_cores_per_socket", "hardware/numCoresPerSocket"),
    ("memory", "hardware/memoryMB"),
];
const SWITCHES: [(&str, &str); 4] = [
    ("cpu_hot_add_enabled", "cpuHotAddEnabled"),
    ("memory_hot_add_enabled", "memoryHotAddEnabled"),
    ("nested_hv_enabled", "nestedHVEnabled"),
    ("enable_disk_uuid", "flags/diskUuidEnabled"),
];
const TEXTS: [(&str, &str); 3] = [("guest_id", "guestId"), ("firmware", "firmware"), ("annotation", "annotation")];

pub struct Machine {
    pub moref: Moref,
    pub props: Node,
}

impl From<Object> for Machine {
    fn from(Object { moref, props }: Object) -> Machine {
        Machine { moref, props }
    }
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
        Machine::search(
            client,
            Client::request("FindByUuid", &client.service("searchIndex")).field("uuid", uuid).field("vmSearch", true),
        )
        .await
    }

    /// Whether this can be the object's machine. One whose host is lost may show no configuration.
    pub fn is(&self, object: &Value) -> bool {
        let id = object.text("id");
        !self.props.has("config") || self.uuid() == id || self.setting(MARK).is_some_and(|mark| mark.starts_with(id))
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
        let found =
            self.props.get("config").each("extraConfig").rfind(|option| option.str("key").eq_ignore_ascii_case(key));
        found.map(|option| option.str("value")).filter(|value| !value.is_empty())
    }

    pub fn devices(&self) -> impl Iterator<Item = &Node> {
        self.props.get("config/hardware").each("device")
    }

    /// The controller of the first SCSI bus.
    pub fn controller(&self) -> Option<&Node> {
        self.devices().find(|device| name_of(&CONTROLLERS, device).is_some() && device.int("busNumber") == 0)
    }

    /// The disks on that bus by `unit_number`, which skips the controller's own place, 7.
    pub fn disks(&self) -> std::collections::BTreeMap<i64, &Node> {
        let bus = self.controller().map(|controller| controller.int("key"));
        let disks =
            self.devices().filter(|device| device.class == "VirtualDisk" && Some(device.int("controllerKey")) == bus);
        disks.map(|disk| (disk.int("unitNumber") - i64::from(disk.int("unitNumber") > 7), disk)).collect()
    }

    /// Persistent volumes, and disks from outside its directory that `object` doesn't list.
    pub fn borrowed_disks(&self, object: &Value) -> Vec<&Node> {
        let home = self.props.str("config/files/vmPathName").rsplit_once('/').map_or("", |(directory, _)| directory);
        let (disks, listed) = (self.disks(), object.attr("disk").items().iter());
        let own: Vec<_> = listed.filter_map(|disk| Some(disks.get(&disk.int("unit_number"))?.int("key"))).collect();
        let is_borrowed = |disk: &&Node| {
            let elsewhere =
                !disk.str("backing/fileName").starts_with(&format!("{home}/")) && !own.contains(&disk.int("key"));
            disk.class == "VirtualDisk" && (disk.has("vDiskId") || elsewhere)
        };
        self.devices().filter(is_borrowed).collect()
    }

    pub fn cards(&self) -> Vec<&Node> {
        let mut cards: Vec<_> = self.devices().filter(|device| name_of(&ADAPTERS, device).is_some()).collect();
        cards.sort_by_key(|card| (card.int("unitNumber"), card.int("key")));
        cards
    }

    /// The attributes that a template has too. The disks are those that `object` has, or all if it has none yet.
    pub fn hardware(&self, object: &Value) -> Value {
        let config = self.props.get("config");
        let numbers = NUMBERS.map(|(name, path)| (name, config.int(path).max(1).into()));
        let texts = TEXTS.map(|(name, path)| (name, config.str(path).into()));
        let known = object.attr("network_interface").items();
        let cards = self.cards().into_iter().enumerate().map(|(at, card)| interface(card, known.get(at)));
        let known = object.attr("disk");
        let disks = self.disks().into_iter().filter_map(|(unit, device)| {
            let size = ((device.int("capacityInKB") + KIB_PER_GIB - 1) / KIB_PER_GIB).into();
            if !known.is_null() && !known.is_unknown() {
                return Some(known.items().iter().find(|disk| disk.int("unit_number") == unit)?.with("size", size));
            }
            // Persistent volumes come and go, and aren't the machine's own.
            (!device.has("vDiskId")).then(|| {
                Value::object([
                    ("label", format!("disk{unit}").into()),
                    ("size", size),
                    ("unit_number", unit.into()),
                    ("thin_provisioned", device.flag("backing/thinProvisioned").into()),
                    ("eagerly_scrub", device.flag("backing/eagerlyScrub").into()),
                ])
            })
        });
        let mut disks: Vec<Value> = disks.collect();
        disks.sort_by_key(|disk| {
            known.items().iter().position(|other| other.attr("unit_number") == disk.attr("unit_number"))
        });
        object.with_all(numbers.into_iter().chain(texts).chain([
            ("scsi_type", self.controller().and_then(|controller| name_of(&CONTROLLERS, controller)).into()),
            ("network_interface", Value::tuple(cards)),
            ("disk", Value::tuple(disks)),
        ]))
    }

    /// `object` as the machine is now, in the object's own spelling wherever that means the same.
    pub fn observe(&self, inventory: &Inventory, object: &Value) -> Result<Value> {
        let (props, state) = (&self.props, self.props.str("runtime/connectionState"));
        ensure!(props.has("config") && state == "connected", "vSphere cannot read the machine, which is {state}");

        let switches = SWITCHES.map(|(name, path)| (name, props.get("config").flag(path).into()));
        let settings = object.attr("extra_config").map_children(|key, wanted| match (key, wanted.as_str()) {
            (kprov_lang::Step::Key(key), Some(text)) if !plan::is_first_boot(&key) => {
                match self.setting(&key).unwrap_or_default() {
                    actual if actual == text => wanted.clone(),
                    actual @ ("TRUE" | "FALSE") if actual.eq_ignore_ascii_case(text) => wanted.clone(),
                    actual => Value::from(actual).marked(wanted.marks()),
                }
            }
            _ => wanted.clone(),
        });
        let folder = match inventory.get(FOLDER, props.str("parent")) {
            Ok(parent) => {
                folder::spell(inventory.folder_names(parent).get(1..).unwrap_or_default(), object.attr("folder"))
            }
            Err(_) => object.attr("folder").clone(),
        };
        let host = object.attr("host_system_id").as_str().map(|_| props.str("runtime/host"));
        let mut seen = self.hardware(object).with_all(switches.into_iter().chain([
            ("moid", self.moref.id.as_str().into()),
            ("name", unescape(props.str("name")).into()),
            ("folder", folder),
            ("resource_pool_id", props.str("resourcePool").into()),
            ("host_system_id", host.into()),
            ("datastore_id", self.datastore(inventory).map(|datastore| datastore.moref.id.as_str()).into()),
            ("extra_config", settings),
            ("power_state", self.power().into()),
            ("upload_unfinished", self.setting(MARK).is_some_and(|mark| mark.ends_with(UPLOADING)).into()),
        ]));

        // Floating addresses come and go, so only the loss of the main one is a change.
        let (addresses, known) = (guest::addresses(self, object), object.attr("default_ip_address"));
        if known.as_str().is_none_or(|known| !addresses.is_empty() && !addresses.iter().any(|address| address == known))
        {
            seen = seen
                .with("default_ip_address", addresses.first().cloned())
                .with("guest_ip_addresses", Value::strings(addresses));
        }
        Ok(seen)
    }

    /// The datastore that holds its configuration.
    pub fn datastore<'a>(&self, inventory: &'a Inventory) -> Option<&'a Entity> {
        let used = self.props.get("datastore").children.iter().filter_map(|id| inventory.get(DATASTORE, &id.text).ok());
        let home = self.props.str("config/files/vmPathName");
        used.min_by_key(|datastore| !unescape(home).starts_with(&format!("[{}]", datastore.name)))
    }
}

pub fn interface(card: &Node, known: Option<&Value>) -> Value {
    let network =
        if card.has("backing/port") { card.str("backing/port/portgroupKey") } else { card.str("backing/network") };
    let actual = card.str("macAddress");
    let spelt = known.map(|known| known.text("mac_address")).filter(|spelt| plan::mac(spelt) == plan::mac(actual));
    Value::object([
        ("network_id", network.into()),
        ("adapter_type", name_of(&ADAPTERS, card).into()),
        ("use_static_mac", card.str("addressType").eq_ignore_ascii_case("manual").into()),
        ("mac_address", spelt.unwrap_or(actual).into()),
    ])
}
