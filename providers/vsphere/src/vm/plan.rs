//! What a change to a machine means: a replacement, a reboot, or neither.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kprov_contract::code::DATA_LOSS;
use kprov_contract::prelude::*;

use super::machine::range;
use super::package::content_digest;
use super::schema::{Cloning, Disk, Interface, Ovf, Vm, is_first_boot, mac};
use crate::inventory::{NAME_RULE, is_name, split};

/// Like [`Vm::settings`], with those that are unknown.
pub fn settings(vm: Partial<'_, Vm>, first_boot: bool) -> Vec<&(Str, Value)> {
    let all = vm.value(Vm::EXTRA_CONFIG).entries().iter();
    all.filter(|(key, it)| is_first_boot(key) == first_boot && !it.is_null() && it.as_str() != Some("")).collect()
}

fn same_interface(old: Partial<Interface>, new: Partial<Interface>) -> bool {
    matches!((old.decode(), new.decode()), (Ok(old), Ok(new)) if old.is_same(&new))
}

/// The arguments whose change cannot be made while the machine runs.
pub fn cold_changes(old: Partial<Vm>, new: Partial<Vm>) -> Vec<&'static str> {
    let unless = |name, harmless: bool| (!harmless && old.whole().attr(name) != new.whole().attr(name)).then_some(name);
    let resized = |field: Field<Vm, i64>, hot| unless(field.name, old.is(hot) && new.known(field) > old.known(field));
    let (before, after) = (old.items(Vm::NETWORK_INTERFACE), new.items(Vm::NETWORK_INTERFACE));
    let same_cards = before.len() == after.len() && before.iter().zip(after).all(|(a, b)| same_interface(*a, b));
    let same_settings = !new.value(Vm::EXTRA_CONFIG).is_unknown() && settings(old, false) == settings(new, false);
    let changes = [
        resized(Vm::NUM_CPUS, Vm::CPU_HOT_ADD_ENABLED),
        resized(Vm::MEMORY, Vm::MEMORY_HOT_ADD_ENABLED),
        unless(Vm::NETWORK_INTERFACE.name, same_cards),
        unless(Vm::EXTRA_CONFIG.name, same_settings || new.known(Vm::EXTRA_CONFIG_REBOOT_REQUIRED) == Some(false)),
        unless(Vm::NUM_CORES_PER_SOCKET.name, false),
        unless(Vm::CPU_HOT_ADD_ENABLED.name, false),
        unless(Vm::MEMORY_HOT_ADD_ENABLED.name, false),
        unless(Vm::NESTED_HV_ENABLED.name, false),
        unless(Vm::ENABLE_DISK_UUID.name, false),
        unless(Vm::GUEST_ID.name, false),
        unless(Vm::FIRMWARE.name, false),
    ];
    changes.into_iter().flatten().collect()
}

pub fn plan(draft: &mut Draft<Vm>) -> Result<(), Diagnostic> {
    check_arguments(draft)?;
    check_disks(draft)?;
    plan_interfaces(draft)?;
    if let Some(folder) = draft.text(Vm::FOLDER).map(split) {
        draft.needs(Need::all(facts::vsphere_folder("vm", &folder.join("/"))).optional());
    }
    let boots = match draft.prior() {
        Some(prior) => plan_replacement(draft, prior) || plan_update(draft, prior)?,
        None => {
            if draft.items(Vm::OVF_DEPLOY).is_empty() && !draft.value(Vm::OVF_DEPLOY).is_unknown() {
                draft.set_value(Vm::OVA_DIGEST, Value::null());
            }
            draft.set(Vm::IMPORTED, false);
            draft.set(Vm::UPLOAD_UNFINISHED, false);
            true
        }
    };
    for fact in draft.require(Vm::PROVIDES)? {
        draft.provides(Provision::shared(fact).triggering(boots));
    }
    Ok(())
}

fn check_arguments(draft: &Draft<Vm>) -> Result<(), Diagnostic> {
    if draft.changes(Vm::NAME) && draft.text(Vm::NAME).is_some_and(|name| !is_name(name)) {
        return Err(draft.invalid(Vm::NAME, format!("a machine's name has {NAME_RULE}")));
    }
    if draft.known(Vm::NUM_CPUS).zip(draft.known(Vm::NUM_CORES_PER_SOCKET)).is_some_and(|(all, each)| all % each != 0) {
        return Err(draft.invalid(Vm::NUM_CPUS, "`num_cpus` must be a multiple of `num_cores_per_socket`"));
    }
    if draft.known(Vm::MEMORY).is_some_and(|memory| memory % 4 != 0) {
        return Err(draft.invalid(Vm::MEMORY, "`memory` must be a multiple of 4 MiB"));
    }
    if let Some(bad) = draft.planned().texts(Vm::IGNORED_GUEST_IPS).find(|text| range(text).is_none()) {
        return Err(draft.invalid(Vm::IGNORED_GUEST_IPS, format!("{bad:?} is not an address or a range")));
    }
    let clone = draft.items(Vm::CLONE).pop();
    if clone.is_some() && !draft.items(Vm::OVF_DEPLOY).is_empty() {
        return Err(draft.invalid(Vm::OVF_DEPLOY, "a machine has one source: set `clone` or `ovf_deploy`"));
    }
    let timeout = clone.map(|clone| clone.value(Cloning::TIMEOUT)).filter(|timeout| !timeout.is_unknown());
    if timeout.is_some_and(|timeout| !matches!(timeout.as_i64(), Some(1..=10_000))) {
        return Err(draft.invalid(Vm::CLONE, "a clone's `timeout` must be a whole number of minutes from 1 to 10000"));
    }
    if clone.is_none() && !draft.value(Vm::CLONE).is_unknown() && draft.config().value(Vm::DATASTORE_ID).is_null() {
        return Err(draft.invalid(Vm::DATASTORE_ID, "a machine that isn't cloned needs a `datastore_id`"));
    }
    Ok(())
}

