//! `vsphere_virtual_machine`. However a machine is made, the same steps then bring it to its plan.

mod foresee;
mod guest;
mod machine;
mod ova;
mod package;
mod plan;
mod schema;
mod source;
mod spec;
mod template;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Context, Disruption, Harm, Observed, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Value};
use uuid::Uuid;

use super::Session;
use super::client::{Client, Fault};
use super::properties::TASK_TIMEOUT;
use super::xml::{Moref, Node};
pub(super) use foresee::foresee;
use machine::{MARK, Machine, PROPERTIES, UPLOADING};
use source::Placement;
pub use template::Template;

pub const KIND: &str = "vsphere_virtual_machine";

pub struct VirtualMachine(pub(super) Session);

#[async_trait]
impl Resource for VirtualMachine {
    fn schema(&self) -> Schema {
        schema::schema()
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        plan::plan(draft)
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        vec![Disruption::new(Harm::MachineDown, format!("destroys the machine {} and its disks", prior.attr("name")))]
    }

    fn attests(&self) -> bool {
        true
    }

    async fn attest(&self, _ctx: &Context, machine: &Value) -> Result<Poll<String>> {
        Ok(guest::host_keys(&find(self.0.client()?, machine).await?.context("the machine has been deleted")?))
    }

    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        read_all(&self.0, &[prior]).await.remove(0)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let (client, planned) = (self.0.client()?, with_ova_digest(ctx, &identified(ctx, planned)?).await?);
        let place = Placement::of(&*client.inventory().await?, &planned)?.with_a_host(client, &planned).await?;
        let machine = match make(client, ctx, &place, &planned).await {
            // A task that an earlier run started may have got there first.
            Err(error) if Fault::is(&error, "DuplicateName") => make(client, ctx, &place, &planned).await,
            outcome => outcome,
        }?;
        converge(client, ctx, machine, &Value::null(), &planned).await
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let client = self.0.client()?;
        let machine = find(client, prior).await?.context("the machine has been deleted since the plan; apply again")?;
        converge(client, ctx, machine, prior, &with_ova_digest(ctx, planned).await?).await
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let client = self.0.client()?;
        match find(client, prior).await? {
            Some(machine) => destroy(client, ctx, &machine, prior).await,
            None => Ok(()),
        }
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        let (client, planned) = (self.0.client()?, identified(ctx, planned)?);
        if let Some(how) = planned.attr("clone").items().first() {
            source::settle(client, ctx, how).await?;
        }
        let inventory = client.inventory().await?;
        let found = match (Machine::by_uuid(client, planned.text("id")).await?, Placement::of(&inventory, &planned)) {
            (None, Ok(place)) => place.occupant(client, ctx, &planned).await?,
            (found, _) => found,
        };
        let Some(machine) = found.filter(|machine| !machine.uuid().is_empty() && machine.is(&planned)) else {
            return Ok(None);
        };
        // A controller that is yet to be added is no reason to replace it.
        let seen = machine.observe(&inventory, &planned)?;
        Ok(Some(if machine.controller().is_none() {
            seen.with("scsi_type", planned.attr("scsi_type").clone())
        } else {
            seen
        }))
    }

    async fn import(&self, _ctx: &Context, id: &str) -> Result<Value> {
        let client = self.0.client()?;
        let machine = match Uuid::parse_str(id) {
            Ok(_) => Machine::by_uuid(client, id).await?.with_context(|| format!("no machine has the UUID {id:?}"))?,
            Err(_) => template::by_name(client, None, id).await?,
        };
        ensure!(!machine.props.flag("config/template"), "{id:?} is a template; find it with the data source instead");
        let defaults = schema::schema().attributes.into_iter().filter_map(|attr| Some((attr.name, attr.default?)));
        let object = Value::object(defaults).with_all([
            ("id", machine.uuid().into()),
            ("uuid", machine.uuid().into()),
            ("imported", true.into()),
            // Only the disks that the configuration goes on to list become kprov's to delete.
            ("disk", Value::tuple([])),
            ("clone", Value::tuple([])),
            ("ovf_deploy", Value::tuple([])),
        ]);
        machine.observe(&*client.inventory().await?, &object)
    }
}

/// The planned object with its UUID, which comes from the key so that every retry has the same one.
fn identified(ctx: &Context, planned: &Value) -> Result<Value> {
    let id = Value::from(Uuid::parse_str(ctx.key())?.to_string());
    Ok(planned.with_all([("id", id.clone()), ("uuid", id)]))
}

