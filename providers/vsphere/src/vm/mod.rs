//! `vsphere_virtual_machine`. However a machine is made, the same steps then bring it to its plan.

mod foresee;
mod guest;
mod machine;
mod ova;
mod package;
mod plan;
pub mod schema;
mod source;
mod spec;
mod template;

use kprov_contract::Argument;
use kprov_contract::prelude::*;
use uuid::Uuid;

use crate::client::{Client, Fault, Vsphere};
use crate::xml::{Moref, Node};
pub use foresee::foresee;
use machine::{Machine, PROPERTIES};
use schema::{Disk, Interface, Vm};
use source::Placement;
pub use template::Template;

impl Resource<Vm> for Vsphere {
    const ATTESTS: bool = true;

    fn plan(&self, draft: &mut Draft<Vm>) -> Result<(), Diagnostic> {
        plan::plan(draft)
    }

    fn claims(&self, vm: Partial<Vm>) -> Vec<Claim> {
        let fixed = vm.items(Vm::NETWORK_INTERFACE).into_iter().filter(|card| card.is(Interface::USE_STATIC_MAC));
        let macs =
            fixed.map(|card| Argument { name: Vm::NETWORK_INTERFACE.name, ..card.argument(Interface::MAC_ADDRESS) });
        let disks = vm.items(Vm::DISK).into_iter().map(|disk| (disk.value(Disk::SIZE), " GiB disk"));
        let size = [(vm.value(Vm::NUM_CPUS), " CPUs"), (vm.value(Vm::MEMORY), " MiB")].into_iter().chain(disks);
        let size = size.map(|(value, words)| (value.clone(), words)).collect();
        let machine = Claim::Machine { size, erased: Erased::OnDeletion };
        macs.map(Claim::Mac).chain([machine, Claim::BootData(vm.argument(Vm::EXTRA_CONFIG))]).collect()
    }

    fn deletion_disrupts(&self, vm: Partial<Vm>) -> Vec<Disruption> {
        vec![Disruption::new(Harm::MachineDown, format!("destroys the machine {} and its disks", vm.value(Vm::NAME)))]
    }

    async fn attest(&self, _: &Context, vm: Vm) -> Result<Poll<String>> {
        Ok(guest::host_keys(&find(self.client()?, &vm).await?.context("the machine has been deleted")?))
    }

    async fn read(&self, _: &Context, prior: Vm) -> Result<Observed<Vm>> {
        read_all(self, &[Partial::of(&prior.to_value())]).await.remove(0)
    }

    async fn create(&self, ctx: &Context, planned: Vm) -> Result<Vm> {
        let (client, vm) = (self.client()?, with_ova_digest(ctx, identified(ctx, planned)?).await?);
        let place = Placement::of(&*client.inventory().await?, &vm)?.with_a_host(client, vm.id.get()?).await?;
        let machine = match make(client, ctx, &place, &vm).await {
            // A task that an earlier run started may have got there first.
            Err(error) if Fault::is(&error, "DuplicateName") => make(client, ctx, &place, &vm).await,
            outcome => outcome,
        }?;
        converge(client, ctx, machine, None, vm).await
    }

    async fn update(&self, ctx: &Context, prior: Vm, planned: Vm) -> Result<Vm> {
        let client = self.client()?;
        let machine =
            find(client, &prior).await?.context("the machine has been deleted since the plan; apply again")?;
        converge(client, ctx, machine, Some(&prior), with_ova_digest(ctx, planned).await?).await
    }

    async fn delete(&self, ctx: &Context, prior: Vm) -> Result<()> {
        let Some(machine) = find(self.client()?, &prior).await? else { return Ok(()) };
        destroy(self.client()?, ctx, &machine, &prior).await
    }

    async fn recover(&self, ctx: &Context, planned: Vm) -> Result<Option<Vm>> {
        let (client, vm) = (self.client()?, identified(ctx, planned)?);
        if let Some(how) = &*vm.clone {
            source::settle(client, ctx, how).await?;
        }
        let (inventory, id) = (client.inventory().await?, vm.id.get()?);
        let found = match (Machine::by_uuid(client, id).await?, Placement::of(&inventory, &vm)) {
            (None, Ok(place)) => place.occupant(client, ctx, &vm).await?,
            (found, _) => found,
        };
        let Some(machine) = found.filter(|it| !it.uuid().is_empty() && it.is(id)) else { return Ok(None) };
        let seen = machine.observe(&inventory, vm.clone())?;
        // A controller that is yet to be added is no reason to replace it.
        Ok(Some(if machine.controller().is_none() { Vm { scsi_type: vm.scsi_type, ..seen } } else { seen }))
    }

