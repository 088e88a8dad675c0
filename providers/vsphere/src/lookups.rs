//! The data sources that turn names into IDs.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_lang::{Type, Value};

use super::Session;
use super::client::Client;
use super::inventory::{CLUSTER, DATACENTER, DATASTORE, Entity, HOST, Kind, NETWORK, POOL};
use super::xml::Moref;

const SWITCH: &str = "distributed_virtual_switch_uuid";

struct Lookup {
    session: Session,
    name: &'static str,
    doc: &'static str,
    kind: Kind,
}

pub fn all(session: &Session) -> Vec<Arc<dyn DataSource>> {
    let lookups = [
        ("vsphere_datacenter", "Finds a datacenter. A standalone host has one, so it needs no name.", DATACENTER),
        ("vsphere_datastore", "Finds a datastore.", DATASTORE),
        ("vsphere_compute_cluster", "Finds a cluster of hosts.", CLUSTER),
        ("vsphere_resource_pool", "Finds a resource pool. A cluster's own is `CLUSTER/Resources`.", POOL),
        ("vsphere_host", "Finds an ESXi host.", HOST),
        ("vsphere_network", "Finds a standard or distributed port group.", NETWORK),
    ];
    lookups.map(|(name, doc, kind)| Arc::new(Lookup { session: session.clone(), name, doc, kind }) as _).into()
}

#[async_trait]
impl DataSource for Lookup {
    fn schema(&self) -> Schema {
        let (text, result) =
            (|name, doc| Attr::optional(name, Type::String, doc), |name, doc| Attr::computed(name, Type::String, doc));
        let mut attributes = vec![
            text("name", "Its name, or the end of its path. It may be left out where there is only one.").or_computed(),
            result("id", "Its managed object ID."),
        ];
        if self.name != "vsphere_datacenter" {
            attributes.push(text("datacenter_id", "The datacenter to look in."));
        }
        attributes.extend(match self.name {
            "vsphere_compute_cluster" | "vsphere_host" => {
                vec![result("resource_pool_id", "The ID of its root resource pool.")]
            }
            "vsphere_resource_pool" => vec![text("parent_resource_pool_id", "The pool that it is directly in.")],
            "vsphere_network" => vec![
                text(SWITCH, "The distributed switch that it is on, where port groups share a name."),
                result("type", "`Network` or `DistributedVirtualPortgroup`."),
            ],
            _ => vec![],
        });
        Schema::new(self.name, self.doc, attributes)
    }

    async fn read(&self, _ctx: &Context, config: &Value) -> Result<Value> {
        let client = self.session.client()?;
        let inventory = client.inventory().await?;
        let [name, datacenter, parent, switch] =
            ["name", "datacenter_id", "parent_resource_pool_id", SWITCH].map(|name| config.attr(name).as_str());
        datacenter.map(|id| inventory.get(DATACENTER, id)).transpose()?;

        let mut candidates: Vec<&Entity> = Vec::new();
        for entity in inventory.all().filter(|entity| parent.is_none_or(|parent| entity.parent == parent)) {
            let named = name.is_none_or(|name| name.ends_with(&entity.name));
            if switch.is_none() || (named && switch_of(client, &entity.moref).await?.as_deref() == switch) {
                candidates.push(entity);
            }
        }
        let found = inventory.choose(self.kind, candidates.into_iter(), datacenter, name)?;

        let object = config.with("id", found.moref.id.as_str()).with("name", name.unwrap_or(&found.name));
        let pool = |owner| inventory.child(POOL, owner, None).map(|pool| pool.moref.id.as_str());
        Ok(match self.name {
            "vsphere_compute_cluster" => object.with("resource_pool_id", pool(&found.moref.id)),
            "vsphere_host" => object.with("resource_pool_id", pool(&found.parent)),
            "vsphere_network" => object.with("type", found.moref.kind.as_str()),
            _ => object,
        })
    }
}

/// The UUID of the switch that a network is on, if it is a distributed port group.
pub async fn switch_of(client: &Client, network: &Moref) -> Result<Option<String>> {
    if network.kind != "DistributedVirtualPortgroup" {
        return Ok(None);
    }
    let group = client.properties(network, &["config"]).await?;
    let Some(switch) = group.and_then(|group| group.props.get("config/distributedVirtualSwitch").moref()) else {
        return Ok(None);
    };
    Ok(client.properties(&switch, &["uuid"]).await?.map(|switch| switch.props.str("uuid").into()))
}
