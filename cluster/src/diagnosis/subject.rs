//! What is examined: the objects in a state, and the connections to them.

use std::any::Any;
use std::sync::OnceLock;

use kprov_contract::{ReadRequest, World};
use kprov_host::host::HostCommand;
use kprov_kubernetes::kubernetes::client::{Api, Clients};
use kprov_state::{Dependency, ObjectKey};

use super::secrets::Secrets;
use crate::prelude::*;

/// An object, or one whose creation did not finish. After a failed apply, those are the ones to look at.
#[derive(Clone)]
pub struct Entry {
    pub address: Address,
    pub object: Arc<Object>,
    pub created: bool,
}

impl Entry {
    /// Whether an apply began to create or update it, and did not finish. After an update, state has what was before.
    pub fn is_unfinished(&self) -> bool {
        let updating = self.object.pending.iter().any(|it| Trigger::parse(it) == Trigger::Unfinished);
        updating || !self.created || self.object.tainted
    }
}

impl AsRef<Entry> for Entry {
    fn as_ref(&self) -> &Entry {
        self
    }
}

/// An entry, decoded.
#[derive(derive_more::Deref)]
pub struct Item<R> {
    pub entry: Entry,
    #[deref]
    decoded: R,
}

impl<R> Item<R> {
    /// For its marks, and to compare it with another.
    pub fn view(&self) -> Partial<'_, R> {
        Partial::of(&self.entry.object.attributes)
    }
}

impl<R> AsRef<Entry> for Item<R> {
    fn as_ref(&self) -> &Entry {
        &self.entry
    }
}

/// The entries of one type, and their items once those are asked for.
type Shelf = (Vec<Entry>, OnceLock<Box<dyn Any + Send + Sync>>);

pub struct Subject {
    pub(super) ctx: Context,
    pub(super) pool: Arc<Pool>,
    pub(super) clients: Clients,
    pub(super) secrets: Secrets,
    pub(super) engine: Engine,
    world: Arc<World>,
    pub(super) state: State,
    by_kind: BTreeMap<Str, Shelf>,
    unreadable: OnceLock<Diagnostic>,
    /// The place of each service among them all, by its host's ID and its unit.
    files: OnceLock<HashSet<(String, String)>>,
    services: OnceLock<HashMap<(String, String), usize>>,
}

impl Subject {
    pub fn new(engine: Engine, state: State) -> Result<Subject, Diagnostic> {
        let current = state.objects.iter().filter(|(key, _)| key.deposed.is_none());
        let current = current.map(|(key, object)| (&key.address, object.clone(), true));
        let open = state.intents.iter().map(|(address, intent)| (address, Arc::new(intent.object.clone()), false));
        let items = open.chain(current).filter(|(address, ..)| !address.data);
        let items: BTreeMap<_, _> = items.map(|(address, object, created)| (address, (object, created))).collect();
        let Some(&first) = items.keys().next() else {
            return Err(
                Diagnostic::error("the state is empty, so there is no cluster to look at").help(NO_CLUSTER_REMEDY)
            );
        };
        let world = engine.world(&state);
        let (ctx, pool) = (Context::new(world.clone(), first.clone()), Pool::new());
        let mut by_kind: BTreeMap<_, Shelf> = BTreeMap::new();
        for (address, (object, created)) in items {
            let entry = Entry { address: address.clone(), object, created };
            by_kind.entry(address.kind.clone()).or_default().0.push(entry);
        }
        let secrets = Secrets::of(&state).map_err(|error| Diagnostic::error(format!("{error:#}")))?;
        let (clients, unreadable) = (Clients::new(pool.clone()), OnceLock::new());
        Ok(Subject {
            ctx,
            clients,
            pool,
            secrets,
            engine,
            world,
            state,
            by_kind,
            unreadable,
            services: OnceLock::new(),
            files: OnceLock::new(),
        })
    }

    pub(super) fn everything(&self) -> impl Iterator<Item = &Entry> {
        self.by_kind.values().flat_map(|shelf| &shelf.0)
    }

