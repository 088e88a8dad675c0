//! The configuration spec that takes a machine to its planned object. Elements are in the API's order.

use kprov_contract::prelude::*;

use super::machine::{ADAPTERS, CONTROLLERS, KIB_PER_GIB, MARK, Machine, gib, interface};
use super::schema::{Disk, Vm};
use crate::client::Client;
use crate::inventory::{Inventory, NETWORK, escape};
use crate::xml::Node;

/// An advanced setting. An empty value deletes it.
pub fn option(key: &str, value: &str) -> Node {
    let mut value = Node::leaf("value", value);
    value.class = "string".into();
    Node::new("extraConfig").field("key", key).child(value)
}

pub fn change(operation: &str, file_operation: Option<&str>, device: Node) -> Node {
    let change = Node::new("deviceChange").field("operation", operation).optional("fileOperation", file_operation);
    change.child(device.named("device"))
}

pub fn disk_backing(name: &str, file: &str, disk: &Disk) -> Node {
    Node::of_class(name, "VirtualDiskFlatVer2BackingInfo")
        .field("fileName", file)
        .field("diskMode", "persistent")
        .field("thinProvisioned", disk.thin_provisioned)
        .field("eagerlyScrub", disk.eagerly_scrub)
}

fn changed<T: PartialEq>(planned: T, seen: T) -> Option<T> {
    (planned != seen).then_some(planned)
}

/// Only what differs from `seen`, or `None` if nothing does. `prior` says what kprov may remove.
pub async fn reconfigure(
    client: &Client,
    inventory: &Inventory,
    machine: &Machine,
    prior: Option<&Vm>,
    seen: &Vm,
    planned: &Vm,
) -> Result<Option<Node>> {
    let (id, wanted) = (planned.id.get()?, || planned.settings(false));
    let set = wanted().filter(|(key, value)| seen.extra_config.get(*key).is_none_or(|actual| **actual != **value));
    let unset = prior.into_iter().flat_map(|prior| prior.settings(false)).map(|(key, _)| (key, ""));
    let unset = unset.filter(|(key, _)| !wanted().any(|(kept, _)| kept.eq_ignore_ascii_case(key)));
    let options = set.chain(unset.filter(|(key, _)| machine.setting(key).is_some()));
    let options: Vec<_> = options.map(|(key, value)| option(key, value)).collect();
    let disk_uuid = changed(planned.enable_disk_uuid, seen.enable_disk_uuid);

    let spec = Node::new("spec")
        .copy(machine.props.get("config"), &["changeVersion"])
        .optional("name", changed(planned.name.as_str(), &seen.name).map(escape))
        .optional("uuid", Some(id).filter(|id| machine.uuid() != *id && machine.power() == "off"))
        .optional("guestId", changed(planned.guest_id.known(), seen.guest_id.known()).flatten())
        .optional("annotation", changed(planned.annotation.known(), seen.annotation.known()).flatten())
        .all(disk_uuid.map(|on| Node::new("flags").field("diskUuidEnabled", on)))
        .optional("numCPUs", changed(planned.num_cpus, seen.num_cpus))
        .optional("numCoresPerSocket", changed(planned.num_cores_per_socket, seen.num_cores_per_socket))
        .optional("memoryMB", changed(planned.memory, seen.memory))
        .optional("memoryHotAddEnabled", changed(planned.memory_hot_add_enabled, seen.memory_hot_add_enabled))
        .optional("cpuHotAddEnabled", changed(planned.cpu_hot_add_enabled, seen.cpu_hot_add_enabled))
        .all(disks(inventory, machine, prior, planned)?)
        .all(cards(client, inventory, machine, planned).await?)
        .all(options)
        .all((seen.upload_unfinished.known() == Some(&true)).then(|| option(MARK, id)))
        .optional("firmware", changed(planned.firmware.known(), seen.firmware.known()).flatten())
        .optional("nestedHVEnabled", changed(planned.nested_hv_enabled, seen.nested_hv_enabled));
    Ok(Some(spec).filter(|spec| spec.children.iter().any(|field| field.name != "changeVersion")))
}

