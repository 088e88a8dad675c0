//! Bringing a machine into being, powered off and marked with its ID, and finding it again.

use kprov_contract::prelude::*;

use super::machine::{MARK, Machine};
use super::schema::{Cloning, Interface, Vm};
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
    pub fn of(inventory: &Inventory, vm: &Vm) -> Result<Placement> {
        Placement::planned(inventory, Partial::of(&vm.to_value()))
    }

    pub fn planned(inventory: &Inventory, vm: Partial<Vm>) -> Result<Placement> {
        let find = |kind, field: Field<Vm, String>| vm.text(field).map(|id| inventory.get(kind, id)).transpose();
        let pool = find(POOL, Vm::RESOURCE_POOL_ID)?.context("its resource pool is not known")?;
        let datacenter = inventory.datacenter_of(pool)?;
        let is_inside = vm.text(Vm::DATACENTER_ID).is_none_or(|id| id == datacenter.moref.id);
        ensure!(is_inside, "the resource pool is not in the datacenter of `datacenter_id`");
        for id in vm.items(Vm::NETWORK_INTERFACE).iter().filter_map(|card| card.text(Interface::NETWORK_ID)) {
            inventory.get(NETWORK, id)?;
        }
        Ok(Placement {
            folder: inventory.folder(datacenter, "vm", &vm.text(Vm::FOLDER).map_or(Vec::new(), split))?.moref.clone(),
            pool: pool.moref.clone(),
            host: find(HOST, Vm::HOST_SYSTEM_ID)?.map(|host| host.moref.clone()),
            datastore: find(DATASTORE, Vm::DATASTORE_ID)?.cloned(),
        })
    }

    /// Without DRS, vCenter makes no machine in a cluster unless it is told the host.
    pub async fn with_a_host(self, client: &Client, id: &str) -> Result<Placement> {
        if self.host.is_some() || !client.is_vcenter() {
            return Ok(self);
        }
        let owner = client.link(&self.pool, "owner").await?;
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
        let host = hosts.min_by_key(|host| openssl::sha::sha256([id, &host.moref.id].concat().as_bytes()));
        Ok(Placement { host: Some(host.context("no host of the cluster can take a machine")?.moref), ..self })
    }

    pub fn datastore(&self) -> Result<&Entity> {
        self.datastore.as_ref().context("a machine that isn't cloned needs a `datastore_id`")
    }

    pub fn relocation(&self, name: &str) -> Node {
        let datastore = self.datastore.as_ref().map(|datastore| &datastore.moref);
        let spec = Node::new(name).reference("datastore", datastore).reference("pool", &self.pool);
        spec.reference("host", self.host.as_ref())
    }

    /// The machine with the name of `vm` in its folder, once vSphere has finished making it.
    pub async fn occupant(&self, client: &Client, ctx: &Context, vm: &Vm) -> Result<Option<Machine>> {
        ctx.wait_for("a machine of the same name", TASK_TIMEOUT, || async {
            let find = client.service("searchIndex").request("FindChild");
            let find = find.reference("entity", &self.folder).field("name", escape(&vm.name));
            let found = Machine::search(client, find).await?;
            let is_lost = |it: &Machine| matches!(it.connection(), "orphaned" | "inaccessible" | "disconnected");
            let is_unmade = found.as_ref().is_some_and(|it| it.uuid().is_empty() && !is_lost(it));
            Ok(if is_unmade { Poll::Pending("vSphere is still making it".into()) } else { Poll::Ready(found) })
        })
        .await
    }
}

/// The settings that are there before the first boot, and are never written again.
pub fn birth_settings(vm: &Vm, mark: &str) -> Vec<Node> {
    vm.settings(true).chain([(MARK, mark)]).map(|(key, value)| option(key, value)).collect()
}

pub async fn empty(client: &Client, ctx: &Context, place: &Placement, vm: &Vm) -> Result<Moref> {
    let config = Node::new("config")
        .field("name", escape(&vm.name))
        .field("uuid", vm.id.get()?)
        .field("guestId", vm.guest_id.known().map_or("otherGuest64", String::as_str))
        .child(Node::new("files").field("vmPathName", format!("[{}]", escape(&place.datastore()?.name))))
        .all(birth_settings(vm, vm.id.get()?));
    let request = place.folder.request("CreateVM_Task").child(config).reference("pool", &place.pool);
    let made = client.task(ctx, "the creation", request.reference("host", place.host.as_ref())).await?;
    made.moref().context("vSphere made no machine")
}

pub async fn clone(client: &Client, ctx: &Context, place: &Placement, vm: &Vm, how: &Cloning) -> Result<Moref> {
    ensure!(client.is_vcenter(), "a standalone ESXi host cannot clone; use `ovf_deploy` with the OVA instead");
    let uuid = how.template_uuid.as_str();
    let template = Machine::by_uuid(client, uuid).await?;
    let template = template.with_context(|| format!("vSphere has no template with the UUID {uuid:?}"))?;

    let (mut location, mut snapshot) = (place.relocation("location"), None);
    if how.linked_clone {
        let current = client.link(&template.moref, "snapshot/currentSnapshot").await?;
        snapshot = Some(current.context("a linked clone needs a template with a snapshot")?);
        let move_type = Node::leaf("diskMoveType", "createNewChildDiskBacking");
        location.children.insert(usize::from(place.datastore.is_some()), move_type);
    } else {
        let sources = template.disks();
        for disk in vm.disks() {
            let Some(source) = sources.get(&disk.unit_number) else { continue };
            let datastore =
                place.datastore.as_ref().map(|own| own.moref.clone()).or(source.get("backing/datastore").moref());
            let locator =
                Node::new("disk").field("diskId", source.int("key")).reference("datastore", datastore.as_ref());
            location = location.child(locator.child(disk_backing("diskBackingInfo", "", disk)));
        }
    }
    let config = Node::new("config").field("uuid", vm.id.get()?).all(birth_settings(vm, vm.id.get()?));
    let spec = Node::new("spec").child(location).field("template", false).child(config).field("powerOn", false);
    let request = template.moref.request("CloneVM_Task").reference("folder", &place.folder);
    let request = request.field("name", escape(&vm.name)).child(spec.reference("snapshot", snapshot.as_ref()));
    let made = client.task_within(ctx, "the clone", Duration::from_mins(how.timeout.try_into()?), request).await?;
    made.moref().context("vSphere made no machine")
}

/// Waits for the clones of a template that are under way, since a queued one has no machine to find yet.
pub async fn settle(client: &Client, ctx: &Context, how: &Cloning) -> Result<()> {
    let Some(template) = Machine::by_uuid(client, &how.template_uuid).await? else { return Ok(()) };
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