    pub(super) fn host(&self, id: &Ref<SshHost>) -> Result<Host> {
        self.pool.host(&self.ctx, id)
    }

    /// For what may be done from this machine instead.
    pub(super) fn place(&self, host: Option<&Ref<SshHost>>) -> String {
        host.map_or("this machine".into(), |host| self.host_name(host))
    }

    pub(super) fn host_name(&self, id: &Ref<SshHost>) -> String {
        self.ctx.object(id).map_or_else(|_| "a host that has left the state".into(), |host| host.name)
    }

    pub(super) fn service(&self, host: &Ref<SshHost>, unit: &str) -> Option<&Item<HostService>> {
        let (all, key) = (self.all::<HostService>(), |host: &str, unit: &str| (host.to_owned(), unit_name(unit)));
        let places = || all.iter().enumerate().map(|(at, it)| (key(&it.on.host, &it.name), at)).collect();
        Some(&all[*self.services.get_or_init(places).get(&key(host, unit))?])
    }

    pub(super) fn delivers(&self, host: &Ref<SshHost>, path: &str) -> bool {
        let all =
            || self.all::<HostFile>().iter().map(|file| (file.on.host.to_string(), file.path.to_string())).collect();
        self.files.get_or_init(all).contains(&(host.to_string(), path.to_owned()))
    }

    /// The name of the host that a Kubernetes node is on.
    pub(super) fn host_of_node(&self, cluster: &str, node: &str) -> Option<String> {
        let gate = self.all::<NodeGate>().iter().find(|gate| gate.name == node && *gate.cluster == *cluster)?;
        Some(self.host_name(&gate.host))
    }

    /// Evidence of what needs a file, or nothing.
    pub(super) fn readers(&self, file: &HostFile) -> String {
        let reads = |it: &HostService| it.inputs.files.iter().chain(&it.inputs.reload_files).any(|at| *at == file.path);
        let readers = self.all::<HostService>().iter().filter(|it| it.on.host == file.on.host && reads(it));
        let units = readers.map(|service| unit_name(&service.name)).join(", ");
        if units.is_empty() { units } else { format!("it is read by {units}") }
    }

