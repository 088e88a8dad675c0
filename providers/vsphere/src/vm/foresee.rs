//! Finds what would make a planned machine fail, while the one that it replaces is still there.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail, ensure};
use kprov_contract::Action;
use kprov_contract::Outlook;
use kprov_kit::attrs::Attrs;
use kprov_kit::codes::{BAD_IMAGE, FIXED_SETTING};
use kprov_kit::lost_state;
use kprov_lang::{Diagnostic, Value};

use super::machine::{KIB_PER_GIB, MARK, Machine};
use super::package::Package;
use super::source::Placement;
use super::{KIND, ova};
use crate::Session;
use crate::client::{Client, Fault};
use crate::inventory::{Entity, Inventory, MACHINE, POOL};
use crate::xml::Moref;

/// A change's index, and its planned machine.
type Step<'a> = (usize, &'a Value);

pub(crate) async fn foresee(session: &Session, outlook: &Outlook<'_>) {
    let changes = outlook.changes_of_untyped(KIND).filter(|(_, change)| change.puts());
    let steps: Vec<Step> = changes.filter_map(|(at, change)| Some((at, change.after.as_ref()?))).collect();
    let new: Vec<_> =
        steps.iter().copied().filter(|(at, _)| outlook.plan.changes[*at].action != Action::Update).collect();
    let packages = check_packages(outlook, &new).await;
    if steps.is_empty() || !outlook.is_live().await {
        return;
    }
    let ask = async {
        let client = session.client()?;
        let places = find_places(&*client.inventory().await?, outlook, &steps);
        check_names(client, outlook, &new, &places).await?;
        check_sources(client, outlook, &new, &places, &packages).await
    };
    if let Err(error) = ask.await {
        let warning = Diagnostic::warning(format!("could not check the planned machines with vSphere: {error:#}"));
        outlook.report(steps[0].0, warning.help("a mistake in them will show only during apply"));
    }
}

fn source<'a>(machine: &'a Value, block: &str) -> Option<&'a Value> {
    machine.attr(block).items().first().filter(|how| how.is_wholly_known())
}