/// The planned object with the digest of its OVA as that is now, since an earlier step may have written it.
async fn with_ova_digest(ctx: &Context, planned: &Value) -> Result<Value> {
    if !planned.attr("ova_digest").is_unknown() {
        return Ok(planned.clone());
    }
    let (dir, machine) = (ctx.dir().to_owned(), planned.clone());
    Ok(planned.with("ova_digest", tokio::task::spawn_blocking(move || plan::ova_digest(&dir, &machine)).await?))
}

pub(super) async fn read_all(session: &Session, priors: &[&Value]) -> Vec<Result<Observed>> {
    let read = async {
        let client = session.client()?;
        client.forget_inventory().await;
        let inventory = client.inventory().await?;
        let ids: Vec<_> = priors.iter().map(|prior| prior.text("moid")).collect();
        let mut listed = client.properties_of("VirtualMachine", &ids, PROPERTIES).await?;
        let mut seen = Vec::new();
        for prior in priors {
            seen.push(match confirm(client, listed.remove(prior.text("moid")).map(Machine::from), prior).await? {
                Some(machine) => machine.observe(&inventory, prior).map(Observed::Present),
                None => Ok(Observed::Gone),
            });
        }
        anyhow::Ok(seen)
    };
    read.await.unwrap_or_else(|error| priors.iter().map(|_| Err(anyhow!("{error:#}"))).collect())
}

async fn find(client: &Client, object: &Value) -> Result<Option<Machine>> {
    confirm(client, Machine::load(client, &Moref::new("VirtualMachine", object.text("moid"))).await?, object).await
}

/// A machine that is registered anew gets another managed object ID, and hosts reuse those IDs.
async fn confirm(client: &Client, candidate: Option<Machine>, object: &Value) -> Result<Option<Machine>> {
    match candidate.filter(|machine| machine.is(object)) {
        Some(machine) => Ok(Some(machine)),
        None => Machine::by_uuid(client, object.text("id")).await,
    }
}

async fn make(client: &Client, ctx: &Context, place: &Placement, planned: &Value) -> Result<Machine> {
    if let Some(machine) = place.occupant(client, ctx, planned).await? {
        let name = planned.attr("name");
        let ours = !machine.uuid().is_empty() && machine.is(planned);
        ensure!(ours, "there is already a machine called {name} in that folder; choose another name, or import it");
        if !machine.setting(MARK).is_some_and(|mark| mark.ends_with(UPLOADING)) {
            return Ok(machine);
        }
        destroy(client, ctx, &machine, planned).await?;
    }
    let made = match ["clone", "ovf_deploy"].map(|name| planned.attr(name).items().first()) {
        [Some(how), _] => source::clone(client, ctx, place, planned, how).await?,
        [_, Some(how)] => ova::deploy(client, ctx, place, planned, how).await?,
        _ => source::empty(client, ctx, place, planned).await?,
    };
    Machine::load(client, &made).await?.context("the new machine has vanished")
}

