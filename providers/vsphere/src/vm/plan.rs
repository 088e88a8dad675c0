//! What a change to a machine means: a replacement, a reboot, or neither.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kprov_contract::code::DATA_LOSS;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Disruption, Harm, Need, Provision};
use kprov_ignition as ignition;
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_kit::facts;
use kprov_kit::mac::normalize_mac;
use kprov_lang::{Diagnostic, Type, Value};

use super::{guest, package};
use crate::inventory::{NAME_RULE, is_name, split};

/// Whether the guest reads this key of `extra_config` only at first boot, and may then erase it.
pub fn is_first_boot(key: &str) -> bool {
    ["guestinfo.ignition.config.", "guestinfo.coreos.config."]
        .iter()
        .any(|prefix| key.to_lowercase().starts_with(prefix))
}

/// The first-boot settings of `extra_config`, or the others.
pub fn settings(machine: &Value, first_boot: bool) -> BTreeMap<&str, &Value> {
    let all = machine.attr("extra_config").entries().iter().map(|(key, value)| (&**key, value));
    all.filter(|(key, value)| is_first_boot(key) == first_boot && !value.is_null() && value.as_str() != Some(""))
        .collect()
}

/// A MAC address in lower case with colons.
pub fn mac(text: &str) -> Option<String> {
    normalize_mac(text).ok().filter(|mac| mac.split(':').count() == 6)
}

pub fn same_interface(old: &Value, new: &Value) -> bool {
    ["network_id", "adapter_type", "use_static_mac"].iter().all(|name| old.attr(name) == new.attr(name))
        && (!new.flag("use_static_mac") || mac(old.text("mac_address")) == mac(new.text("mac_address")))
}

/// The arguments whose change cannot be made while the machine runs.
pub fn cold_changes(old: &Value, new: &Value) -> Vec<&'static str> {
    let differs = |name: &str| old.attr(name) != new.attr(name);
    let added_hot = |name, switch| old.flag(switch) && new.int(name) > old.int(name);
    let (old_cards, new_cards) = (old.attr("network_interface").items(), new.attr("network_interface").items());
    let same_cards =
        old_cards.len() == new_cards.len() && old_cards.iter().zip(new_cards).all(|(a, b)| same_interface(a, b));
    let settings_differ = new.attr("extra_config").is_unknown() || settings(old, false) != settings(new, false);
    let special = [
        ("num_cpus", differs("num_cpus") && !added_hot("num_cpus", "cpu_hot_add_enabled")),
        ("memory", differs("memory") && !added_hot("memory", "memory_hot_add_enabled")),
        ("network_interface", !same_cards),
        ("extra_config", settings_differ && new.attr("extra_config_reboot_required").as_bool() != Some(false)),
    ];
    let plain = [
        "num_cores_per_socket",
        "cpu_hot_add_enabled",
        "memory_hot_add_enabled",
        "nested_hv_enabled",
        "enable_disk_uuid",
        "guest_id",
        "firmware",
    ];
    special
        .into_iter()
        .chain(plain.map(|name| (name, differs(name))))
        .filter_map(|(name, cold)| cold.then_some(name))
        .collect()
}

pub fn plan(draft: &mut Draft) -> Result<(), Diagnostic> {
    check_arguments(draft)?;
    check_disks(draft)?;
    plan_interfaces(draft)?;
    if let Some(folder) = draft.get("folder").as_str() {
        draft.needs(Need::all(facts::vsphere_folder("vm", &split(folder).join("/"))).optional());
    }
    let boots = match draft.prior {
        Some(prior) => plan_replacement(draft, prior) || plan_update(draft, prior)?,
        None => {
            if draft.get("ovf_deploy").items().is_empty() && !draft.get("ovf_deploy").is_unknown() {
                draft.set("ova_digest", Value::null());
            }
            draft.set("imported", false);
            draft.set("upload_unfinished", false);
            true
        }
    };
    for fact in draft.facts("provides")? {
        draft.provides(Provision::shared(fact).triggering(boots));
    }
    Ok(())
}

