//! Bringing a machine into being, powered off and marked with its ID, and finding it again.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use kprov_contract::{Context, Poll};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::machine::{MARK, Machine};
use super::plan::settings;
use super::spec::{disk_backing, option};
use crate::client::Client;
use crate::inventory::{DATASTORE, Entity, HOST, Inventory, NETWORK, POOL, escape, split};
use crate::properties::TASK_TIMEOUT;
use crate::xml::{Moref, Node};

/// Where a machine belongs. Making one checks every ID that the machine names.
pub struct Placement {
    pub folder: Moref,
    pub pool: Moref,
    pub host: Option<Moref>,
    pub datastore: Option<Entity>,
}

impl Placement {
    pub fn of(inventory: &Inventory, object: &Value) -> Result<Placement> {
        let find = |kind, name| object.attr(name).as_str().map(|id| inventory.get(kind, id)).transpose();
        let pool = inventory.get(POOL, object.text("resource_pool_id"))?;
        let datacenter = inventory.datacenter_of(pool)?;
        let expected = object.attr("datacenter_id").as_str();
        ensure!(
            expected.is_none_or(|id| id == datacenter.moref.id),
            "the resource pool is not in the datacenter of `datacenter_id`"
        );
        for card in object.attr("network_interface").items() {
            inventory.get(NETWORK, card.text("network_id"))?;
        }
        Ok(Placement {
            folder: inventory.folder(datacenter, "vm", &split(object.text("folder")))?.moref.clone(),
            pool: pool.moref.clone(),
            host: find(HOST, "host_system_id")?.map(|host| host.moref.clone()),
            datastore: find(DATASTORE, "datastore_id")?.cloned(),
        })
    }

    /// Without DRS, vCenter makes no machine in a cluster unless it is told the host.
    pub async fn with_a_host(self, client: &Client, object: &Value) -> Result<Placement> {
        if self.host.is_some() || !client.is_vcenter() {
            return Ok(self);
        }
        let owner = client.properties(&self.pool, &["owner"]).await?.and_then(|pool| pool.props.get("owner").moref());
        let Some(cluster) = owner.filter(|owner| owner.kind == "ClusterComputeResource") else { return Ok(self) };
        let cluster = client.properties(&cluster, &["configurationEx", "host"]).await?;
        let Some(cluster) = cluster.filter(|it| !it.props.flag("configurationEx/drsConfig/enabled")) else {
            return Ok(self);
        };
        let ids: Vec<_> = cluster.props.get("host").children.iter().map(|host| host.text.as_str()).collect();
        let hosts = client.properties_of("HostSystem", &ids, &["runtime"]).await?.into_values().filter(|host| {
            host.props.str("runtime/connectionState") == "connected" && !host.props.flag("runtime/inMaintenanceMode")
        });
        // The same one for every retry, and spread over the hosts.
        let host =
            hosts.min_by_key(|host| openssl::sha::sha256([object.text("id"), &host.moref.id].concat().as_bytes()));
        Ok(Placement { host: Some(host.context("no host of the cluster can take a machine")?.moref), ..self })
    }

    pub fn datastore(&self) -> Result<&Entity> {
        self.datastore.as_ref().context("a machine that isn't cloned needs a `datastore_id`")
    }

    pub fn relocation(&self, name: &str) -> Node {
        let datastore = self.datastore.as_ref().map(|datastore| &datastore.moref);
        Node::new(name)
            .reference("datastore", datastore)
            .reference("pool", &self.pool)
            .reference("host", self.host.as_ref())
    }

    /// The machine with the object's name in its folder, once vSphere has finished making it.
    pub async fn occupant(&self, client: &Client, ctx: &Context, object: &Value) -> Result<Option<Machine>> {
        ctx.wait_for("a machine of the same name", TASK_TIMEOUT, || async {
            let find = Client::request("FindChild", &client.service("searchIndex"));
            let find = find.reference("entity", &self.folder).field("name", escape(object.text("name")));
            Ok(match Machine::search(client, find).await? {
                Some(machine) if machine.uuid().is_empty() && !is_lost(&machine) => {
                    Poll::Pending("vSphere is still making it".into())
                }
                found => Poll::Ready(found),
            })
        })
        .await
    }
}

