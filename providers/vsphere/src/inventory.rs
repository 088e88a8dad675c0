//! The tree of datacenters, folders, clusters, pools, hosts, datastores and networks.

use kprov_contract::prelude::*;

use crate::xml::{Moref, Object};

/// What users call a kind of entity, and the API's types for it.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static [&'static str]);

pub const DATACENTER: Kind = Kind("datacenter", &["Datacenter"]);
pub const FOLDER: Kind = Kind("folder", &["Folder"]);
pub const CLUSTER: Kind = Kind("compute cluster", &["ClusterComputeResource"]);
pub const POOL: Kind = Kind("resource pool", &["ResourcePool"]);
pub const HOST: Kind = Kind("host", &["HostSystem"]);
pub const DATASTORE: Kind = Kind("datastore", &["Datastore"]);
pub const NETWORK: Kind = Kind("network", &["Network", "DistributedVirtualPortgroup"]);
pub const MACHINE: Kind = Kind("virtual machine or template", &["VirtualMachine"]);

pub const NAME_RULE: &str =
    "1 to 80 characters, where `%`, `/` and `\\` count as three, with no control character and no space at either end";

/// Whether vSphere would keep the name as it is.
pub fn is_name(name: &str) -> bool {
    (1..=80).contains(&escape(name).chars().count()) && !name.contains(char::is_control) && name.trim() == name
}

/// A name as the API spells it.
pub fn escape(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2f").replace('\\', "%5c")
}

pub fn unescape(name: &str) -> String {
    let escapes = [("%2f", "/"), ("%2F", "/"), ("%5c", "\\"), ("%5C", "\\"), ("%25", "%")];
    escapes.iter().fold(name.into(), |name: String, (from, to)| name.replace(from, to))
}

/// The names in a folder's path, where `%2f` stands for a slash within a name.
pub fn split(path: &str) -> Vec<String> {
    path.split('/').filter(|name| !name.is_empty()).map(unescape).collect()
}

/// Makes a path, as users write it, mean these names. It stays as it is if it does.
pub fn respell(path: &mut Option<String>, names: &[String]) {
    if path.as_deref().map_or(Vec::new(), split) != names {
        *path = Some(names.iter().map(|name| escape(name)).join("/"));
    }
}

#[derive(Clone)]
pub struct Entity {
    pub moref: Moref,
    pub name: String,
    pub parent: String,
}

impl From<Object> for Entity {
    fn from(Object { moref, props }: Object) -> Entity {
        Entity { moref, name: unescape(props.str("name")), parent: props.str("parent").into() }
    }
}

/// Entities by ID. Virtual machines aren't in it, since there can be very many.
pub struct Inventory(pub BTreeMap<String, Entity>);

impl Inventory {
    pub fn get(&self, Kind(noun, types): Kind, id: &str) -> Result<&Entity> {
        let found = self.0.get(id).filter(|entity| types.contains(&entity.moref.kind.as_str()));
        found.with_context(|| format!("vSphere has no {noun} with the ID {id:?}; take the ID from a data source"))
    }

    pub fn all(&self) -> impl Iterator<Item = &Entity> {
        self.0.values()
    }

    /// The entity, then its parent, and so on up to the root folder, which is left out.
    pub fn ancestry<'a>(&'a self, entity: &'a Entity) -> impl Iterator<Item = &'a Entity> {
        let chain = std::iter::successors(Some(entity), |entity| self.0.get(&entity.parent));
        chain.take_while(|entity| !entity.parent.is_empty()).take(self.0.len() + 1)
    }

    pub fn path(&self, entity: &Entity) -> String {
        self.ancestry(entity).fold(String::new(), |path, entity| format!("/{}{path}", entity.name))
    }

    pub fn datacenter_of<'a>(&'a self, entity: &'a Entity) -> Result<&'a Entity> {
        let found = self.ancestry(entity).find(|entity| entity.moref.kind == "Datacenter");
        let name = &entity.name;
        found.with_context(|| format!("cannot see the datacenter of {name:?}; the user needs read access to it"))
    }

    pub fn child(&self, Kind(_, types): Kind, parent: &str, name: Option<&str>) -> Option<&Entity> {
        let mut children = self.all().filter(|it| it.parent == parent && types.contains(&it.moref.kind.as_str()));
        children.find(|entity| name.is_none_or(|name| entity.name == name))
    }

    /// The folder at a path below one of a datacenter's own: `vm`, `host`, `datastore` or `network`.
    pub fn folder(&self, datacenter: &Entity, root: &str, path: &[String]) -> Result<&Entity> {
        let root = self.child(FOLDER, &datacenter.moref.id, Some(root));
        let found = path.iter().fold(root, |folder, name| self.child(FOLDER, &folder?.moref.id, Some(name)));
        let (name, path) = (&datacenter.name, path.join("/"));
        found
            .with_context(|| format!("the datacenter {name:?} has no folder {path:?}; make it with a `vsphere_folder`"))
    }

    /// The names of the folders from the datacenter, or from the top if there is none, down to this one.
    pub fn folder_names(&self, folder: &Entity) -> Vec<String> {
        let folders = self.ancestry(folder).take_while(|entity| entity.moref.kind == "Folder");
        folders.map(|entity| entity.name.clone()).collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// The one candidate with this name, or whose path ends with it. With no name, the only candidate.
    pub fn choose<'a>(
        &self,
        Kind(noun, types): Kind,
        candidates: impl Iterator<Item = &'a Entity>,
        within: Option<&str>,
        name: Option<&str>,
    ) -> Result<&'a Entity> {
        let inside = |entity: &Entity| within.is_none_or(|id| self.ancestry(entity).any(|above| above.moref.id == id));
        let candidates = candidates.filter(|it| types.contains(&it.moref.kind.as_str()) && inside(it)).collect_vec();
        let mut found = candidates.iter().filter(|entity| name.is_none_or(|name| entity.name == name)).collect_vec();
        if let Some(path) = name.filter(|name| found.is_empty() && name.contains('/')) {
            let is_at = |whole: String| whole == path || whole.ends_with(&format!("/{path}"));
            found = candidates.iter().filter(|entity| is_at(self.path(entity))).collect();
        }
        let called = name.map(|name| format!(" called {name:?}")).unwrap_or_default();
        match found[..] {
            [entity] => Ok(entity),
            [] if candidates.is_empty() => bail!("vSphere has no {noun}{called} there, nor any other"),
            [] => {
                let known = candidates.iter().take(10).map(|entity| format!("{:?}", entity.name)).join(", ");
                let error = Diagnostic::error(format!("vSphere has no {noun}{called}")).help(format!("it has {known}"));
                bail!(error.suggesting(name.unwrap_or_default(), candidates.iter().map(|entity| entity.name.as_str())))
            }
            _ => {
                let paths = found.iter().take(10).map(|entity| self.path(entity)).join(", ");
                bail!("vSphere has more than one {noun}{called}; name one by its path: {paths}")
            }
        }
    }
}