fn check_disks(draft: &Draft<Vm>) -> Result<(), Diagnostic> {
    let mut units = BTreeSet::new();
    for disk in draft.config().items(Vm::DISK).into_iter().filter(|disk| disk.whole().is_wholly_known()) {
        let problem = if !matches!(disk.known(Disk::SIZE), Some(1..=63_488)) {
            "needs a `size` that is a whole number of GiB, from 1 to 63488"
        } else if !disk.known(Disk::UNIT_NUMBER).is_some_and(|unit| (0..15).contains(&unit) && units.insert(unit)) {
            "needs a `unit_number` of its own, from 0 to 14"
        } else if disk.is(Disk::THIN_PROVISIONED) && disk.is(Disk::EAGERLY_SCRUB) {
            "needs `thin_provisioned = false` for `eagerly_scrub`"
        } else {
            continue;
        };
        return Err(draft.invalid(Vm::DISK, format!("the disk {} {problem}", disk.value(Disk::LABEL))));
    }
    Ok(())
}

/// An address that vSphere chose lasts as long as its interface does.
fn plan_interfaces(draft: &mut Draft<Vm>) -> Result<(), Diagnostic> {
    let (old, mut planned) = (draft.prior().map_or(Vec::new(), |it| it.items(Vm::NETWORK_INTERFACE)), Vec::new());
    let invalid = |message: &str| Err(draft.invalid(Vm::NETWORK_INTERFACE, message));
    for (at, card) in draft.config().items(Vm::NETWORK_INTERFACE).into_iter().enumerate() {
        let address = card.value(Interface::MAC_ADDRESS);
        if card.known(Interface::USE_STATIC_MAC) == Some(address.is_null()) {
            return invalid("set `mac_address` and `use_static_mac = true` together");
        }
        if address.as_str().is_some_and(|text| mac(text).is_none()) {
            return invalid(&format!("{address} is not a MAC address, such as 00:50:56:01:02:03"));
        }
        let unknown = Value::unknown(kprov_lang::Type::String);
        planned.push(match old.get(at).filter(|old| same_interface(**old, card)) {
            Some(old) => old.whole().clone(),
            None if address.is_null() => card.whole().with(Interface::MAC_ADDRESS.name, unknown),
            None => card.whole().clone(),
        });
    }
    if let Some(first) = planned.first() {
        draft.set_value(Vm::NETWORK_INTERFACE, Value::list(first.ty(), planned));
    }
    Ok(())
}

/// The Ignition config that the machine was given.
fn ignition_config(vm: Partial<Vm>) -> Option<Vec<u8>> {
    let setting = |key| vm.value(Vm::EXTRA_CONFIG).get(key)?.as_str();
    let data = setting("guestinfo.ignition.config.data")?;
    match setting("guestinfo.ignition.config.data.encoding") {
        Some("base64") => BASE64_STANDARD.decode(data).ok(),
        _ => Some(data.into()),
    }
}

/// Whether `ignition_digest` lets the machine keep the Ignition config that it booted with.
fn keep_ignition(draft: &mut Draft<Vm>, prior: Partial<Vm>) -> bool {
    let (recorded, config) = (prior.text(Vm::IGNITION_DIGEST), ignition_config(prior).unwrap_or_default());
    let same = !draft.value(Vm::EXTRA_CONFIG).is_unknown()
        && draft.text(Vm::IGNITION_DIGEST).is_some_and(|wanted| kprov_ignition::answers_to(wanted, recorded, &config));
    if same && settings(prior, false) == settings(draft.planned(), false) {
        draft.keep_prior(Vm::EXTRA_CONFIG);
        draft.keep_prior(Vm::IGNITION_DIGEST);
    }
    same
}