fn class_of(table: &[(&str, &'static str)], name: &str) -> &'static str {
    table.iter().find(|(known, _)| *known == name).unwrap_or(&table[0]).1
}

fn disks(inventory: &Inventory, machine: &Machine, prior: Option<&Vm>, planned: &Vm) -> Result<Vec<Node>> {
    // New devices have negative keys: -1 for the controller, -10 down for disks, -100 down for interfaces.
    let (mut changes, existing, wanted) = (Vec::new(), machine.disks(), planned.disks());
    let kind = planned.scsi_type.known().map(String::as_str);
    let bus = machine.controller().map_or(-1, |controller| controller.int("key"));
    if let Some(actual) = machine.scsi_type() {
        let fits = kind.is_none_or(|kind| kind == actual);
        ensure!(fits, "its source has a {actual} controller; set `scsi_type` to that, or leave it out");
    } else if kind.is_some() || !wanted.is_empty() {
        let controller = Node::of_class("device", class_of(&CONTROLLERS, kind.unwrap_or("pvscsi"))).field("key", bus);
        changes.push(change("add", None, controller.field("busNumber", 0).field("sharedBus", "noSharing")));
    }

    for unit in prior.into_iter().flat_map(Vm::disks).map(|disk| disk.unit_number) {
        let dropped = existing.get(&unit).filter(|_| planned.disk_at(unit).is_none());
        let fate = |device: &Node| (!device.has("vDiskId")).then_some("destroy");
        changes.extend(dropped.map(|device| change("remove", fate(device), (*device).clone())));
    }
    for disk in wanted {
        let (unit, capacity) = (disk.unit_number, disk.size * KIB_PER_GIB);
        let Some(device) = existing.get(&unit) else {
            let home = machine.datastore(inventory).context("cannot see the machine's datastore")?;
            let device = Node::of_class("device", "VirtualDisk")
                .field("key", -10 - unit)
                .child(disk_backing("backing", &format!("[{}]", escape(&home.name)), disk))
                .field("controllerKey", bus)
                .field("unitNumber", unit + i64::from(unit >= 7))
                .field("capacityInKB", capacity);
            changes.push(change("add", Some("create"), device));
            continue;
        };
        let (actual, label) = (device.int("capacityInKB"), disk.label.shown());
        let is_own = prior.is_none_or(|prior| prior.disk_at(unit).is_some()) || !device.has("vDiskId");
        ensure!(is_own, "a persistent volume is at the `unit_number` of the disk {label}; choose another");
        ensure!(actual <= capacity, "the disk {label} cannot shrink; raise its `size` to {}", gib(actual));
        // A source's disk need not be whole GiB, and a linked clone's cannot grow at all.
        if capacity - actual >= KIB_PER_GIB {
            let mut device = (*device).clone();
            for field in &mut device.children {
                match field.name.as_str() {
                    "capacityInKB" => field.text = capacity.to_string(),
                    "capacityInBytes" => field.text = (capacity * 1024).to_string(),
                    _ => {}
                }
            }
            changes.push(change("edit", None, device));
        }
    }
    Ok(changes)
}

async fn cards(client: &Client, inventory: &Inventory, machine: &Machine, planned: &Vm) -> Result<Vec<Node>> {
    let (existing, wanted) = (machine.cards(), planned.cards());
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut changes: Vec<_> =
        existing.iter().skip(wanted.len()).map(|card| change("remove", None, (*card).clone())).collect();
    for (at, card) in wanted.iter().enumerate() {
        let old = existing.get(at).copied();
        if old.is_some_and(|old| interface(old, None).is_same(card)) {
            continue;
        }
        let class = class_of(&ADAPTERS, &card.adapter_type);
        let kept = old.filter(|old| old.class == class);
        changes.extend(old.filter(|_| kept.is_none()).map(|old| change("remove", None, old.clone())));

        let device = match kept {
            Some(old) => Node::of_class("device", class).copy(old, &["key", "deviceInfo"]),
            None => Node::of_class("device", class).field("key", -100 - i64::try_from(at)?),
        };
        let link = Node::new("connectable").field("startConnected", true).field("allowGuestControl", true);
        let fixed = card.fixed_mac();
        let device = device
            .child(network_backing(client, inventory, &card.network_id).await?)
            .child(link.field("connected", false))
            .copy(old.unwrap_or(&Node::default()), &["controllerKey", "unitNumber"])
            .field("addressType", if fixed.is_some() { "manual" } else { "generated" })
            .optional("macAddress", fixed);
        changes.push(change(if kept.is_some() { "edit" } else { "add" }, None, device));
    }
    Ok(changes)
}

async fn network_backing(client: &Client, inventory: &Inventory, id: &str) -> Result<Node> {
    let network = inventory.get(NETWORK, id)?;
    Ok(match client.switch_of(&network.moref).await? {
        Some(switch) => Node::of_class("backing", "VirtualEthernetCardDistributedVirtualPortBackingInfo")
            .child(Node::new("port").field("switchUuid", switch).field("portgroupKey", id)),
        None => Node::of_class("backing", "VirtualEthernetCardNetworkBackingInfo")
            .field("deviceName", &network.name)
            .reference("network", &network.moref),
    })
}
