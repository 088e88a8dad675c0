//! The configuration spec that takes a machine to its planned object. Elements are in the API's order.

use anyhow::{Context as _, Result, ensure};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::machine::{ADAPTERS, CONTROLLERS, KIB_PER_GIB, MARK, Machine, interface};
use super::plan::{mac, same_interface, settings};
use crate::client::Client;
use crate::inventory::{Inventory, NETWORK, escape};
use crate::lookups::switch_of;
use crate::xml::Node;

/// An advanced setting. An empty value deletes it.
pub fn option(key: &str, value: &str) -> Node {
    let mut value = Node::leaf("value", value);
    value.class = "string".into();
    Node::new("extraConfig").field("key", key).child(value)
}

pub fn change(operation: &str, file_operation: Option<&str>, device: Node) -> Node {
    Node::new("deviceChange")
        .field("operation", operation)
        .optional("fileOperation", file_operation)
        .child(device.named("device"))
}

pub fn disk_backing(name: &str, file: &str, disk: &Value) -> Node {
    Node::of_class(name, "VirtualDiskFlatVer2BackingInfo")
        .field("fileName", file)
        .field("diskMode", "persistent")
        .field("thinProvisioned", disk.flag("thin_provisioned"))
        .field("eagerlyScrub", disk.flag("eagerly_scrub"))
}

/// Only what differs from `seen`, or `None` if nothing does. `prior` says what kprov may remove.
pub async fn reconfigure(
    client: &Client,
    inventory: &Inventory,
    machine: &Machine,
    prior: &Value,
    seen: &Value,
    planned: &Value,
) -> Result<Option<Node>> {
    let changed = |name| Some(planned.attr(name)).filter(|value| !value.is_unknown() && *value != seen.attr(name));
    let text = |name| changed(name).and_then(Value::as_str);
    let number = |name| changed(name).and_then(Value::as_i64);
    let switch = |name| changed(name).and_then(Value::as_bool);

    let (id, wanted, actual) = (planned.text("id"), settings(planned, false), settings(seen, false));
    let set = wanted.iter().filter(|(key, value)| actual.get(*key) != Some(value));
    let unset =
        settings(prior, false).into_keys().filter(|key| !wanted.keys().any(|kept| kept.eq_ignore_ascii_case(key)));
    let options = set.map(|(key, value)| option(key, value.as_str().unwrap_or_default()));
    let options: Vec<_> =
        options.chain(unset.filter(|key| machine.setting(key).is_some()).map(|key| option(key, ""))).collect();
    let uploaded = seen.flag("upload_unfinished").then(|| option(MARK, id));

    let spec = Node::new("spec")
        .copy(machine.props.get("config"), &["changeVersion"])
        .optional("name", text("name").map(escape))
        .optional("uuid", Some(id).filter(|id| machine.uuid() != *id && machine.power() == "off"))
        .optional("guestId", text("guest_id"))
        .optional("annotation", text("annotation"))
        .all(switch("enable_disk_uuid").map(|on| Node::new("flags").field("diskUuidEnabled", on)))
        .optional("numCPUs", number("num_cpus"))
        .optional("numCoresPerSocket", number("num_cores_per_socket"))
        .optional("memoryMB", number("memory"))
        .optional("memoryHotAddEnabled", switch("memory_hot_add_enabled"))
        .optional("cpuHotAddEnabled", switch("cpu_hot_add_enabled"))
        .all(disks(inventory, machine, prior, seen, planned)?)
        .all(cards(client, inventory, machine, planned).await?)
        .all(options)
        .all(uploaded)
        .optional("firmware", text("firmware"))
        .optional("nestedHVEnabled", switch("nested_hv_enabled"));
    Ok(Some(spec).filter(|spec| spec.children.iter().any(|field| field.name != "changeVersion")))
}

