//! Finds what would make a planned machine fail, while the one that it replaces is still there.

use kprov_contract::prelude::*;
use kprov_kit::codes::{BAD_IMAGE, FIXED_SETTING};
use kprov_kit::lost_state;

use super::machine::{MARK, Machine, gib};
use super::package::Package;
use super::schema::{Cloning, Disk, Interface, Ovf, Vm};
use super::source::Placement;
use super::{ova, plan};
use crate::client::{Client, Fault, Vsphere};
use crate::folder::Folder;
use crate::inventory::{Inventory, MACHINE, POOL};

/// A change's index, and its planned machine.
type Step<'a> = (usize, Partial<'a, Vm>);
type Places = HashMap<usize, Placement>;

pub async fn foresee(vsphere: &Vsphere, outlook: &Outlook<'_>) {
    let changes = outlook.changes_of::<Vm>().filter(|(_, change)| change.puts());
    let steps: Vec<Step> = changes.filter_map(|(at, change)| Some((at, change.after()?))).collect();
    let new = Vec::from_iter(steps.iter().copied().filter(|it| outlook.plan.changes[it.0].action != Action::Update));
    let packages = check_packages(outlook, &new).await;
    if steps.is_empty() || !outlook.is_live().await {
        return;
    }
    let ask = async {
        let client = vsphere.client()?;
        let places = find_places(&*client.inventory().await?, outlook, &steps);
        check_names(client, outlook, &new, &places).await?;
        check_sources(client, outlook, &new, &places, &packages).await
    };
    if let Err(error) = ask.await {
        let warning = Diagnostic::warning(format!("could not check the planned machines with vSphere: {error:#}"));
        outlook.report(steps[0].0, warning.help("a mistake in them will show only during apply"));
    }
}

/// The sound packages, by their paths as written.
async fn check_packages<'a>(outlook: &Outlook<'_>, new: &[Step<'a>]) -> HashMap<&'a str, Package> {
    let (mut sound, mut seen) = (HashMap::new(), HashSet::new());
    for (at, planned) in new {
        let Some(how) = planned.items(Vm::OVF_DEPLOY).pop() else { continue };
        let Some(written) = how.text(Ovf::LOCAL_OVF_PATH) else { continue };
        let refuse = |why: anyhow::Error, help: &str| {
            let message = format!("cannot use the OVA {}: {why:#}", how.value(Ovf::LOCAL_OVF_PATH));
            outlook.report(*at, BAD_IMAGE.finding(message).help(help));
        };
        if seen.insert(written) {
            let path = outlook.context(*at).dir().join(written);
            let read = move || Package::read(&path).and_then(|package| package.verify().map(|()| package));
            match async { tokio::task::spawn_blocking(read).await? }.await {
                Ok(package) => drop(sound.insert(written, package)),
                Err(error) => refuse(error, "check the path, or download it again"),
            }
        }
        let capacity = sound.get(written).and_then(Package::first_capacity);
        if let Some(Err(error)) = capacity.map(|bytes| check_room(*planned, 0, bytes / 1024)) {
            refuse(error, "raise the disk's size");
        }
    }
    sound
}

/// A disk cannot be smaller than the one that it is a copy of.
fn check_room(planned: Partial<Vm>, unit: i64, kib: i64) -> Result<()> {
    let disk = planned.items(Vm::DISK).into_iter().find(|disk| disk.known(Disk::UNIT_NUMBER) == Some(unit));
    if let Some(size) = disk.and_then(|disk| disk.known(Disk::SIZE)) {
        let least = gib(kib);
        ensure!(least <= size, "its disk has {least} GiB, and the machine's would have {size}");
    }
    Ok(())
}

/// Where each machine will be, as far as that is known and exists already.
fn find_places(inventory: &Inventory, outlook: &Outlook, steps: &[Step]) -> Places {
    let makes_folders = outlook.changes_of::<Folder>().any(|(_, change)| change.puts());
    let datacenter =
        |vm: Partial<Vm>| inventory.datacenter_of(inventory.get(POOL, vm.text(Vm::RESOURCE_POOL_ID)?).ok()?).ok();
    let mut places = HashMap::new();
    for (at, planned) in steps {
        let (change, name) = (&outlook.plan.changes[*at], planned.value(Vm::NAME));
        let refuse = |finding| outlook.report(*at, outlook.context(*at).at_input("placement", finding));
        if let Some((old, new)) = change.before.as_ref().map(Partial::of).and_then(datacenter).zip(datacenter(*planned))
            && old.moref.id != new.moref.id
        {
            let message = format!("{name} cannot move from the datacenter {:?} to {:?}", old.name, new.name);
            let remedy = "set it back, or migrate the machine in vCenter first";
            if change.action == Action::Update {
                refuse(Diagnostic::error(message).help(remedy));
                continue;
            }
            // An earlier release recorded no datacenter for the cluster's module to compare with.
            if let Some(name) = change.unit.as_ref().map(|unit| format!("{}/placement.datacenter", unit.cluster)) {
                outlook.context(*at).require_consent(FIXED_SETTING, &name, message, remedy).unwrap_or_else(refuse);
            }
        }
        let networks = planned.items(Vm::NETWORK_INTERFACE).into_iter().map(|card| card.value(Interface::NETWORK_ID));
        if networks.chain([Vm::RESOURCE_POOL_ID, Vm::FOLDER].map(|field| planned.value(field))).any(Value::is_unknown) {
            continue;
        }
        match Placement::planned(inventory, *planned) {
            Ok(place) => drop(places.insert(*at, place)),
            Err(_) if makes_folders => {}
            Err(error) => refuse(Diagnostic::error(format!("cannot place {name}: {error:#}"))),
        }
    }
    places
}

/// A machine that has a new one's name and folder, and that state doesn't have, stays in its way.
async fn check_names(client: &Client, outlook: &Outlook<'_>, new: &[Step<'_>], places: &Places) -> Result<()> {
    let unbegun = new.iter().filter(|(at, _)| !outlook.is_resumed(*at));
    let wanted: HashMap<_, _> = unbegun
        .filter_map(|(at, planned)| Some(((&*places.get(at)?.folder.id, planned.text(Vm::NAME)?), *at)))
        .collect();
    let Some(any) = wanted.values().next() else { return Ok(()) };
    let stored = outlook.context(*any).objects::<Vm>();
    let stored: HashSet<_> = stored.iter().filter_map(|vm| vm.view().text(Vm::MOID)).collect();
    for entity in client.list(MACHINE.1).await? {
        let at = wanted.get(&(&*entity.parent, &*entity.name)).filter(|_| !stored.contains(&*entity.moref.id));
        let Some(&at) = at else { continue };
        let Some(machine) = Machine::load(client, &entity.moref).await? else { continue };
        let (maker, afresh) = match machine.setting(MARK) {
            Some(_) => (", which kprov made", "delete the old machines in vSphere, or use another name"),
            None => ("", "use another name, or delete or import that machine"),
        };
        let evidence = format!("there is already a machine called {:?} in that folder{maker}", entity.name);
        outlook.report(at, lost_state::finding(&evidence, afresh));
    }
    Ok(())
}