/// The sound packages, by their paths as written.
async fn check_packages<'a>(outlook: &Outlook<'_>, new: &[Step<'a>]) -> HashMap<&'a str, Package> {
    let (mut sound, mut seen) = (HashMap::new(), HashSet::new());
    for (at, planned) in new {
        let Some(how) = planned.attr("ovf_deploy").items().first() else { continue };
        let Some(written) = how.attr("local_ovf_path").as_str() else { continue };
        let unusable = |why: String, help| {
            BAD_IMAGE.finding(format!("cannot use the OVA {}: {why}", how.attr("local_ovf_path"))).help(help)
        };
        if seen.insert(written) {
            let path = outlook.context(*at).dir().join(written);
            let read = move || Package::read(&path).and_then(|package| package.verify().map(|()| package));
            match async { tokio::task::spawn_blocking(read).await? }.await {
                Ok(package) => drop(sound.insert(written, package)),
                Err(error) => {
                    outlook.report(*at, unusable(format!("{error:#}"), "check the path, or download it again"))
                }
            }
        }
        let capacity = sound.get(written).and_then(Package::first_capacity);
        if let Some(Err(error)) = capacity.map(|bytes| check_room(planned, 0, bytes / 1024)) {
            outlook.report(*at, unusable(error.to_string(), "raise the disk's size"));
        }
    }
    sound
}

/// A disk cannot be smaller than the one that it is a copy of.
fn check_room(planned: &Value, unit: i64, kib: i64) -> Result<()> {
    let disk = planned.attr("disk").items().iter().find(|disk| disk.attr("unit_number").as_i64() == Some(unit));
    if let Some(size) = disk.and_then(|disk| disk.attr("size").as_i64()) {
        let least = (kib + KIB_PER_GIB - 1) / KIB_PER_GIB;
        ensure!(least <= size, "its disk has {least} GiB, and the machine's would have {size}");
    }
    Ok(())
}

/// Where each machine will be, as far as that is known and exists already.
fn find_places(inventory: &Inventory, outlook: &Outlook, steps: &[Step]) -> HashMap<usize, Placement> {
    let makes_folders = outlook.changes_of_untyped("vsphere_folder").any(|(_, change)| change.puts());
    let datacenter =
        |machine: &Value| inventory.datacenter_of(inventory.get(POOL, machine.text("resource_pool_id")).ok()?).ok();
    let mut places = HashMap::new();
    for (at, planned) in steps {
        let change = &outlook.plan.changes[*at];
        let refuse = |finding| outlook.report(*at, outlook.context(*at).at_input("placement", finding));
        if let Some((old, new)) = change.before.as_ref().and_then(datacenter).zip(datacenter(planned))
            && old.moref.id != new.moref.id
        {
            let message =
                format!("{} cannot move from the datacenter {:?} to {:?}", planned.attr("name"), old.name, new.name);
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
        let networks = planned.attr("network_interface").items().iter().map(|card| card.attr("network_id"));
        if networks.chain(["resource_pool_id", "folder"].map(|name| planned.attr(name))).any(Value::is_unknown) {
            continue;
        }
        match Placement::of(inventory, planned) {
            Ok(place) => drop(places.insert(*at, place)),
            Err(_) if makes_folders => {}
            Err(error) => refuse(Diagnostic::error(format!("cannot place {}: {error:#}", planned.attr("name")))),
        }
    }
    places
}

/// A machine that has a new one's name and folder, and that state doesn't have, stays in its way.
async fn check_names(
    client: &Client,
    outlook: &Outlook<'_>,
    new: &[Step<'_>],
    places: &HashMap<usize, Placement>,
) -> Result<()> {
    let unbegun = new.iter().filter(|(at, _)| !outlook.is_resumed(*at));
    let wanted: HashMap<_, _> = unbegun
        .filter_map(|(at, planned)| Some(((&*places.get(at)?.folder.id, planned.attr("name").as_str()?), *at)))
        .collect();
    let Some(any) = wanted.values().next() else { return Ok(()) };
    let stored = outlook.context(*any).objects_untyped(KIND);
    let stored: HashSet<_> = stored.iter().map(|object| object.attributes.text("moid")).collect();
    for entity in client.list(MACHINE.1).await?.into_iter().map(Entity::from) {
        let Some(at) = wanted.get(&(&*entity.parent, &*entity.name)).copied() else { continue };
        if stored.contains(&*entity.moref.id) {
            continue;
        }
        let Some(machine) = Machine::load(client, &Moref::new("VirtualMachine", &entity.moref.id)).await? else {
            continue;
        };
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
    places: &HashMap<usize, Placement>,
    packages: &HashMap<&str, Package>,
) -> Result<()> {
    let (mut templates, mut tried) = (HashMap::new(), HashSet::new());
    for (at, planned) in new {
        if let Some(how) = source(planned, "clone") {
            let uuid = how.text("template_uuid");
            if !templates.contains_key(uuid) {
                templates.insert(uuid, Template::find(client, uuid).await?);
            }
            if let Err(error) = check_clone(client, templates[uuid].as_ref(), planned, how) {
                let finding = BAD_IMAGE.finding(format!("cannot clone the template: {error}"));
                outlook.report(*at, finding.help("correct that, or name another image"));
            }
        }
        // The server's verdict on a descriptor is the same for every machine in one pool.
        if let Some(how) = source(planned, "ovf_deploy")
            && let Some((package, place)) = packages.get(how.text("local_ovf_path")).zip(places.get(at))
            && place.datastore.is_some()
            && planned.attr("name").as_str().is_some()
            && tried.insert((how.to_json().to_string(), &place.pool.id))
            && let Err(error) = ova::import_spec(client, place, planned, how, package).await
        {
            if !error.is::<ova::Unusable>() && !error.is::<Fault>() {
                return Err(error);
            }
            let finding = BAD_IMAGE.finding(format!("cannot use the OVA {}: {error:#}", how.attr("local_ovf_path")));
            outlook.report(*at, finding.help("correct that, or name another image"));
        }
    }
    Ok(())
}

struct Template {
    machine: Machine,
    has_snapshot: bool,
}

impl Template {
    async fn find(client: &Client, uuid: &str) -> Result<Option<Template>> {
        let Some(machine) = Machine::by_uuid(client, uuid).await? else { return Ok(None) };
        let snapshots = client.properties(&machine.moref, &["snapshot"]).await?;
        let has_snapshot = snapshots.is_some_and(|found| found.props.has("snapshot/currentSnapshot"));
        Ok(Some(Template { machine, has_snapshot }))
    }
}

fn check_clone(client: &Client, template: Option<&Template>, planned: &Value, how: &Value) -> Result<()> {
    ensure!(client.is_vcenter(), "a standalone ESXi host cannot clone, so it needs the OVA");
    let Template { machine, has_snapshot } =
        template.with_context(|| format!("vSphere has none with the UUID {}", how.attr("template_uuid")))?;
    let state = machine.props.str("runtime/connectionState");
    ensure!(state == "connected", "it is {state}");
    ensure!(*has_snapshot || !how.flag("linked_clone"), "a linked clone needs a template with a snapshot");
    if machine.power() != "off" && !how.flag("linked_clone") && !super::plan::settings(planned, true).is_empty() {
        bail!("it has been booted, so a copy would ignore its Ignition config");
    }
    let hardware = machine.hardware(&Value::null());
    if let Some((wanted, actual)) = planned.attr("scsi_type").as_str().zip(hardware.attr("scsi_type").as_str()) {
        ensure!(wanted == actual, "it has a {actual} controller, and `scsi_type` is {wanted}");
    }
    machine.disks().into_iter().try_for_each(|(unit, disk)| check_room(planned, unit, disk.int("capacityInKB")))
}