    async fn import(&self, _: &Context, id: &str) -> Result<Vm> {
        let client = self.client()?;
        let machine = match Uuid::parse_str(id) {
            Ok(_) => Machine::with_uuid(client, id).await?,
            Err(_) => Machine::by_name(client, None, id).await?,
        };
        ensure!(!machine.props.flag("config/template"), "{id:?} is a template; find it with the data source instead");
        // Only the disks that the configuration goes on to list become kprov's to delete.
        let (disk, uuid) = (Computed::Known(Vec::new()), machine.uuid());
        let vm = Vm { id: uuid.into(), uuid: uuid.into(), imported: true.into(), disk, ..Vm::blank()? };
        machine.observe(&*client.inventory().await?, vm)
    }
}

/// The planned object with its UUID, which comes from the key so that every retry has the same one.
fn identified(ctx: &Context, planned: Vm) -> Result<Vm> {
    let id = Uuid::parse_str(ctx.key())?.to_string();
    Ok(Vm { uuid: id.clone().into(), id: id.into(), ..planned })
}

/// The planned object with the digest of its OVA as that is now, since an earlier step may have written it.
async fn with_ova_digest(ctx: &Context, mut vm: Vm) -> Result<Vm> {
    if vm.ova_digest.is_unknown() {
        let path = vm.ovf_deploy.as_ref().map(|how| ctx.dir().join(&*how.local_ovf_path));
        vm.ova_digest.put(tokio::task::spawn_blocking(move || package::content_digest(&path?)).await?);
    }
    Ok(vm)
}

pub async fn read_all(vsphere: &Vsphere, priors: &[Partial<'_, Vm>]) -> Vec<Result<Observed<Vm>>> {
    let read = async {
        let client = vsphere.client()?;
        client.forget_inventory().await;
        let inventory = client.inventory().await?;
        let ids: Vec<_> = priors.iter().filter_map(|prior| prior.text(Vm::MOID)).collect();
        let (mut listed, mut seen) = (client.properties_of("VirtualMachine", &ids, PROPERTIES).await?, Vec::new());
        for prior in priors {
            let Some(id) = prior.text(Vm::ID) else {
                let error = Diagnostic::error("its record in state has no `id`");
                seen.push(Err(error.help("remove it from state, and import the machine").into()));
                continue;
            };
            let candidate = prior.text(Vm::MOID).and_then(|moid| listed.remove(moid)).map(Machine::from);
            let observe = |machine: Machine| machine.observe(&inventory, prior.decode()?).map(Observed::Present);
            seen.push(confirm(client, candidate, id).await?.map_or(Ok(Observed::Gone), observe));
        }
        anyhow::Ok(seen)
    };
    read.await.unwrap_or_else(|error| priors.iter().map(|_| Err(anyhow!("{error:#}"))).collect())
}

async fn find(client: &Client, vm: &Vm) -> Result<Option<Machine>> {
    let Some(moid) = vm.moid.known() else { return Machine::by_uuid(client, vm.id.get()?).await };
    confirm(client, Machine::load(client, &Moref::new("VirtualMachine", moid)).await?, vm.id.get()?).await
}

/// A machine that is registered anew gets another managed object ID, and hosts reuse those IDs.
async fn confirm(client: &Client, candidate: Option<Machine>, id: &str) -> Result<Option<Machine>> {
    match candidate.filter(|machine| machine.is(id)) {
        Some(machine) => Ok(Some(machine)),
        None => Machine::by_uuid(client, id).await,
    }
}

async fn make(client: &Client, ctx: &Context, place: &Placement, vm: &Vm) -> Result<Machine> {
    if let Some(machine) = place.occupant(client, ctx, vm).await? {
        let (name, ours) = (vm.name.shown(), !machine.uuid().is_empty() && machine.is(vm.id.get()?));
        ensure!(ours, "there is already a machine called {name} in that folder; choose another name, or import it");
        if !machine.is_uploading() {
            return Ok(machine);
        }
        destroy(client, ctx, &machine, vm).await?;
    }
    let made = match (&*vm.clone, &*vm.ovf_deploy) {
        (Some(how), _) => source::clone(client, ctx, place, vm, how).await?,
        (_, Some(how)) => ova::deploy(client, ctx, place, vm, how).await?,
        _ => source::empty(client, ctx, place, vm).await?,
    };
    Machine::load(client, &made).await?.context("the new machine has vanished")
}

fn cold_changes(old: &Vm, new: &Vm) -> Vec<&'static str> {
    plan::cold_changes(Partial::of(&old.to_value()), Partial::of(&new.to_value()))
}

/// What was planned, unless that was left to vSphere to decide.
fn decided<T: Clone>(planned: &Computed<T>, seen: &Computed<T>) -> Computed<T> {
    if planned.is_unknown() { seen.clone() } else { planned.clone() }
}