fn check_arguments(draft: &Draft) -> Result<(), Diagnostic> {
    if draft.changes("name") && draft.get("name").as_str().is_some_and(|name| !is_name(name)) {
        return Err(draft.invalid("name", format!("a machine's name has {NAME_RULE}")));
    }
    let cpus = whole_number(draft, "num_cpus", 1..=4096)?.zip(whole_number(draft, "num_cores_per_socket", 1..=4096)?);
    if cpus.is_some_and(|(cpus, cores)| cpus % cores != 0) {
        return Err(draft.invalid("num_cpus", "`num_cpus` must be a multiple of `num_cores_per_socket`"));
    }
    if whole_number(draft, "memory", 4..=1 << 26)?.is_some_and(|memory| memory % 4 != 0) {
        return Err(draft.invalid("memory", "`memory` must be a multiple of 4 MiB"));
    }
    for name in ["shutdown_wait_timeout", "wait_for_guest_net_timeout", "wait_for_guest_ip_timeout"] {
        whole_number(draft, name, -1..=10_000)?;
    }
    if let Some(bad) = draft.planned().texts("ignored_guest_ips").find(|text| guest::range(text).is_none()) {
        return Err(draft.invalid("ignored_guest_ips", format!("{bad:?} is not an address or a range")));
    }
    let [clone, ovf] = ["clone", "ovf_deploy"].map(|name| draft.get(name).items().first());
    if clone.is_some() && ovf.is_some() {
        return Err(draft.invalid("ovf_deploy", "a machine has one source: set `clone` or `ovf_deploy`"));
    }
    if clone.is_some_and(|clone| !clone.attr("timeout").is_unknown() && !(1..=10_000).contains(&clone.int("timeout"))) {
        return Err(draft.invalid("clone", "a clone's `timeout` must be a whole number of minutes from 1 to 10000"));
    }
    if clone.is_none() && !draft.get("clone").is_unknown() && draft.config.attr("datastore_id").is_null() {
        return Err(draft.invalid("datastore_id", "a machine that isn't cloned needs a `datastore_id`"));
    }
    Ok(())
}

fn check_disks(draft: &Draft) -> Result<(), Diagnostic> {
    let mut units = HashSet::new();
    for disk in draft.config.attr("disk").items().iter().filter(|disk| disk.is_wholly_known()) {
        let unit = disk.attr("unit_number").as_i64().filter(|unit| (0..15).contains(unit));
        let problem = if !(1..=63_488).contains(&disk.int("size")) {
            "needs a `size` that is a whole number of GiB, from 1 to 63488"
        } else if !unit.is_some_and(|unit| units.insert(unit)) {
            "needs a `unit_number` of its own, from 0 to 14"
        } else if disk.flag("thin_provisioned") && disk.flag("eagerly_scrub") {
            "needs `thin_provisioned = false` for `eagerly_scrub`"
        } else {
            continue;
        };
        return Err(draft.invalid("disk", format!("the disk {} {problem}", disk.attr("label"))));
    }
    Ok(())
}

/// An address that vSphere chose lasts as long as its interface does.
fn plan_interfaces(draft: &mut Draft) -> Result<(), Diagnostic> {
    let mut planned = Vec::new();
    for (at, card) in draft.config.attr("network_interface").items().iter().enumerate() {
        let address = card.attr("mac_address");
        if card.attr("use_static_mac").as_bool() == Some(address.is_null()) {
            return Err(draft.invalid("network_interface", "set `mac_address` and `use_static_mac = true` together"));
        }
        if address.as_str().is_some_and(|text| mac(text).is_none()) {
            return Err(draft
                .invalid("network_interface", format!("{address} is not a MAC address, such as 00:50:56:01:02:03")));
        }
        let old = draft.prior.and_then(|prior| prior.attr("network_interface").items().get(at));
        planned.push(match old.filter(|old| same_interface(old, card)) {
            Some(old) => old.clone(),
            None if address.is_null() => card.with("mac_address", Value::unknown(Type::String)),
            None => card.clone(),
        });
    }
    if let Some(first) = planned.first() {
        draft.set("network_interface", Value::list(first.ty(), planned));
    }
    Ok(())
}

/// The Ignition config that the machine was given.
fn ignition_config(machine: &Value) -> Option<Vec<u8>> {
    let setting = |key| machine.attr("extra_config").attr(key).as_str();
    let data = setting("guestinfo.ignition.config.data")?;
    match setting("guestinfo.ignition.config.data.encoding") {
        Some("base64") => BASE64_STANDARD.decode(data).ok(),
        _ => Some(data.into()),
    }
}

/// Whether `ignition_digest` lets the machine keep the Ignition config that it booted with.
fn keep_ignition(draft: &mut Draft, prior: &Value) -> bool {
    let (recorded, config) = (prior.attr("ignition_digest").as_str(), ignition_config(prior).unwrap_or_default());
    let same = !draft.get("extra_config").is_unknown()
        && draft.get("ignition_digest").as_str().is_some_and(|wanted| ignition::answers_to(wanted, recorded, &config));
    if same && settings(prior, false) == settings(draft.planned(), false) {
        draft.keep_prior("extra_config");
        draft.keep_prior("ignition_digest");
    }
    same
}

fn ova_path(machine: &Value) -> Option<&Value> {
    machine.attr("ovf_deploy").items().first().map(|how| how.attr("local_ovf_path"))
}

/// The digest of the machine's OVA, if it has one that can be read. Its path starts from `dir`.
pub fn ova_digest(dir: &Path, machine: &Value) -> Option<String> {
    package::content_digest(&dir.join(ova_path(machine)?.as_str()?))
}

