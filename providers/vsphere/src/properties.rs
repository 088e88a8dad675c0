//! Reading the properties of managed objects, and waiting for tasks.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use kprov_contract::{Context, Poll};

use super::client::{Client, Fault};
use super::xml::{Moref, Node};

/// How long a task may take where no argument says.
pub const TASK_TIMEOUT: Duration = Duration::from_mins(30);
const BATCH: usize = 100;

#[derive(Clone)]
pub struct Object {
    pub moref: Moref,
    /// One child for each property that is set.
    pub props: Node,
}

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
                        let fault =
                            error.downcast_ref::<Fault>().filter(|fault| fault.class == "ManagedObjectNotFound");
                        let missing = fault.and_then(|fault| fault.object.clone()).unwrap_or_default();
                        batch.remove(batch.iter().position(|id| *id == missing.id).ok_or(error)?);
                    }
                }
            }
        }
        Ok(found)
    }

    /// The name and parent of every entity of these kinds.
    pub async fn list(&self, kinds: &[&str]) -> Result<Vec<Object>> {
        self.in_one_session(|| async {
            let create = Client::request("CreateContainerView", &self.service("viewManager"))
                .reference("container", &self.service("rootFolder"))
                .all(kinds.iter().map(|kind| Node::leaf("type", kind)))
                .field("recursive", true);
            let view = self.call_for_object(create).await?;
            let contents =
                Node::of_class("selectSet", "TraversalSpec").field("type", "ContainerView").field("path", "view");
            let objects = Node::new("objectSet").reference("obj", &view).field("skip", true).child(contents);
            let listed = self.retrieve("ManagedEntity", &["name", "parent"], vec![objects]).await;
            // A view that is left behind ends with the session.
            let _ = self.call(Client::request("DestroyView", &view)).await;
            listed
        })
        .await
    }

    /// Starts again if the login changed meanwhile, since views and page tokens belong to one.
    async fn in_one_session<F: Future<Output = Result<Vec<Object>>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<Vec<Object>> {
        for _ in 0..5 {
            let session = self.session().await?;
            let outcome = read().await;
            if self.session().await? == session {
                return outcome;
            }
        }
        anyhow::bail!("vSphere keeps ending the session")
    }

    async fn retrieve(&self, kind: &str, names: &[&str], objects: Vec<Node>) -> Result<Vec<Object>> {
        let collector = self.service("propertyCollector");
        let wanted = Node::new("propSet").field("type", kind).all(names.iter().map(|name| Node::leaf("pathSet", name)));
        let spec = Node::new("specSet").child(wanted).all(objects);
        let mut request = Client::request("RetrievePropertiesEx", &collector).child(spec).child(Node::new("options"));
        let mut found = Vec::new();
        loop {
            let page = self.call(request).await?;
            for object in page.each("objects") {
                let props =
                    object.each("propSet").map(|property| property.get("val").clone().named(property.str("name")));
                let moref = object.get("obj").moref().context("vSphere listed an object with no reference")?;
                found.push(Object { moref, props: Node::default().all(props) });
            }
            if page.str("token").is_empty() {
                return Ok(found);
            }
            request = Client::request("ContinueRetrievePropertiesEx", &collector).field("token", page.str("token"));
        }
    }

    /// Starts a task and returns its result. `what` completes "waiting for".
    pub async fn task(&self, ctx: &Context, what: &str, timeout: Duration, request: Node) -> Result<Node> {
        let run = async { self.finish(ctx, what, timeout, &self.call_for_object(request).await?).await };
        run.await.with_context(|| format!("{what} failed"))
    }

    pub async fn finish(&self, ctx: &Context, what: &str, timeout: Duration, task: &Moref) -> Result<Node> {
        ctx.wait_for(what, timeout, || async {
            let task = self.properties(task, &["info"]).await?.context("vSphere has forgotten the task")?;
            let info = task.props.get("info");
            match info.str("state") {
                "success" => Ok(Poll::Ready(info.get("result").clone())),
                "error" => Err(Fault::localized(info.get("error")).into()),
                "running" => Ok(Poll::Pending(format!("{}% done", info.int("progress")))),
                state => Ok(Poll::Pending(state.into())),
            }
        })
        .await
    }
}