    /// Every request fails if the cluster was never created, and so has no ID.
    pub(super) fn api(&self, cluster: &Cluster) -> Api<'_> {
        self.clients.api(&self.ctx, &Ref::new(cluster.id.known().map_or("", String::as_str)))
    }

    /// What the objects say of themselves, whichever platform they belong to.
    pub(super) fn claims(&self) -> Vec<Claim> {
        let types = self.engine.registry().instances().flat_map(|(_, provider)| provider.offers().resources);
        let held = types.filter_map(|(name, resource)| Some((&self.by_kind.get(&name)?.0, resource)));
        held.flat_map(|(all, resource)| all.iter().flat_map(move |it| resource.claims(&it.object.attributes))).collect()
    }

    /// The objects of a type. One that cannot be decoded is left out, and [`Subject::ensure_readable`] then fails.
    pub(super) fn all<R: Typed>(&self) -> &[Item<R>] {
        let Some((entries, items)) = self.by_kind.get(R::TYPE_NAME) else { return &[] };
        let decode = |entry: &Entry| {
            let decoded = R::stored(&entry.address, &entry.object).map_err(|error| self.unreadable.set(error));
            Some(Item { entry: entry.clone(), decoded: decoded.ok()? })
        };
        let items = items.get_or_init(|| Box::new(entries.iter().filter_map(decode).collect::<Vec<_>>()));
        items.downcast_ref::<Vec<Item<R>>>().expect("a type has one struct")
    }

    /// Those whose creation finished.
    pub(super) fn created<R: Typed>(&self) -> impl Iterator<Item = &Item<R>> {
        self.all().iter().filter(|item| item.entry.created)
    }

    pub(super) fn ensure_readable(&self) -> Result<()> {
        self.unreadable.get().map_or(Ok(()), |why| Err(why.clone().into()))
    }

    /// The objects that refer to the one with this ID: `within(&cluster.id, |node: &Node| &node.cluster)`.
    pub(super) fn within<R: Typed, T>(&self, id: &Computed<String>, owner: fn(&R) -> &Ref<T>) -> Vec<&Item<R>> {
        self.all().iter().filter(|item| id.known().is_some_and(|id| **id == **owner(item))).collect()
    }

    /// Reads objects as a refresh would.
    pub(super) async fn read<'a, R: Typed>(
        &self,
        provider: Arc<dyn Provider>,
        items: impl IntoIterator<Item = &'a Item<R>>,
    ) -> Seen<'a, R> {
        let items: Vec<_> = items.into_iter().collect();
        let answers = self.refresh(provider, items.iter().map(|item| &item.entry)).await;
        paired(items, &mut answers.into_iter())
    }

    /// Like [`Subject::read`], for objects of several types that are best read together.
    pub(super) async fn refresh(
        &self,
        provider: Arc<dyn Provider>,
        entries: impl IntoIterator<Item = &Entry>,
    ) -> Vec<Result<Observed>> {
        let resources: BTreeMap<_, _> = provider.clone().offers().resources.into_iter().collect();
        let request = |entry: &Entry| ReadRequest {
            resource: resources[&entry.address.kind].clone(),
            ctx: Context::new(self.world.clone(), entry.address.clone()),
            prior: entry.object.attributes.clone(),
        };
        let requests: Vec<_> = entries.into_iter().map(request).collect();
        let mut answers = provider.read_all(&requests).await;
        answers.resize_with(requests.len(), || Err(anyhow!("the provider gave no answer")));
        answers
    }

    /// All that an item waited for, however indirectly. Of two in a chain, the earlier has less.
    pub(super) fn upstream<'a>(&'a self, item: &'a impl AsRef<Entry>) -> HashSet<&'a Address> {
        self.walk_up(item.as_ref(), |_| true)
    }

    /// The files, commands and services that an item itself waited for, and those that such a command did.
    pub(super) fn beneath<'a>(&'a self, item: &'a Entry) -> HashSet<&'a Address> {
        let mut found = self.walk_up(item, |address| *address.kind == *HostCommand::TYPE_NAME);
        found.retain(|it| [HostFile::TYPE_NAME, HostCommand::TYPE_NAME, HostService::TYPE_NAME].contains(&&*it.kind));
        found
    }

    fn walk_up<'a>(&'a self, item: &'a Entry, passes: impl Fn(&Address) -> bool) -> HashSet<&'a Address> {
        let (mut found, mut visited, barriers) = (HashSet::new(), HashSet::new(), &self.state.barriers);
        let mut open: Vec<_> = item.object.dependencies.iter().collect();
        while let Some(dependency) = open.pop() {
            match dependency {
                _ if !visited.insert(dependency) => {}
                Dependency::Barrier(name) => open.extend(barriers.get(name).into_iter().flat_map(|all| &**all)),
                Dependency::Object(address) => {
                    found.insert(address);
                    let object = self.state.objects.get(&ObjectKey::from(address.clone())).filter(|_| passes(address));
                    open.extend(object.into_iter().flat_map(|object| &object.dependencies));
                }
            }
        }
        found
    }
}

pub type Seen<'a, R> = Vec<(&'a Item<R>, Result<Observed<R>>)>;

/// Takes one answer for each item.
pub fn paired<'a, R: Typed>(
    items: impl IntoIterator<Item = &'a Item<R>>,
    answers: &mut impl Iterator<Item = Result<Observed>>,
) -> Seen<'a, R> {
    items.into_iter().zip(answers.map(decoded)).collect()
}

fn decoded<R: Typed>(seen: Result<Observed>) -> Result<Observed<R>> {
    Ok(match seen? {
        Observed::Present(found) => Observed::Present(R::read(&found)?),
        Observed::Failing(found, why) => Observed::Failing(R::read(&found)?, why),
        Observed::Gone => Observed::Gone,
    })
}
