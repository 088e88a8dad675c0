//! What is examined: the objects in a state, and the connections to them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use kprov_contract::{Context, Observed, Provider, ReadRequest, World};
use kprov_kit::attrs::Attrs;
use kprov_kubernetes::kubernetes::client::{Api, Clients};
use kprov_lang::{Diagnostic, Str, Value};
use kprov_ssh::{Host, Pool};
use kprov_state::{Address, Dependency, Object, ObjectKey, State};

use super::secrets::Secrets;

/// An object, or one whose creation did not finish. After a failed apply, those are the ones to look at.
pub struct Item {
    pub address: Address,
    pub object: Arc<Object>,
    pub created: bool,
}

impl std::ops::Deref for Item {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.object.attributes
    }
}

pub struct Subject {
    pub(super) ctx: Context,
    pub(super) pool: Arc<Pool>,
    pub(super) clients: Clients,
    pub(super) secrets: Secrets,
    world: Arc<World>,
    state: State,
    by_kind: BTreeMap<Str, Vec<Item>>,
}

impl Subject {
    /// `world` holds the objects of `state`.
    pub fn new(world: Arc<World>, state: State) -> Result<Subject, Diagnostic> {
        let current = state.objects.iter().filter(|(key, _)| key.deposed.is_none());
        let current = current.map(|(key, object)| (&key.address, object.clone(), true));
        let open = state.intents.iter().map(|(address, intent)| (address, Arc::new(intent.object.clone()), false));
        let items = open.chain(current).filter(|(address, ..)| !address.data);
        let items: BTreeMap<_, _> = items.map(|(address, object, created)| (address, (object, created))).collect();
        let Some(&first) = items.keys().next() else {
            return Err(Diagnostic::error("the state is empty, so there is no cluster to look at")
                .help("run `kprov apply` first, or use -chdir to go to the cluster's directory"));
        };
        let (ctx, pool) = (Context::new(world.clone(), first.clone()), Pool::new());
        let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (address, (object, created)) in items {
            by_kind.entry(address.kind.clone()).or_default().push(Item { address: address.clone(), object, created });
        }
        let secrets = Secrets::of(&state).map_err(|error| Diagnostic::error(format!("{error:#}")))?;
        Ok(Subject { ctx, clients: Clients::new(pool.clone()), pool, secrets, world, state, by_kind })
    }

    pub(super) fn all(&self, kind: &str) -> &[Item] {
        self.by_kind.get(kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn everything(&self) -> impl Iterator<Item = &Item> {
        self.by_kind.values().flatten()
    }

    /// The objects of a kind whose `attribute` holds the ID of `owner`.
    pub(super) fn within(&self, kind: &str, attribute: &str, owner: &Value) -> Vec<&Item> {
        let id = owner.text("id");
        self.all(kind).iter().filter(|item| !id.is_empty() && item.text(attribute) == id).collect()
    }

    /// The host that an object's `host` names.
    pub(super) fn host(&self, object: &Value) -> Result<Host> {
        self.pool.host(&self.ctx, object.text("host"))
    }

    pub(super) fn host_name(&self, object: &Value) -> String {
        let host = self.ctx.object_untyped(object.text("host"));
        host.map_or_else(|_| "a host that has left the state".into(), |host| host.text("name").to_owned())
    }

    pub(super) fn api(&self, cluster: &Value) -> Api<'_> {
        self.clients.api(&self.ctx, &Value::object([("cluster", cluster.attr("id").clone())]))
    }

    /// Reads objects as a refresh would.
    pub(super) async fn read<'a>(
        &self,
        provider: &dyn Provider,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Vec<(&'a Item, Result<Observed>)> {
        let resources: BTreeMap<_, _> = provider.resources().into_iter().map(|r| (r.schema().name, r)).collect();
        let items: Vec<_> = items.into_iter().collect();
        let request = |item: &&Item| ReadRequest {
            resource: resources[&*item.address.kind].clone(),
            ctx: Context::new(self.world.clone(), item.address.clone()),
            prior: item.object.attributes.clone(),
        };
        let answers = provider.read_all(&items.iter().map(request).collect::<Vec<_>>()).await;
        let unanswered = std::iter::repeat_with(|| Err(anyhow!("the provider gave no answer")));
        items.into_iter().zip(answers.into_iter().chain(unanswered)).collect()
    }

    /// All that an item waited for, however indirectly. Of two in a chain, the earlier has less.
    pub(super) fn upstream<'a>(&'a self, item: &'a Item) -> HashSet<&'a Address> {
        let (mut found, mut visited) = (HashSet::new(), HashSet::new());
        let mut open: Vec<_> = item.object.dependencies.iter().collect();
        while let Some(dependency) = open.pop() {
            match dependency {
                _ if !visited.insert(dependency) => {}
                Dependency::Barrier(name) => {
                    open.extend(self.state.barriers.get(name).into_iter().flat_map(|all| &**all))
                }
                Dependency::Object(address) => {
                    found.insert(address);
                    let object = self.state.objects.get(&ObjectKey::from(address.clone()));
                    open.extend(object.into_iter().flat_map(|object| &object.dependencies));
                }
            }
        }
        found
    }
}
