//! Reading the properties of managed objects, and waiting for tasks.

use kprov_contract::prelude::*;

use crate::client::{Client, Fault};
use crate::inventory::{CLUSTER, DATACENTER, DATASTORE, Entity, FOLDER, HOST, Inventory, NETWORK, POOL};
use crate::xml::{Moref, Node, Object};

/// How long a task may take where no argument says.
pub const TASK_TIMEOUT: Duration = Duration::from_mins(30);
const BATCH: usize = 100;

impl Client {
    /// The object's properties, or `None` if the server says that there is no such object.
    pub async fn properties(&self, object: &Moref, names: &[&str]) -> Result<Option<Object>> {
        Ok(self.properties_of(&object.kind, &[&object.id], names).await?.remove(&object.id))
    }

    /// The properties of those of the objects that exist, by ID.
    pub async fn properties_of(&self, kind: &str, ids: &[&str], names: &[&str]) -> Result<HashMap<String, Object>> {
        let mut found = HashMap::new();
        for batch in ids.chunks(BATCH) {
            let mut batch = batch.to_vec();
            while !batch.is_empty() {
                let objects = || batch.iter().map(|id| Node::new("objectSet").reference("obj", &Moref::new(kind, id)));
                match self.in_one_session(|| self.retrieve(kind, names, objects().collect())).await {
                    Ok(objects) => {
                        found.extend(objects.into_iter().map(|object| (object.moref.id.clone(), object)));
                        break;
                    }
                    // One missing object fails the whole call.
                    Err(error) => {
                        let fault = error.downcast_ref::<Fault>().filter(|it| it.class == "ManagedObjectNotFound");
                        let missing = fault.and_then(|fault| fault.object.clone()).unwrap_or_default();
                        batch.remove(batch.iter().position(|id| *id == missing.id).ok_or(error)?);
                    }
                }
            }
        }
        Ok(found)
    }

    pub async fn inventory(&self) -> Result<Arc<Inventory>> {
        let mut cached = self.inventory.lock().await;
        if let Some(inventory) = &*cached {
            return Ok(inventory.clone());
        }
        let kinds = [DATACENTER, FOLDER, CLUSTER, POOL, HOST, DATASTORE, NETWORK].map(|kind| kind.1).concat();
        let entities = self.list(&[&kinds[..], &["ComputeResource"]].concat()).await?.into_iter();
        Ok(cached.insert(Arc::new(Inventory(entities.map(|it| (it.moref.id.clone(), it)).collect()))).clone())
    }

    pub async fn forget_inventory(&self) {
        *self.inventory.lock().await = None;
    }

    /// The UUID of the switch that a network is on, if it is a distributed port group.
    pub async fn switch_of(&self, network: &Moref) -> Result<Option<String>> {
        if network.kind != "DistributedVirtualPortgroup" {
            return Ok(None);
        }
        let Some(switch) = self.link(network, "config/distributedVirtualSwitch").await? else { return Ok(None) };
        Ok(self.properties(&switch, &["uuid"]).await?.map(|switch| switch.props.str("uuid").into()))
    }

    /// The object that a property, or a path within one, refers to.
    pub async fn link(&self, object: &Moref, path: &str) -> Result<Option<Moref>> {
        let property = path.split_once('/').map_or(path, |(property, _)| property);
        Ok(self.properties(object, &[property]).await?.and_then(|found| found.props.get(path).moref()))
    }

    /// The name and parent of every entity of these kinds.
    pub async fn list(&self, kinds: &[&str]) -> Result<Vec<Entity>> {
        self.in_one_session(|| async {
            let create = self.service("viewManager").request("CreateContainerView");
            let create = create.reference("container", &self.service("rootFolder"));
            let create = create.all(kinds.iter().map(|kind| Node::leaf("type", kind))).field("recursive", true);
            let view = self.call_for_object(create).await?;
            let contents =
                Node::of_class("selectSet", "TraversalSpec").field("type", "ContainerView").field("path", "view");
            let objects = Node::new("objectSet").reference("obj", &view).field("skip", true).child(contents);
            let listed = self.retrieve("ManagedEntity", &["name", "parent"], vec![objects]).await;
            // A view that is left behind ends with the session.
            let _ = self.call(view.request("DestroyView")).await;
            Ok(listed?.into_iter().map(Entity::from).collect())
        })
        .await
    }

    /// Starts again if the login changed meanwhile, since views and page tokens belong to one.
    async fn in_one_session<T, F: Future<Output = Result<T>>>(&self, read: impl Fn() -> F) -> Result<T> {
        for _ in 0..5 {
            let session = self.session().await?;
            let outcome = read().await;
            if self.session().await? == session {
                return outcome;
            }
        }
        bail!("vSphere keeps ending the session")
    }

    async fn retrieve(&self, kind: &str, names: &[&str], objects: Vec<Node>) -> Result<Vec<Object>> {
        let collector = self.service("propertyCollector");
        let wanted = Node::new("propSet").field("type", kind).all(names.iter().map(|name| Node::leaf("pathSet", name)));
        let spec = Node::new("specSet").child(wanted).all(objects);
        let mut request = collector.request("RetrievePropertiesEx").child(spec).child(Node::new("options"));
        let mut found = Vec::new();
        loop {
            let page = self.call(request).await?;
            for object in page.each("objects") {
                let props = object.each("propSet").map(|it| it.get("val").clone().named(it.str("name")));
                let moref = object.get("obj").moref().context("vSphere listed an object with no reference")?;
                found.push(Object { moref, props: Node::default().all(props) });
            }
            if page.str("token").is_empty() {
                return Ok(found);
            }
            request = collector.request("ContinueRetrievePropertiesEx").field("token", page.str("token"));
        }
    }

    /// Starts a task and returns its result. `what` completes "waiting for".
    pub async fn task(&self, ctx: &Context, what: &str, request: Node) -> Result<Node> {
        self.task_within(ctx, what, TASK_TIMEOUT, request).await
    }

    pub async fn task_within(&self, ctx: &Context, what: &str, timeout: Duration, request: Node) -> Result<Node> {
        let failed = || format!("{what} failed");
        let task = self.call_for_object(request).await.with_context(failed)?;
        let look = || async {
            let task = self.properties(&task, &["info"]).await?.context("vSphere has forgotten the task")?;
            let info = task.props.get("info");
            match info.str("state") {
                "success" => Ok(Poll::Ready(info.get("result").clone())),
                "error" => Err(Fault::localized(info.get("error")).into()),
                "running" => Ok(Poll::Pending(format!("{}% done", info.int("progress")))),
                state => Ok(Poll::Pending(state.into())),
            }
        };
        ctx.wait_for(what, timeout, look).await.with_context(failed)
    }
}
