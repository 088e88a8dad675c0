//! `vsphere_folder`.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Need, Observed, Provision, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::facts;
use kprov_lang::{Diagnostic, Type, Value};

use super::Session;
use super::client::Client;
use super::inventory::{DATACENTER, Entity, FOLDER, Inventory, NAME_RULE, escape, is_name, split};
use super::properties::TASK_TIMEOUT;
use super::xml::Moref;

pub struct Folder(pub(super) Session);

/// A path as users write it: `prior` if that means the same.
pub fn spell(names: &[String], prior: &Value) -> Value {
    if split(prior.as_str().unwrap_or_default()) == names {
        return prior.clone();
    }
    names.iter().map(|name| escape(name)).collect::<Vec<_>>().join("/").into()
}

#[async_trait]
impl Resource for Folder {
    fn schema(&self) -> Schema {
        Schema::new(
            "vsphere_folder",
            "A folder in vCenter's inventory. It is deleted only when it is empty.",
            [
                Attr::required(
                    "path",
                    Type::String,
                    "Its path below the datacenter. Write a slash within a name as `%2f`.",
                ),
                Attr::required("type", Type::String, "What it holds.")
                    .one_of(&["vm", "host", "datastore", "network", "datacenter"])
                    .force_new(),
                Attr::optional("datacenter_id", Type::String, "Its datacenter, unless it holds datacenters.")
                    .force_new(),
                Attr::computed("id", Type::String, "Its managed object ID."),
            ],
        )
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let Some(kind) = draft.get("type").as_str().map(String::from) else { return Ok(()) };
        if (kind == "datacenter") != draft.get("datacenter_id").is_null() {
            return Err(draft.invalid("datacenter_id", "set `datacenter_id` for every type of folder but `datacenter`"));
        }
        if let Some(names) = draft.get("path").as_str().map(split) {
            let (_, above) = names.split_last().ok_or_else(|| draft.invalid("path", "`path` must name a folder"))?;
            if draft.changes("path") && !names.last().is_some_and(|name| is_name(name)) {
                return Err(draft.invalid("path", format!("a folder's name has {NAME_RULE}")));
            }
            draft.needs(Need::all(facts::vsphere_folder(&kind, &above.join("/"))).optional());
            draft.provides(Provision::shared(facts::vsphere_folder(&kind, &names.join("/"))));
        }
        Ok(())
    }

    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        let client = self.0.client()?;
        let Some(folder) = client.properties(&moref(prior), &["name", "parent"]).await? else {
            return Ok(Observed::Gone);
        };
        Ok(Observed::Present(observe(&*client.inventory().await?, &folder.into(), prior)))
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let client = self.0.client()?;
        ensure!(client.is_vcenter(), "a standalone ESXi host has no folders");
        let (parent, name) = place(client, planned).await?;
        let made = client.call_for_object(Client::request("CreateFolder", &parent).field("name", escape(&name))).await;
        client.forget_inventory().await;
        Ok(planned.with("id", made.with_context(|| format!("cannot make the folder {}", planned.attr("path")))?.id))
    }

    async fn update(&self, ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let (client, this) = (self.0.client()?, moref(prior));
        let folder: Entity = client.properties(&this, &["name", "parent"]).await?.context("the folder is gone")?.into();
        let (parent, name) = place(client, planned).await?;
        if folder.name != name {
            let rename = Client::request("Rename_Task", &this).field("newName", escape(&name));
            client.task(ctx, "the renaming", TASK_TIMEOUT, rename).await?;
        }
        if folder.parent != parent.id {
            let request = Client::request("MoveIntoFolder_Task", &parent).reference("list", &this);
            client.task(ctx, "the move", TASK_TIMEOUT, request).await?;
        }
        client.forget_inventory().await;
        Ok(planned.clone())
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let client = self.0.client()?;
        let Some(folder) = client.properties(&moref(prior), &["name", "childEntity"]).await? else { return Ok(()) };
        // vSphere would destroy whatever is inside.
        let inside = folder.props.get("childEntity").children.len();
        ensure!(inside == 0, "the folder {} is not empty; move or delete the {inside} in it", prior.attr("path"));
        client.task(ctx, "the deletion", TASK_TIMEOUT, Client::request("Destroy_Task", &folder.moref)).await?;
        client.forget_inventory().await;
        Ok(())
    }

    async fn recover(&self, _ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        let client = self.0.client()?;
        let inventory = client.inventory().await?;
        let Ok((parent, name)) = place(client, planned).await else { return Ok(None) };
        Ok(inventory.child(FOLDER, &parent.id, Some(&name)).map(|folder| planned.with("id", folder.moref.id.as_str())))
    }

    async fn import(&self, _ctx: &Context, path: &str) -> Result<Value> {
        let inventory = self.0.client()?.inventory().await?;
        Ok(observe(&inventory, inventory.choose(FOLDER, inventory.all(), None, Some(path))?, &Value::null()))
    }
}

fn moref(folder: &Value) -> Moref {
    Moref::new("Folder", folder.text("id"))
}

/// The folder's parent and its own name.
async fn place(client: &Client, folder: &Value) -> Result<(Moref, String)> {
    let inventory = client.inventory().await?;
    let mut above = split(folder.text("path"));
    let name = above.pop().context("`path` must name a folder")?;
    let parent = match folder.attr("datacenter_id").as_str() {
        Some(id) => inventory.folder(inventory.get(DATACENTER, id)?, folder.text("type"), &above)?.moref.clone(),
        None => above.iter().try_fold(client.service("rootFolder"), |parent, name| {
            let child = inventory.child(FOLDER, &parent.id, Some(name));
            child.map(|child| child.moref.clone()).with_context(|| format!("there is no folder {name:?}"))
        })?,
    };
    Ok((parent, name))
}

fn observe(inventory: &Inventory, folder: &Entity, prior: &Value) -> Value {
    let mut names = inventory.folder_names(folder);
    let datacenter = inventory.datacenter_of(folder).ok();
    let kind = if datacenter.is_some() && !names.is_empty() { names.remove(0) } else { "datacenter".into() };
    prior.with_all([
        ("id", folder.moref.id.as_str().into()),
        ("path", spell(&names, prior.attr("path"))),
        ("type", kind.into()),
        ("datacenter_id", datacenter.map(|datacenter| datacenter.moref.id.as_str()).into()),
    ])
}