/// Whether the machine's OVA is where it was, or has only moved. A new download at the same path is for later machines.
fn keep_ova(draft: &mut Draft<Vm>, prior: Partial<Vm>) -> bool {
    let path = |vm: Partial<Vm>| vm.items(Vm::OVF_DEPLOY).pop().map(|how| how.value(Ovf::LOCAL_OVF_PATH).clone());
    let (old, new, dir) = (path(prior), path(draft.planned()), draft.dir);
    let digest = |path: &Value| content_digest(&dir.join(path.as_str()?));
    let (now, recorded) = (new.as_ref().and_then(digest), prior.known(Vm::OVA_DIGEST));
    if now.is_some() && now != recorded {
        draft.set_unknown(Vm::OVA_DIGEST);
    }
    let Some((old, new)) = old.zip(new).filter(|(old, new)| old != new) else { return true };
    let before = recorded.or_else(|| digest(&old));
    if now.is_some() && before.is_none() {
        let message = format!("the OVA {old} is gone and its digest was not recorded, so {new} is taken to be it");
        draft.warn(Diagnostic::warning(message).help("if it is another image, -replace the machine"));
    }
    now.is_some() && (before.is_none() || before == now)
}

/// What the machine is made from, without the arguments that may change.
fn source(vm: Partial<Vm>) -> Vec<Value> {
    let clone = vm.items(Vm::CLONE).pop().map(|how| how.whole().with(Cloning::TIMEOUT.name, 0));
    let ovf = vm.items(Vm::OVF_DEPLOY).pop().map(|how| how.whole().with(Ovf::LOCAL_OVF_PATH.name, ""));
    clone.into_iter().chain(ovf).collect()
}

/// Whether the machine must be replaced.
fn plan_replacement(draft: &mut Draft<Vm>, prior: Partial<Vm>) -> bool {
    let (same_digest, same_ova) = (keep_ignition(draft, prior), keep_ova(draft, prior));
    // Nothing records how an imported machine was made, so the configuration is taken at its word once.
    let (imported, first_boot, mut reasons) = (prior.is(Vm::IMPORTED), settings(prior, true), Vec::new());
    if (!same_ova || source(prior) != source(draft.planned())) && !(imported && source(prior).is_empty()) {
        reasons.push(if draft.changes(Vm::CLONE) { Vm::CLONE.name } else { Vm::OVF_DEPLOY.name });
    }
    if !same_digest && first_boot != settings(draft.planned(), true) && !(imported && first_boot.is_empty()) {
        reasons.push("its Ignition config changes, and Ignition runs only at first boot");
    }
    if prior.is(Vm::UPLOAD_UNFINISHED) {
        reasons.push("the upload of its OVA was cut short");
    }
    reasons.iter().for_each(|reason| draft.replace_because(*reason));
    !reasons.is_empty() || draft.changes(Vm::REPLACE_TRIGGER) || draft.changes(Vm::SCSI_TYPE)
}

/// Whether the update boots the machine.
fn plan_update(draft: &mut Draft<Vm>, prior: Partial<Vm>) -> Result<bool, Diagnostic> {
    let (vm, name) = (prior.decode()?, prior.value(Vm::NAME));
    for old in vm.disks() {
        let mut disks = draft.items(Vm::DISK).into_iter();
        let Some(new) = disks.find(|new| new.known(Disk::UNIT_NUMBER) == Some(old.unit_number)) else {
            let text = format!("deletes the disk {} of {name} and its data", old.label.shown());
            let waiver = format!("{}/{}", *vm.name, *old.label);
            let remedy = "to keep it, put its `disk` block back with the same `unit_number`";
            draft.disrupts(Disruption::new(Harm::DataLoss, text).needing_consent(DATA_LOSS, &waiver, remedy));
            continue;
        };
        let label = new.value(Disk::LABEL);
        if new.known(Disk::SIZE).is_some_and(|size| size < old.size) {
            let error = draft.invalid(Vm::DISK, format!("the disk {label} has {} GiB and cannot shrink", old.size));
            return Err(error.help("set its size back; only a new machine can have a smaller disk"));
        }
        let flips = |field, was: bool| new.known::<bool>(field) == Some(!was);
        if flips(Disk::THIN_PROVISIONED, old.thin_provisioned) || flips(Disk::EAGERLY_SCRUB, old.eagerly_scrub) {
            let error = draft.invalid(Vm::DISK, format!("the provisioning of the disk {label} cannot change"));
            return Err(error.help("keep it, or change `replace_trigger` for a new machine"));
        }
    }

    let (running, wanted) = (vm.power_state == "on", draft.text(Vm::POWER_STATE) != Some("off"));
    let cold = cold_changes(prior, draft.planned());
    if running && !wanted {
        draft.disrupts(Disruption::new(Harm::MachineDown, format!("shuts down {name}")));
    } else if running && !cold.is_empty() {
        draft.disrupts(Disruption::new(Harm::MachineDown, format!("reboots {name} to change {}", cold.join(", "))));
    }
    let awaited = draft.known(Vm::WAIT_FOR_GUEST_NET_TIMEOUT).max(draft.known(Vm::WAIT_FOR_GUEST_IP_TIMEOUT)) > Some(0);
    if wanted && awaited && (cold.contains(&Vm::NETWORK_INTERFACE.name) || vm.default_ip_address.known().is_none()) {
        draft.set_unknown(Vm::DEFAULT_IP_ADDRESS);
        draft.set_unknown(Vm::GUEST_IP_ADDRESSES);
    }
    Ok(wanted && (!running || !cold.is_empty()))
}
