//! `vsphere_folder`.

use kprov_contract::prelude::*;

use crate::client::{Client, Vsphere};
use crate::inventory::{DATACENTER, Entity, FOLDER, Inventory, NAME_RULE, escape, is_name, respell, split};
use crate::xml::Moref;

/// A folder in vCenter's inventory. It is deleted only when it is empty.
#[derive(Schema, Default)]
#[schema(resource = "vsphere_folder")]
pub struct Folder {
    /// Its path below the datacenter. Write a slash within a name as `%2f`.
    // One of a datacenter's own folders has none when it is imported.
    pub path: Marked<Option<String>>,
    /// What it holds.
    #[schema(rename = "type", one_of = &["vm", "host", "datastore", "network", "datacenter"], force_new)]
    pub kind: String,
    /// Its datacenter, unless it holds datacenters.
    #[schema(force_new)]
    pub datacenter_id: Option<String>,
    /// Its managed object ID.
    pub id: Computed<String>,
}

impl Resource<Folder> for Vsphere {
    fn plan(&self, draft: &mut Draft<Folder>) -> Result<(), Diagnostic> {
        let Some(kind) = draft.known(Folder::KIND) else { return Ok(()) };
        if (kind == "datacenter") != draft.value(Folder::DATACENTER_ID).is_null() {
            let message = "set `datacenter_id` for every type of folder but `datacenter`";
            return Err(draft.invalid(Folder::DATACENTER_ID, message));
        }
        let Some(names) = draft.text(Folder::PATH).map(split) else { return Ok(()) };
        let (own, above) =
            names.split_last().ok_or_else(|| draft.invalid(Folder::PATH, "`path` must name a folder"))?;
        if draft.changes(Folder::PATH) && !is_name(own) {
            return Err(draft.invalid(Folder::PATH, format!("a folder's name has {NAME_RULE}")));
        }
        draft.needs(Need::all(facts::vsphere_folder(&kind, &above.join("/"))).optional());
        draft.provides(Provision::shared(facts::vsphere_folder(&kind, &names.join("/"))));
        Ok(())
    }

    async fn read(&self, _: &Context, prior: Folder) -> Result<Observed<Folder>> {
        let client = self.client()?;
        let Some(entity) = prior.entity(client).await? else { return Ok(Observed::Gone) };
        Ok(Observed::Present(prior.observe(&*client.inventory().await?, &entity)))
    }

    async fn create(&self, _: &Context, mut folder: Folder) -> Result<Folder> {
        let client = self.client()?;
        ensure!(client.is_vcenter(), "a standalone ESXi host has no folders");
        let (parent, name) = folder.place(client).await?;
        let made = client.call_for_object(parent.request("CreateFolder").field("name", escape(&name))).await;
        client.forget_inventory().await;
        folder.id.set(made.with_context(|| format!("cannot make the folder {}", folder.path.shown()))?.id);
        Ok(folder)
    }

    async fn update(&self, ctx: &Context, prior: Folder, planned: Folder) -> Result<Folder> {
        let client = self.client()?;
        let old = prior.entity(client).await?.context("the folder is gone")?;
        let (parent, name) = planned.place(client).await?;
        if old.name != name {
            client.task(ctx, "the renaming", old.moref.request("Rename_Task").field("newName", escape(&name))).await?;
        }
        if old.parent != parent.id {
            client.task(ctx, "the move", parent.request("MoveIntoFolder_Task").reference("list", &old.moref)).await?;
        }
        client.forget_inventory().await;
        Ok(planned)
    }

    async fn delete(&self, ctx: &Context, prior: Folder) -> Result<()> {
        let (client, this) = (self.client()?, Moref::new("Folder", prior.id.get()?));
        let Some(folder) = client.properties(&this, &["name", "childEntity"]).await? else { return Ok(()) };
        // vSphere would destroy whatever is inside.
        let inside = folder.props.get("childEntity").children.len();
        ensure!(inside == 0, "the folder {} is not empty; move or delete the {inside} in it", prior.path.shown());
        client.task(ctx, "the deletion", this.request("Destroy_Task")).await?;
        client.forget_inventory().await;
        Ok(())
    }

    async fn recover(&self, _: &Context, planned: Folder) -> Result<Option<Folder>> {
        let inventory = self.client()?.inventory().await?;
        let Ok((parent, name)) = planned.place(self.client()?).await else { return Ok(None) };
        let found = inventory.child(FOLDER, &parent.id, Some(&name));
        Ok(found.map(|found| Folder { id: found.moref.id.as_str().into(), ..planned }))
    }

    async fn import(&self, _: &Context, path: &str) -> Result<Folder> {
        let inventory = self.client()?.inventory().await?;
        Ok(Folder::default().observe(&inventory, inventory.choose(FOLDER, inventory.all(), None, Some(path))?))
    }
}

impl Folder {
    async fn entity(&self, client: &Client) -> Result<Option<Entity>> {
        Ok(client.properties(&Moref::new("Folder", self.id.get()?), &["name", "parent"]).await?.map(Entity::from))
    }

    /// Its parent and its own name.
    async fn place(&self, client: &Client) -> Result<(Moref, String)> {
        let inventory = client.inventory().await?;
        let mut above = self.path.as_deref().map_or(Vec::new(), split);
        let name = above.pop().context("`path` must name a folder")?;
        let parent = match &self.datacenter_id {
            Some(id) => inventory.folder(inventory.get(DATACENTER, id)?, &self.kind, &above)?.moref.clone(),
            None => above.iter().try_fold(client.service("rootFolder"), |parent, name| {
                let child = inventory.child(FOLDER, &parent.id, Some(name));
                child.map(|child| child.moref.clone()).with_context(|| format!("there is no folder {name:?}"))
            })?,
        };
        Ok((parent, name))
    }

    fn observe(mut self, inventory: &Inventory, entity: &Entity) -> Folder {
        let mut names = inventory.folder_names(entity);
        let datacenter_id = inventory.datacenter_of(entity).ok().map(|datacenter| datacenter.moref.id.clone());
        let kind = if datacenter_id.is_some() && !names.is_empty() { names.remove(0) } else { "datacenter".into() };
        respell(&mut self.path.value, &names);
        Folder { id: entity.moref.id.as_str().into(), kind, datacenter_id, ..self }
    }
}