async fn check_sources(
    client: &Client,
    outlook: &Outlook<'_>,
    new: &[Step<'_>],
    places: &Places,
    packages: &HashMap<&str, Package>,
) -> Result<()> {
    let (mut templates, mut tried) = (HashMap::new(), HashSet::new());
    for (at, planned) in new {
        let refuse = |why| outlook.report(*at, BAD_IMAGE.finding(why).help("correct that, or name another image"));
        if let Some(Block(Some(how))) = planned.known(Vm::CLONE) {
            let uuid = &*how.template_uuid;
            if !templates.contains_key(uuid) {
                templates.insert(uuid.clone(), find_template(client, uuid).await?);
            }
            if let Err(error) = check_clone(client, templates[uuid].as_ref(), *planned, &how) {
                refuse(format!("cannot clone the template: {error}"));
            }
        }
        let network = planned.items(Vm::NETWORK_INTERFACE).first().and_then(|card| card.text(Interface::NETWORK_ID));
        // The server's verdict on a descriptor is the same for every machine in one pool.
        if let Some(Block(Some(how))) = planned.known(Vm::OVF_DEPLOY)
            && let Some((package, place)) = packages.get(how.local_ovf_path.as_str()).zip(places.get(at))
            && place.datastore.is_some()
            && let Some(name) = planned.text(Vm::NAME)
            && tried.insert((planned.value(Vm::OVF_DEPLOY).to_json().to_string(), &place.pool.id))
            && let Err(error) = ova::import_spec(client, place, name, network, &how, package).await
        {
            if !error.is::<ova::Unusable>() && !error.is::<Fault>() {
                return Err(error);
            }
            refuse(format!("cannot use the OVA {}: {error:#}", how.local_ovf_path.shown()));
        }
    }
    Ok(())
}

/// The template, and whether it has a snapshot.
async fn find_template(client: &Client, uuid: &str) -> Result<Option<(Machine, bool)>> {
    let Some(machine) = Machine::by_uuid(client, uuid).await? else { return Ok(None) };
    let snapshot = client.link(&machine.moref, "snapshot/currentSnapshot").await?;
    Ok(Some((machine, snapshot.is_some())))
}

fn check_clone(client: &Client, template: Option<&(Machine, bool)>, planned: Partial<Vm>, how: &Cloning) -> Result<()> {
    ensure!(client.is_vcenter(), "a standalone ESXi host cannot clone, so it needs the OVA");
    let (machine, has_snapshot) =
        template.with_context(|| format!("vSphere has none with the UUID {}", how.template_uuid.shown()))?;
    ensure!(machine.connection() == "connected", "it is {}", machine.connection());
    ensure!(*has_snapshot || !how.linked_clone, "a linked clone needs a template with a snapshot");
    if machine.power() != "off" && !how.linked_clone && !plan::settings(planned, true).is_empty() {
        bail!("it has been booted, so a copy would ignore its Ignition config");
    }
    if let Some((wanted, actual)) = planned.text(Vm::SCSI_TYPE).zip(machine.scsi_type()) {
        ensure!(wanted == actual, "it has a {actual} controller, and `scsi_type` is {wanted}");
    }
    machine.disks().into_iter().try_for_each(|(unit, disk)| check_room(planned, unit, disk.int("capacityInKB")))
}