/// Brings the machine to `planned` from wherever it is. A new one has no `prior`.
async fn converge(client: &Client, ctx: &Context, mut machine: Machine, prior: Option<&Vm>, planned: Vm) -> Result<Vm> {
    let inventory = client.inventory().await?;
    let place = Placement::of(&inventory, &planned)?;
    let mut seen = machine.observe(&inventory, planned.clone())?;
    // The settings that it should lose count too.
    for (key, _) in prior.into_iter().flat_map(|prior| prior.settings(false)) {
        seen.extra_config.entry(key.into()).or_insert_with(|| machine.setting(key).unwrap_or_default().into());
    }
    let target = Vm {
        guest_id: decided(&planned.guest_id, &seen.guest_id),
        firmware: decided(&planned.firmware, &seen.firmware),
        network_interface: decided(&planned.network_interface, &seen.network_interface),
        datastore_id: decided(&planned.datastore_id, &seen.datastore_id),
        ..planned.clone()
    };
    let (was_running, wanted, cold) =
        (machine.power() != "off", planned.power_state == "on", cold_changes(&seen, &target));
    let announced = prior.is_none_or(|prior| prior.power_state != "on" || !cold_changes(prior, &planned).is_empty());
    if was_running && wanted && !cold.is_empty() && !announced {
        bail!("its {} changed since the plan, and that needs a reboot; apply again", cold.join(", "));
    }

    // The spec is checked first, so that a mistake in it costs no downtime.
    spec::reconfigure(client, &inventory, &machine, prior, &seen, &planned).await?;
    let stop = was_running && (!wanted || !cold.is_empty());
    if stop {
        guest::shut_down(client, ctx, &machine, &planned).await?;
        machine = machine.reload(client).await?;
    }
    let changed = async {
        if let Some(spec) = spec::reconfigure(client, &inventory, &machine, prior, &seen, &planned).await? {
            client.task(ctx, "the reconfiguration", machine.moref.request("ReconfigVM_Task").child(spec)).await?;
        }
        if machine.props.str("parent") != place.folder.id {
            let request = place.folder.request("MoveIntoFolder_Task").reference("list", &machine.moref);
            client.task(ctx, "the move", request).await?;
        }
        if (&target.resource_pool_id, &target.host_system_id, &target.datastore_id)
            != (&seen.resource_pool_id, &seen.host_system_id, &seen.datastore_id)
        {
            let spec = migration(&place, &machine, &seen, &planned);
            client.task(ctx, "the migration", machine.moref.request("RelocateVM_Task").child(spec)).await?;
        }
        anyhow::Ok(())
    };
    let mut changed = changed.await;
    // A machine that was running is started again even if its change was refused.
    if wanted && machine.power() != "on" && (changed.is_ok() || stop) {
        changed = changed.and(guest::set_power(client, ctx, &machine, true).await);
    }
    changed?;
    if wanted && (machine.power() != "on" || planned.default_ip_address.is_unknown()) {
        guest::wait_for_address(client, ctx, &machine, &planned).await?;
    }

    // An address that changed in a reboot is drift for the next plan; this one promised the old address.
    let seen = machine.reload(client).await?.observe(&inventory, planned.clone())?;
    Ok(Vm {
        default_ip_address: decided(&planned.default_ip_address, &seen.default_ip_address),
        guest_ip_addresses: decided(&planned.guest_ip_addresses, &seen.guest_ip_addresses),
        moid: decided(&planned.moid, &seen.moid),
        ..seen
    })
}

/// A datastore in the spec would move every attached disk there, so those of others are held in place.
fn migration(place: &Placement, machine: &Machine, seen: &Vm, planned: &Vm) -> Node {
    let mut spec = place.relocation("spec");
    if place.datastore.as_ref().map(|own| &own.moref.id) == seen.datastore_id.known() {
        spec.children.retain(|field| field.name != "datastore");
        return spec;
    }
    let hold =
        |disk: &Node| Node::new("disk").field("diskId", disk.int("key")).copy(disk.get("backing"), &["datastore"]);
    spec.all(machine.borrowed_disks(planned).into_iter().map(hold))
}

async fn destroy(client: &Client, ctx: &Context, machine: &Machine, vm: &Vm) -> Result<()> {
    // vSphere deletes every attached disk, so persistent volumes and disks from elsewhere are detached first.
    let detach: Vec<_> =
        machine.borrowed_disks(vm).into_iter().map(|disk| spec::change("remove", None, disk.clone())).collect();
    ensure!(
        machine.connection() != "disconnected",
        "its ESXi host is disconnected, so it may still be running and cannot be deleted; reconnect the host, or \
         remove the host from vCenter's inventory and apply again"
    );

    if machine.power() != "off" && machine.connection() == "connected" {
        match detach.is_empty() {
            true => guest::set_power(client, ctx, machine, false).await?,
            false => guest::shut_down(client, ctx, machine, vm).await?,
        }
    }
    if !detach.is_empty() {
        let request = machine.moref.request("ReconfigVM_Task").child(Node::new("spec").all(detach));
        client.task(ctx, "the detaching of other disks", request).await?;
    }
    match client.task(ctx, "the deletion", machine.moref.request("Destroy_Task")).await {
        Err(error) if Fault::is(&error, "ManagedObjectNotFound") && find(client, vm).await?.is_none() => Ok(()),
        outcome => outcome.map(drop),
    }
}