/// Whether the machine's OVA is where it was, or has only moved. A new download at the same path is for later machines.
fn keep_ova(draft: &mut Draft, prior: &Value) -> bool {
    let (now, recorded) = (ova_digest(draft.dir, draft.planned()), prior.attr("ova_digest").as_str());
    if now.is_some() && now.as_deref() != recorded {
        draft.set_unknown("ova_digest");
    }
    let Some((old, new)) = ova_path(prior).zip(ova_path(draft.planned())).filter(|(old, new)| old != new) else {
        return true;
    };
    match (recorded.map(str::to_owned).or_else(|| ova_digest(draft.dir, prior)), now) {
        (_, None) => false,
        (Some(before), Some(now)) => before == now,
        (None, Some(_)) => {
            let message = format!("the OVA {old} is gone and its digest was not recorded, so {new} is taken to be it");
            draft.warn(Diagnostic::warning(message).help("if it is another image, -replace the machine"));
            true
        }
    }
}

/// Whether the machine must be replaced.
fn plan_replacement(draft: &mut Draft, prior: &Value) -> bool {
    let (same_digest, same_ova) = (keep_ignition(draft, prior), keep_ova(draft, prior));
    let (planned, imported) = (draft.planned().clone(), prior.flag("imported"));
    let source = |machine: &Value| {
        let clone = machine.attr("clone").items().iter().map(|clone| clone.with("timeout", 0));
        clone
            .chain(machine.attr("ovf_deploy").items().iter().map(|how| how.with("local_ovf_path", "")))
            .collect::<Vec<_>>()
    };
    // Nothing records how an imported machine was made, so the configuration is taken at its word once.
    let mut reasons = Vec::new();
    if (!same_ova || source(prior) != source(&planned)) && !(imported && source(prior).is_empty()) {
        reasons.push(if draft.changes("clone") { "clone" } else { "ovf_deploy" });
    }
    let first_boot = settings(prior, true);
    if !same_digest && first_boot != settings(&planned, true) && !(imported && first_boot.is_empty()) {
        reasons.push("its Ignition config changes, and Ignition runs only at first boot");
    }
    if prior.flag("upload_unfinished") {
        reasons.push("the upload of its OVA was cut short");
    }
    reasons.iter().for_each(|reason| draft.replace(*reason));
    !reasons.is_empty() || draft.changes("replace_trigger") || draft.changes("scsi_type")
}

/// Whether the update boots the machine.
fn plan_update(draft: &mut Draft, prior: &Value) -> Result<bool, Diagnostic> {
    let planned = draft.planned().clone();
    for old in prior.attr("disk").items() {
        let mut disks = planned.attr("disk").items().iter();
        let Some(new) = disks.find(|new| new.attr("unit_number") == old.attr("unit_number")) else {
            let text = format!("deletes the disk {} of {} and its data", old.attr("label"), prior.attr("name"));
            let name = format!("{}/{}", prior.text("name"), old.text("label"));
            let remedy = "to keep it, put its `disk` block back with the same `unit_number`";
            draft.disrupts(Disruption::new(Harm::DataLoss, text).needing_consent(DATA_LOSS, &name, remedy));
            continue;
        };
        if new.attr("size").as_i64().is_some_and(|size| size < old.int("size")) {
            let message = format!("the disk {} has {} GiB and cannot shrink", new.attr("label"), old.int("size"));
            return Err(draft
                .invalid("disk", message)
                .help("set its size back; only a new machine can have a smaller disk"));
        }
        if ["thin_provisioned", "eagerly_scrub"]
            .iter()
            .any(|name| new.attr(name).as_bool().is_some_and(|now| now != old.flag(name)))
        {
            let message = format!("the provisioning of the disk {} cannot change", new.attr("label"));
            return Err(draft.invalid("disk", message).help("keep it, or change `replace_trigger` for a new machine"));
        }
    }

    let (running, wanted) = (prior.text("power_state") == "on", planned.text("power_state") != "off");
    let cold = cold_changes(prior, &planned);
    if running && !wanted {
        draft.disrupts(Disruption::new(Harm::MachineDown, format!("shuts down {}", prior.attr("name"))));
    } else if running && !cold.is_empty() {
        let text = format!("reboots {} to change {}", prior.attr("name"), cold.join(", "));
        draft.disrupts(Disruption::new(Harm::MachineDown, text));
    }
    let awaited = guest::patience(&planned).is_some();
    if wanted && awaited && (cold.contains(&"network_interface") || prior.attr("default_ip_address").is_null()) {
        draft.set("default_ip_address", Value::unknown(Type::String));
        draft.set("guest_ip_addresses", Value::unknown(Type::list(Type::String)));
    }
    Ok(wanted && (!running || !cold.is_empty()))
}