fn class_of(table: &[(&str, &'static str)], name: &str) -> &'static str {
    table.iter().find(|(known, _)| *known == name).unwrap_or(&table[0]).1
}

fn disks(inventory: &Inventory, machine: &Machine, prior: &Value, seen: &Value, planned: &Value) -> Result<Vec<Node>> {
    // New devices have negative keys: -1 for the controller, -10 down for disks, -100 down for interfaces.
    let (mut changes, existing, wanted) = (Vec::new(), machine.disks(), planned.attr("disk").items());
    let kind = planned.attr("scsi_type").as_str();
    let bus = machine.controller().map_or(-1, |controller| controller.int("key"));
    if bus != -1 {
        let actual = seen.text("scsi_type");
        ensure!(
            kind.is_none_or(|kind| kind == actual),
            "its source has a {actual} controller; set `scsi_type` to that, or leave it out"
        );
    } else if kind.is_some() || !wanted.is_empty() {
        let controller = Node::of_class("device", class_of(&CONTROLLERS, kind.unwrap_or_default()));
        changes.push(change(
            "add",
            None,
            controller.field("key", bus).field("busNumber", 0).field("sharedBus", "noSharing"),
        ));
    }

    for unit in prior.attr("disk").items().iter().map(|disk| disk.int("unit_number")) {
        let dropped = existing.get(&unit).filter(|_| !wanted.iter().any(|disk| disk.int("unit_number") == unit));
        let fate = |device: &Node| (!device.has("vDiskId")).then_some("destroy");
        changes.extend(dropped.map(|device| change("remove", fate(device), (*device).clone())));
    }
    for disk in wanted {
        let (unit, capacity) = (disk.int("unit_number"), disk.int("size") * KIB_PER_GIB);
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
        let (actual, label) = (device.int("capacityInKB"), disk.attr("label"));
        let declared = prior.is_null() || prior.attr("disk").items().iter().any(|old| old.int("unit_number") == unit);
        ensure!(
            declared || !device.has("vDiskId"),
            "a persistent volume is at the `unit_number` of the disk {label}; choose another"
        );
        ensure!(
            actual <= capacity,
            "the disk {label} cannot shrink; raise its `size` to {}",
            (actual - 1) / KIB_PER_GIB + 1
        );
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

async fn cards(client: &Client, inventory: &Inventory, machine: &Machine, planned: &Value) -> Result<Vec<Node>> {
    let (existing, wanted) = (machine.cards(), planned.attr("network_interface").items());
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut changes: Vec<_> =
        existing.iter().skip(wanted.len()).map(|card| change("remove", None, (*card).clone())).collect();
    for (at, card) in wanted.iter().enumerate() {
        let old = existing.get(at).copied();
        if old.is_some_and(|old| same_interface(&interface(old, None), card)) {
            continue;
        }
        let class = class_of(&ADAPTERS, card.text("adapter_type"));
        let kept = old.filter(|old| old.class == class);
        changes.extend(old.filter(|_| kept.is_none()).map(|old| change("remove", None, old.clone())));

        let device = match kept {
            Some(old) => Node::of_class("device", class).copy(old, &["key", "deviceInfo"]),
            None => Node::of_class("device", class).field("key", -100 - i64::try_from(at)?),
        };
        let link = Node::new("connectable")
            .field("startConnected", true)
            .field("allowGuestControl", true)
            .field("connected", false);
        let fixed = mac(card.text("mac_address")).filter(|_| card.flag("use_static_mac"));
        let device = device
            .child(network_backing(client, inventory, card.text("network_id")).await?)
            .child(link)
            .copy(old.unwrap_or(&Node::default()), &["controllerKey", "unitNumber"])
            .field("addressType", if fixed.is_some() { "manual" } else { "generated" })
            .optional("macAddress", fixed);
        changes.push(change(if kept.is_some() { "edit" } else { "add" }, None, device));
    }
    Ok(changes)
}

async fn network_backing(client: &Client, inventory: &Inventory, id: &str) -> Result<Node> {
    let network = inventory.get(NETWORK, id)?;
    Ok(match switch_of(client, &network.moref).await? {
        Some(switch) => Node::of_class("backing", "VirtualEthernetCardDistributedVirtualPortBackingInfo")
            .child(Node::new("port").field("switchUuid", switch).field("portgroupKey", id)),
        None => Node::of_class("backing", "VirtualEthernetCardNetworkBackingInfo")
            .field("deviceName", &network.name)
            .reference("network", &network.moref),
    })
}
