//! The data sources that turn names into IDs.

use kprov_contract::prelude::*;

use crate::client::Vsphere;
use crate::inventory::{CLUSTER, DATACENTER, DATASTORE, Entity, HOST, Inventory, Kind, NETWORK, POOL};

#[derive(Schema)]
struct Named {
    /// Its name, or the end of its path. It may be left out where there is only one.
    #[schema(optional)]
    name: Computed<String>,
    /// Its managed object ID.
    id: Computed<String>,
}

#[derive(Schema)]
struct Search {
    #[schema(flatten)]
    named: Named,
    /// The datacenter to look in.
    datacenter_id: Option<String>,
}

impl Named {
    /// Finds the one entity that is `eligible`, and takes its name and ID.
    fn find<'a>(
        &mut self,
        all: &'a Inventory,
        kind: Kind,
        within: Option<&str>,
        eligible: impl Fn(&Entity) -> bool,
    ) -> Result<&'a Entity> {
        within.map(|id| all.get(DATACENTER, id)).transpose()?;
        let name = self.name.known().cloned();
        let found = all.choose(kind, all.all().filter(|entity| eligible(entity)), within, name.as_deref())?;
        self.name.set(name.unwrap_or_else(|| found.name.clone()));
        self.id.set(&found.moref.id);
        Ok(found)
    }
}

impl Search {
    fn find<'a>(&mut self, all: &'a Inventory, kind: Kind, eligible: impl Fn(&Entity) -> bool) -> Result<&'a Entity> {
        self.named.find(all, kind, self.datacenter_id.as_deref(), eligible)
    }
}

/// Finds a datacenter. A standalone host has one, so it needs no name.
#[derive(Schema)]
#[schema(data = "vsphere_datacenter")]
pub struct Datacenter {
    #[schema(flatten)]
    named: Named,
}

impl DataSource<Datacenter> for Vsphere {
    async fn read(&self, _: &Context, mut datacenter: Datacenter) -> Result<Datacenter> {
        datacenter.named.find(&*self.client()?.inventory().await?, DATACENTER, None, |_| true)?;
        Ok(datacenter)
    }
}

/// Finds a datastore.
#[derive(Schema)]
#[schema(data = "vsphere_datastore")]
pub struct Datastore {
    #[schema(flatten)]
    search: Search,
}

impl DataSource<Datastore> for Vsphere {
    async fn read(&self, _: &Context, mut datastore: Datastore) -> Result<Datastore> {
        datastore.search.find(&*self.client()?.inventory().await?, DATASTORE, |_| true)?;
        Ok(datastore)
    }
}

/// Finds a cluster of hosts.
#[derive(Schema)]
#[schema(data = "vsphere_compute_cluster")]
pub struct Cluster {
    #[schema(flatten)]
    search: Search,
    /// The ID of its root resource pool.
    resource_pool_id: Computed<String>,
}

impl DataSource<Cluster> for Vsphere {
    async fn read(&self, _: &Context, mut cluster: Cluster) -> Result<Cluster> {
        let all = self.client()?.inventory().await?;
        let owner = &cluster.search.find(&all, CLUSTER, |_| true)?.moref.id;
        cluster.resource_pool_id.put(all.child(POOL, owner, None).map(|pool| &pool.moref.id));
        Ok(cluster)
    }
}

/// Finds an ESXi host.
#[derive(Schema)]
#[schema(data = "vsphere_host")]
pub struct Host {
    #[schema(flatten)]
    search: Search,
    /// The ID of its root resource pool.
    resource_pool_id: Computed<String>,
}

impl DataSource<Host> for Vsphere {
    async fn read(&self, _: &Context, mut host: Host) -> Result<Host> {
        let all = self.client()?.inventory().await?;
        let owner = &host.search.find(&all, HOST, |_| true)?.parent;
        host.resource_pool_id.put(all.child(POOL, owner, None).map(|pool| &pool.moref.id));
        Ok(host)
    }
}

/// Finds a resource pool. A cluster's own is `CLUSTER/Resources`.
#[derive(Schema)]
#[schema(data = "vsphere_resource_pool")]
pub struct Pool {
    #[schema(flatten)]
    search: Search,
    /// The pool that it is directly in.
    parent_resource_pool_id: Option<String>,
}

impl DataSource<Pool> for Vsphere {
    async fn read(&self, _: &Context, mut pool: Pool) -> Result<Pool> {
        let is_child = |entity: &Entity| pool.parent_resource_pool_id.as_ref().is_none_or(|id| entity.parent == *id);
        pool.search.find(&*self.client()?.inventory().await?, POOL, is_child)?;
        Ok(pool)
    }
}

/// Finds a standard or distributed port group.
#[derive(Schema)]
#[schema(data = "vsphere_network")]
pub struct Network {
    #[schema(flatten)]
    search: Search,
    /// The distributed switch that it is on, where port groups share a name.
    distributed_virtual_switch_uuid: Option<String>,
    /// `Network` or `DistributedVirtualPortgroup`.
    #[schema(rename = "type")]
    kind: Computed<String>,
}

impl DataSource<Network> for Vsphere {
    async fn read(&self, _: &Context, mut network: Network) -> Result<Network> {
        let (client, switch) = (self.client()?, &network.distributed_virtual_switch_uuid);
        let (all, mut on_switch) = (client.inventory().await?, Vec::new());
        for entity in all.all().filter(|_| switch.is_some()) {
            let named = network.search.named.name.known().is_none_or(|name| name.ends_with(&entity.name));
            if named && client.switch_of(&entity.moref).await? == *switch {
                on_switch.push(&entity.moref);
            }
        }
        let found = network.search.find(&all, NETWORK, |it| switch.is_none() || on_switch.contains(&&it.moref))?;
        network.kind.set(&found.moref.kind);
        Ok(network)
    }
}