/// Brings the machine to `planned` from wherever it is. `prior` is null for a new one.
async fn converge(
    client: &Client,
    ctx: &Context,
    mut machine: Machine,
    prior: &Value,
    planned: &Value,
) -> Result<Value> {
    let inventory = client.inventory().await?;
    let place = Placement::of(&inventory, planned)?;
    let seen = machine.observe(&inventory, planned)?;
    let (was_running, wanted) = (machine.power() != "off", planned.text("power_state") == "on");
    // What is left to vSphere to decide is no change.
    let decided = planned.map_children(|step, value| match step {
        kprov_lang::Step::Key(name) if value.is_unknown() => seen.attr(&name).clone(),
        _ => value.clone(),
    });
    let cold = plan::cold_changes(&seen.with("extra_config", actual_settings(&machine, prior, &seen)), &decided);
    let announced = prior.text("power_state") != "on" || !plan::cold_changes(prior, planned).is_empty();
    ensure!(
        !was_running || !wanted || cold.is_empty() || announced,
        "its {} changed since the plan, and that needs a reboot; apply again",
        cold.join(", ")
    );

    // The spec is checked first, so that a mistake in it costs no downtime.
    spec::reconfigure(client, &inventory, &machine, prior, &seen, planned).await?;
    let stop = was_running && (!wanted || !cold.is_empty());
    if stop {
        guest::shut_down(client, ctx, &machine, planned).await?;
        machine = machine.reload(client).await?;
    }
    let changed = async {
        if let Some(spec) = spec::reconfigure(client, &inventory, &machine, prior, &seen, planned).await? {
            let request = Client::request("ReconfigVM_Task", &machine.moref).child(spec);
            client.task(ctx, "the reconfiguration", TASK_TIMEOUT, request).await?;
        }
        if machine.props.str("parent") != place.folder.id {
            let request = Client::request("MoveIntoFolder_Task", &place.folder).reference("list", &machine.moref);
            client.task(ctx, "the move", TASK_TIMEOUT, request).await?;
        }
        if ["resource_pool_id", "host_system_id", "datastore_id"]
            .iter()
            .any(|name| decided.attr(name) != seen.attr(name))
        {
            let spec = migration(&place, &machine, &seen, planned);
            let request = Client::request("RelocateVM_Task", &machine.moref).child(spec);
            client.task(ctx, "the migration", TASK_TIMEOUT, request).await?;
        }
        anyhow::Ok(())
    };
    let changed = changed.await;
    // A machine that was running is started again even if its change was refused.
    if wanted && machine.power() != "on" && (changed.is_ok() || stop) {
        let started = guest::set_power(client, ctx, &machine, true).await;
        changed.and(started)?;
    } else {
        changed?;
    }
    if wanted && (machine.power() != "on" || planned.attr("default_ip_address").is_unknown()) {
        guest::wait_for_address(client, ctx, &machine, planned).await?;
    }

    // An address that changed in a reboot is drift for the next plan; this one promised the old address.
    let seen = machine.reload(client).await?.observe(&inventory, planned)?;
    let promised = ["default_ip_address", "guest_ip_addresses", "moid"].map(|name| (name, planned.attr(name).clone()));
    Ok(seen.with_all(promised.into_iter().filter(|(_, value)| !value.is_unknown())))
}

/// A datastore in the spec would move every attached disk there, so those of others are held in place.
fn migration(place: &Placement, machine: &Machine, seen: &Value, planned: &Value) -> Node {
    let mut spec = place.relocation("spec");
    if spec.str("datastore") == seen.text("datastore_id") {
        spec.children.retain(|field| field.name != "datastore");
        return spec;
    }
    let hold =
        |disk: &Node| Node::new("disk").field("diskId", disk.int("key")).copy(disk.get("backing"), &["datastore"]);
    spec.all(machine.borrowed_disks(planned).into_iter().map(hold))
}

/// The machine's values for the settings that it should have, and for those that it should lose.
fn actual_settings(machine: &Machine, prior: &Value, seen: &Value) -> Value {
    let old = plan::settings(prior, false).into_keys().map(|key| (key, machine.setting(key).into()));
    Value::object(old.chain(seen.attr("extra_config").entries().iter().map(|(key, value)| (&**key, value.clone()))))
}

async fn destroy(client: &Client, ctx: &Context, machine: &Machine, object: &Value) -> Result<()> {
    // vSphere deletes every attached disk, so persistent volumes and disks from elsewhere are detached first.
    let detach: Vec<_> =
        machine.borrowed_disks(object).into_iter().map(|disk| spec::change("remove", None, disk.clone())).collect();
    ensure!(
        machine.props.str("runtime/connectionState") != "disconnected",
        "its ESXi host is disconnected, so it may still be running and cannot be deleted; reconnect the host, or \
         remove the host from vCenter's inventory and apply again"
    );

    if machine.power() != "off" && machine.props.str("runtime/connectionState") == "connected" {
        if detach.is_empty() {
            guest::set_power(client, ctx, machine, false).await?;
        } else {
            guest::shut_down(client, ctx, machine, object).await?;
        }
    }
    if !detach.is_empty() {
        let request = Client::request("ReconfigVM_Task", &machine.moref).child(Node::new("spec").all(detach));
        client.task(ctx, "the detaching of other disks", TASK_TIMEOUT, request).await?;
    }
    match client.task(ctx, "the deletion", TASK_TIMEOUT, Client::request("Destroy_Task", &machine.moref)).await {
        Err(error) if Fault::is(&error, "ManagedObjectNotFound") && find(client, object).await?.is_none() => Ok(()),
        outcome => outcome.map(drop),
    }
}
