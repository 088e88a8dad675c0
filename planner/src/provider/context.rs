//! What a provider may know and do during one call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kprov_lang::{Diagnostic, Str, Value};
use kprov_state::{Address, InstanceKey, ModulePath, Object, ObjectKey, State};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::waivers::{Waivers, how_to_consent};
use super::{Code, Disruption, Fact, Role};
use crate::catalog::Kind;
use crate::config::{Module, Repeat, ResourceName};
use crate::secrecy::{SecretNames, redact};
use crate::standing::Standing;
use crate::{Event, Events, Options};

/// The error of a wait that the user stopped.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// The error of a `create` that certainly made nothing, so that no later run looks for its work,
/// and mistakes someone else's object for it.
#[derive(Debug)]
pub struct Refused(pub String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

/// One look at a condition.
pub enum Poll<T> {
    Ready(T),
    /// Not yet; this is what was seen.
    Pending(String),
}

/// The objects that exist now, shared by all the calls of a run.
pub struct World {
    dir: PathBuf,
    pub(crate) events: Events,
    pub(crate) stop: CancellationToken,
    pub(crate) waivers: Waivers,
    pub(crate) secrets: SecretNames,
    pub(crate) premises: OnceLock<Premises>,
    index: RwLock<Index>,
}

/// What a plan starts from, which neither a refresh nor a step changes.
#[derive(Default)]
pub(crate) struct Premises {
    pub objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// The stored answers of data blocks that the configuration no longer has.
    pub orphans: Vec<ObjectKey>,
    pub intended: HashSet<Address>,
    pub edition: u64,
    pub attachments: BTreeMap<String, Arc<[u8]>>,
}

impl Premises {
    pub fn new(root: &Module, state: &State, options: &Options) -> Premises {
        Premises {
            objects: state.objects.clone(),
            orphans: state
                .objects
                .keys()
                .filter(|key| key.address.data && !may_declare(root, &key.address))
                .cloned()
                .collect(),
            intended: state.intents.keys().cloned().collect(),
            edition: state.edition,
            attachments: options.request.attachments.clone(),
        }
    }
}

/// Whether the address has a block, which takes keys of its type.
fn may_declare(root: &Module, address: &Address) -> bool {
    let suits = |repeat: &Repeat, key: &InstanceKey| {
        matches!(
            (repeat, key),
            (Repeat::Once | Repeat::Enabled(_), InstanceKey::None)
                | (Repeat::Count(_), InstanceKey::Index(_))
                | (Repeat::ForEach(_), InstanceKey::Name(_))
        )
    };
    let module = address.module.0.iter().try_fold(root, |module, (name, key)| -> Option<&Module> {
        Some(&module.calls.get(name).filter(|call| suits(&call.repeat, key))?.module)
    });
    let name = ResourceName { data: address.data, kind: address.kind.clone(), name: address.name.clone() };
    module.and_then(|module| module.resources.get(&name)).is_some_and(|block| suits(&block.repeat, &address.key))
}

#[derive(Default)]
struct Index {
    by_id: HashMap<Str, Value>,
    by_kind: HashMap<Str, BTreeMap<ObjectKey, Arc<Object>>>,
    by_fact: HashMap<Str, BTreeMap<ObjectKey, Value>>,
    /// What the refresh found failing, or could not read.
    ailing: HashSet<Address>,
}

impl World {
    pub fn new(dir: PathBuf, events: Events, stop: CancellationToken) -> Arc<World> {
        Arc::new(World {
            dir,
            events,
            stop,
            waivers: Waivers::default(),
            secrets: SecretNames::default(),
            premises: OnceLock::new(),
            index: RwLock::default(),
        })
    }

    pub(crate) fn premises(&self) -> &Premises {
        self.premises.get_or_init(Premises::default)
    }

    /// Adds or replaces an object. `named` says that others refer to it by its `id`.
    pub fn put(&self, key: &ObjectKey, object: &Arc<Object>, named: bool) {
        self.remove(key);
        let mut index = self.index.write().expect("no writer panics");
        if let Some(id) = object.attributes.attr("id").as_str().filter(|_| named) {
            index.by_id.insert(id.into(), object.attributes.clone());
        }
        for fact in &object.provides {
            index.by_fact.entry(fact.clone()).or_default().insert(key.clone(), object.attributes.clone());
        }
        index.by_kind.entry(key.address.kind.clone()).or_default().insert(key.clone(), object.clone());
    }

    /// Like [`World::put`], but leaves out objects that no provider can be looking for.
    pub(crate) fn track(&self, key: &ObjectKey, object: &Arc<Object>, kind: &Kind) {
        if kind.role() != Role::Logical || !object.provides.is_empty() {
            self.put(key, object, kind.is_named());
        }
    }

    pub(crate) fn note_ailing(&self, key: &ObjectKey) {
        self.index.write().expect("no writer panics").ailing.insert(key.address.clone());
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn remove(&self, key: &ObjectKey) {
        let mut index = self.index.write().expect("no writer panics");
        let Some(old) = index.by_kind.get_mut(&key.address.kind).and_then(|all| all.remove(key)) else {
            return;
        };
        if let Some(id) = old.attributes.attr("id").as_str()
            && index.by_id.get(id) == Some(&old.attributes)
        {
            index.by_id.remove(id);
        }
        for fact in &old.provides {
            index.by_fact.get_mut(fact).map(|providers| providers.remove(key));
        }
    }

    pub(crate) fn providers_of(&self, fact: &Fact) -> Vec<(ObjectKey, Value)> {
        let index = self.index.read().expect("no writer panics");
        index.by_fact.get(&fact.0).into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect()
    }
}

#[derive(Clone)]
pub struct Context {
    world: Arc<World>,
    address: Address,
    key: Str,
    triggers: Arc<[Str]>,
    slots: Arc<Mutex<Vec<OwnedSemaphorePermit>>>,
    /// Values whose secrets are kept out of progress messages.
    hidden: Arc<[Value]>,
    standing: Option<Arc<Standing>>,
    /// The type of what the object lives in.
    container: Option<Arc<Kind>>,
    applying: bool,
}

impl Context {
    pub fn new(world: Arc<World>, address: Address) -> Context {
        Context {
            world,
            address,
            key: Str::default(),
            triggers: Arc::default(),
            slots: Arc::default(),
            hidden: Arc::default(),
            standing: None,
            container: None,
            applying: false,
        }
    }

    #[must_use]
    pub fn with_key(self, key: Str) -> Context {
        Context { key, ..self }
    }

    #[must_use]
    pub fn with_triggers(self, triggers: Arc<[Str]>) -> Context {
        Context { triggers, ..self }
    }

    pub(crate) fn hiding(self, values: Vec<Value>) -> Context {
        Context { hidden: values.into(), ..self }
    }

    pub(crate) fn with_standing(self, standing: Arc<Standing>) -> Context {
        Context { standing: Some(standing), ..self }
    }

    pub(crate) fn within(self, container: Option<Arc<Kind>>) -> Context {
        Context { container, ..self }
    }

    /// Whether the object lives in a machine that [`Context::attested`] can ask about.
    pub fn is_attested(&self) -> bool {
        self.container.as_ref().is_some_and(|kind| kind.resource().attests())
    }

    /// What [`super::Resource::attest`] says of the machine that the object lives in, which has this ID.
    pub async fn attested(&self, id: &str) -> Result<Poll<String>> {
        let Some(kind) = &self.container else { bail!("it lives in no machine") };
        kind.client.connect(self.dir()).await?;
        kind.resource().attest(self, &self.object(id)?).await
    }

    pub(crate) fn applying(self, applying: bool) -> Context {
        Context { applying, ..self }
    }

    /// Whether a step of apply depends on this call, which may then wait for what is slow. The reads
    /// of a plan should be quick.
    pub fn is_applying(&self) -> bool {
        self.applying
    }

    /// During a step, whether the configuration accepts this resource's findings with the code.
    pub fn waives(&self, code: &str) -> bool {
        self.standing.as_ref().is_some_and(|standing| standing.waives(code))
    }

    /// Whether the waiver `CODE:NAME` is given, or the run destroys everything.
    pub fn consents(&self, code: Code, name: &str) -> bool {
        self.world.waivers.claim(&code.waiver(name))
    }

    /// Fails if the disruption needs a waiver that is not given. It is for what only a step can find.
    pub fn admit(&self, code: Code, disruption: &Disruption) -> Result<(), Diagnostic> {
        let Some(consent) = disruption.consent.as_ref().filter(|it| !self.world.waivers.claim(&it.waiver)) else {
            return Ok(());
        };
        let error = code.finding(format!("this step {}, which the plan did not show", disruption.text));
        Err(error.help(format!("{}\n{}", consent.remedy, how_to_consent(&consent.waiver))))
    }

    /// The error for something that needs the waiver `CODE:NAME`, unless that is given.
    pub fn require_consent(&self, code: Code, name: &str, message: String, remedy: &str) -> Result<(), Diagnostic> {
        match self.consents(code, name) {
            true => Ok(()),
            false => Err(code.finding(message).help(format!("{remedy}\n{}", how_to_consent(&code.waiver(name))))),
        }
    }

    /// Points a finding of a built-in module at the user's own line for one of its inputs.
    pub fn at_input(&self, input: &str, finding: Diagnostic) -> Diagnostic {
        self.standing.iter().filter_map(|standing| standing.users_line([input])).fold(finding, Diagnostic::at)
    }

    /// The edition of the state that the plan was made from.
    pub fn edition(&self) -> u64 {
        self.world.premises().edition
    }

    /// What a data source that is remembered gave in the last apply.
    pub fn last_answer(&self) -> Option<&Value> {
        self.world.premises().objects.get(&self.address.clone().into()).map(|object| &object.attributes)
    }

    /// What was remembered for blocks of this one's type that are gone, as after a renaming. The nearest address is first.
    pub fn orphaned_answers(&self) -> impl Iterator<Item = &Value> {
        let Premises { orphans, objects, .. } = self.world.premises();
        let keys = |address: &Address| -> Vec<_> {
            let all = address.module.0.iter().map(|(_, key)| key).chain([&address.key]);
            all.filter(|key| **key != InstanceKey::None).cloned().collect()
        };
        let own = &self.address;
        let mut alike: Vec<_> = orphans.iter().filter(|key| key.address.kind == own.kind).collect();
        alike.sort_by_cached_key(|ObjectKey { address, .. }| {
            (keys(address) != keys(own), address.module != own.module, address.name != own.name)
        });
        alike.into_iter().map(|key| &objects[key].attributes)
    }

    /// Data that came with the request for this plan.
    pub fn attachment(&self, name: &str) -> Option<Arc<[u8]>> {
        self.world.premises().attachments.get(name).cloned()
    }

    /// The instances of a block, as state had them before the refresh. `block` is relative to the module of
    /// [`Context::address`].
    pub fn stored_beside(&self, block: Address) -> Vec<(&Address, &Value)> {
        let module = ModulePath(self.address.module.0.iter().chain(&*block.module.0).cloned().collect());
        let block = Address { module, ..block };
        let is_in = |address: &Address| {
            (&address.module, &address.kind, &address.name) == (&block.module, &block.kind, &block.name)
        };
        let from_there = self.world.premises().objects.range(ObjectKey::from(block.clone())..);
        let instances = from_there.take_while(|(key, _)| is_in(&key.address)).filter(|(key, _)| key.deposed.is_none());
        instances.map(|(key, object)| (&key.address, &object.attributes)).collect()
    }

    pub(crate) fn hold(&self, slot: OwnedSemaphorePermit) {
        self.slots.lock().expect("no holder panics").push(slot);
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The root module's directory, which relative paths start from.
    pub fn dir(&self) -> &Path {
        &self.world.dir
    }

    /// In `create` and `recover`, 32 hex digits that name this creation and no other.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// In `update`, the watched facts that changed, and any [`crate::UNFINISHED`] or
    /// [`crate::FAILING`].
    pub fn triggers(&self) -> &[Str] {
        &self.triggers
    }

    /// The live connection or container with this ID.
    pub fn object(&self, id: &str) -> Result<Value> {
        match self.world.index.read().expect("no writer panics").by_id.get(id) {
            Some(object) => Ok(object.clone()),
            None => bail!("nothing in state has the ID {id:?}"),
        }
    }

    /// The live objects that provide a fact.
    pub fn providing(&self, fact: &Fact) -> Vec<Value> {
        self.world.providers_of(fact).into_iter().map(|(_, value)| value).collect()
    }

    /// Every live object of a type. It scans, so don't call it once for each of them.
    pub fn objects(&self, kind: &str) -> Vec<Arc<Object>> {
        let index = self.world.index.read().expect("no writer panics");
        index.by_kind.get(kind).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Like [`Context::objects`], but only those of the module instance that [`Context::address`] is in.
    pub fn objects_beside(&self, kind: &str) -> Vec<Arc<Object>> {
        let index = self.world.index.read().expect("no writer panics");
        let all = index.by_kind.get(kind).into_iter().flatten();
        all.filter(|(key, _)| key.address.module == self.address.module).map(|(_, object)| object.clone()).collect()
    }

    /// Whether the refresh found any of [`Context::objects_beside`] failing, or could not read it.
    pub fn any_ailing_beside(&self, kind: &str) -> bool {
        let index = self.world.index.read().expect("no writer panics");
        index.ailing.iter().any(|address| &*address.kind == kind && address.module == self.address.module)
    }

    /// Says what the step is doing or waiting for.
    pub fn progress(&self, message: impl Into<String>) {
        let mut message = redact(message.into(), &self.hidden.iter().collect::<Vec<_>>());
        self.world.secrets.hide(&mut message);
        self.world.events.emit(Event::Progress { address: self.address.clone(), message });
    }

    /// Reports how much of a large transfer is done.
    pub fn transferred(&self, done: u64, total: u64) {
        self.world.events.emit(Event::Transferred { address: self.address.clone(), done, total });
    }

    /// Gives up this step's place among those that may run at once, because it is about to wait.
    pub fn release_slots(&self) {
        self.slots.lock().expect("no holder panics").clear();
    }

    /// Sleeps between retries. It fails with [`Interrupted`] once the user has asked to stop.
    pub async fn pause(&self, time: Duration) -> Result<()> {
        self.release_slots();
        tokio::select! {
            () = tokio::time::sleep(time) => Ok(()),
            () = self.world.stop.cancelled() => Err(Interrupted.into()),
        }
    }

    /// Polls until `look` is ready, showing what it last saw. An error from `look` ends the wait.
    /// `what` completes "waiting for".
    pub async fn wait_for<T, F>(&self, what: &str, timeout: Duration, mut look: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Poll<T>>>,
    {
        let start = Instant::now();
        let mut last = None;
        loop {
            let seen = match look().await? {
                Poll::Ready(value) => return Ok(value),
                Poll::Pending(seen) => seen,
            };
            if start.elapsed() >= timeout {
                bail!("gave up waiting for {what} after {}s; last seen: {seen}", timeout.as_secs());
            }
            if last.as_ref() != Some(&seen) {
                self.progress(format!("waiting for {what}: {seen}"));
                last = Some(seen);
            }
            self.pause((start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2))).await?;
        }
    }
}