fn is_lost(machine: &Machine) -> bool {
    matches!(machine.props.str("runtime/connectionState"), "orphaned" | "inaccessible" | "disconnected")
}

/// The settings that are there before the first boot, and are never written again.
pub fn birth_settings(object: &Value, mark: &str) -> Vec<Node> {
    let first_boot =
        settings(object, true).into_iter().map(|(key, value)| option(key, value.as_str().unwrap_or_default()));
    first_boot.chain([option(MARK, mark)]).collect()
}

pub async fn empty(client: &Client, ctx: &Context, place: &Placement, object: &Value) -> Result<Moref> {
    let config = Node::new("config")
        .field("name", escape(object.text("name")))
        .field("uuid", object.text("id"))
        .field("guestId", object.attr("guest_id").as_str().unwrap_or("otherGuest64"))
        .child(Node::new("files").field("vmPathName", format!("[{}]", escape(&place.datastore()?.name))))
        .all(birth_settings(object, object.text("id")));
    let request = Client::request("CreateVM_Task", &place.folder).child(config).reference("pool", &place.pool);
    let made = client.task(ctx, "the creation", TASK_TIMEOUT, request.reference("host", place.host.as_ref())).await?;
    made.moref().context("vSphere made no machine")
}

pub async fn clone(client: &Client, ctx: &Context, place: &Placement, object: &Value, how: &Value) -> Result<Moref> {
    ensure!(client.is_vcenter(), "a standalone ESXi host cannot clone; use `ovf_deploy` with the OVA instead");
    let uuid = how.text("template_uuid");
    let template = Machine::by_uuid(client, uuid)
        .await?
        .with_context(|| format!("vSphere has no template with the UUID {uuid:?}"))?;

    let (mut location, mut snapshot) = (place.relocation("location"), None);
    if how.flag("linked_clone") {
        let found = client.properties(&template.moref, &["snapshot"]).await?;
        let current = found.and_then(|found| found.props.get("snapshot/currentSnapshot").moref());
        snapshot = Some(current.context("a linked clone needs a template with a snapshot")?);
        location
            .children
            .insert(usize::from(place.datastore.is_some()), Node::leaf("diskMoveType", "createNewChildDiskBacking"));
    } else {
        let sources = template.disks();
        for disk in object.attr("disk").items() {
            let Some(source) = sources.get(&disk.int("unit_number")) else { continue };
            let datastore =
                place.datastore.as_ref().map(|own| own.moref.clone()).or(source.get("backing/datastore").moref());
            let locator =
                Node::new("disk").field("diskId", source.int("key")).reference("datastore", datastore.as_ref());
            location = location.child(locator.child(disk_backing("diskBackingInfo", "", disk)));
        }
    }
    let config = Node::new("config").field("uuid", object.text("id")).all(birth_settings(object, object.text("id")));
    let spec = Node::new("spec").child(location).field("template", false).child(config).field("powerOn", false);
    let request = Client::request("CloneVM_Task", &template.moref)
        .reference("folder", &place.folder)
        .field("name", escape(object.text("name")))
        .child(spec.reference("snapshot", snapshot.as_ref()));
    let made = client.task(ctx, "the clone", Duration::from_mins(how.int("timeout").try_into()?), request).await?;
    made.moref().context("vSphere made no machine")
}

/// Waits for the clones of a template that are under way, since a queued one has no machine to find yet.
pub async fn settle(client: &Client, ctx: &Context, how: &Value) -> Result<()> {
    let Some(template) = Machine::by_uuid(client, how.text("template_uuid")).await? else { return Ok(()) };
    let Some(template) = client.properties(&template.moref, &["recentTask"]).await? else { return Ok(()) };
    let ids: Vec<_> = template.props.get("recentTask").children.iter().map(|task| task.text.as_str()).collect();
    ctx.wait_for("earlier clones", TASK_TIMEOUT, || async {
        let tasks = client.properties_of("Task", &ids, &["info"]).await?;
        Ok(match tasks.values().filter(|task| matches!(task.props.str("info/state"), "queued" | "running")).count() {
            0 => Poll::Ready(()),
            busy => Poll::Pending(format!("{busy} under way")),
        })
    })
    .await
}
