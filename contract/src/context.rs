//! What a provider may know and do during one call.

use anyhow::Context as _;
use kprov_state::{InstanceKey, ModulePath, Private};
use std::path::Path;
use std::time::Instant;
use tokio::sync::OwnedSemaphorePermit;

use crate::common::*;
use crate::secrecy::redact;
use crate::standing::Standing;
use crate::waivers::how_to_consent;
use crate::{Code, Disruption, Event, Fact, Premises, Ref, Request, Stored, Trigger, Typed, World};

/// The error of a wait that the user stopped.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// The error of a `create` that certainly made nothing, so that no later run looks for its work,
/// and mistakes someone else's object for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// One look at a condition.
pub enum Poll<T> {
    Ready(T),
    /// Not yet; this is what was seen.
    Pending(String),
}

/// The platform of a machine, which knows the keys that it proves itself by.
#[async_trait]
pub trait Attester: Send + Sync {
    async fn attest(&self, ctx: &Context, machine: &Value) -> Result<Poll<String>>;
}

#[derive(Clone)]
pub struct Context {
    world: Arc<World>,
    address: Address,
    key: Str,
    triggers: Arc<[Trigger]>,
    slots: Arc<Mutex<Vec<OwnedSemaphorePermit>>>,
    private: Arc<Mutex<Private>>,
    /// Values whose secrets are kept out of progress messages.
    hidden: Arc<[Value]>,
    standing: Option<Arc<Standing>>,
    /// The platform of the machine that the object lives in, if it attests.
    container: Option<Arc<dyn Attester>>,
    applying: bool,
    arguments: Value,
    locate: Option<Locator>,
    in_new_machine: bool,
}

/// Finds where an argument is written, or else its block.
pub type Locator = Arc<dyn Fn(&str) -> Span + Send + Sync>;

impl Context {
    pub fn new(world: Arc<World>, address: Address) -> Context {
        let (key, triggers, slots, private, hidden) = Default::default();
        let (standing, container, applying) = (None, None, false);
        let (arguments, locate, in_new_machine) = Default::default();
        Context {
            world,
            address,
            key,
            triggers,
            slots,
            private,
            hidden,
            standing,
            container,
            applying,
            arguments,
            locate,
            in_new_machine,
        }
    }

    #[must_use]
    pub fn with_key(self, key: Str) -> Context {
        Context { key, ..self }
    }

    #[must_use]
    pub fn with_triggers(self, triggers: Arc<[Trigger]>) -> Context {
        Context { triggers, ..self }
    }

    #[must_use]
    pub fn with_private(self, private: Private) -> Context {
        self.keep_private(private);
        self
    }

    #[must_use]
    pub fn with_arguments(self, arguments: Value) -> Context {
        Context { arguments, ..self }
    }

    /// In `create` and `update`, the arguments as written, the write-only ones included.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    #[must_use]
    pub fn locating(self, locate: Option<Locator>) -> Context {
        Context { locate, ..self }
    }

    /// Points a finding at one of the block's arguments, if the object has a block.
    pub fn at_argument(&self, name: &str, finding: Diagnostic) -> Diagnostic {
        self.locate.iter().fold(finding, |finding, locate| finding.at(&locate(name)))
    }

    /// Adds a warning to the plan, or to the outcome of the apply.
    pub fn warn(&self, mut warning: Diagnostic) {
        let hidden = self.hidden.iter().collect::<Vec<_>>();
        warning.message = format!("{}: {}", self.address, redact(std::mem::take(&mut warning.message), &hidden));
        warning.help = warning.help.take().map(|help| redact(help, &hidden));
        self.world.warnings.lock().push(warning);
    }

    #[must_use]
    pub fn in_new_machine(self, in_new_machine: bool) -> Context {
        Context { in_new_machine, ..self }
    }

    /// Whether the plan makes or replaces the machine that the object's `rollout` names.
    pub fn is_in_new_machine(&self) -> bool {
        self.in_new_machine
    }

    /// Ends once the user has asked to stop.
    pub async fn stopped(&self) {
        self.world.stop.cancelled().await;
    }

    /// What the provider last kept with the object, for itself.
    pub fn private(&self) -> Private {
        self.private.lock().clone()
    }

    pub fn keep_private(&self, private: Private) {
        *self.private.lock() = private;
    }

    pub fn hiding(self, values: Vec<Value>) -> Context {
        Context { hidden: values.into(), ..self }
    }

    pub fn with_standing(self, standing: Arc<Standing>) -> Context {
        Context { standing: Some(standing), ..self }
    }

    pub fn within(self, container: Option<Arc<dyn Attester>>) -> Context {
        Context { container, ..self }
    }

    /// Whether the object lives in a machine that [`Context::attested`] can ask about.
    pub fn is_attested(&self) -> bool {
        self.container.is_some()
    }

    /// What [`crate::Resource::attest`] says of the machine that the object lives in, which has this ID.
    pub async fn attested(&self, id: &str) -> Result<Poll<String>> {
        let Some(platform) = &self.container else { bail!("it lives in no machine that can tell its keys") };
        platform.attest(self, &self.named(id)?).await
    }

    pub fn applying(self, applying: bool) -> Context {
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

    /// What an operation asks of this plan.
    pub fn request(&self) -> &Request {
        &self.world.premises().request
    }

    /// How many extra units this plan gives a rollout group, to stand in for those that it drains.
    pub fn spares(&self, cluster: &str, group: &str) -> u32 {
        self.world.premises().spares.get(&format!("{cluster}/{group}")).copied().unwrap_or(0)
    }

    /// Whether the plan only tidies up after another, and so takes no further step of an upgrade.
    pub fn holds_versions(&self) -> bool {
        self.world.premises().holds_versions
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

    pub fn hold(&self, slot: OwnedSemaphorePermit) {
        self.slots.lock().push(slot);
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The root module's directory, which relative paths start from.
    pub fn dir(&self) -> &Path {
        self.world.dir()
    }

    /// In `create` and `recover`, 32 hex digits that name this creation and no other.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// In `update`, why it runs even if nothing is different.
    pub fn triggers(&self) -> &[Trigger] {
        &self.triggers
    }

    /// The live connection or container that a reference names.
    pub fn object<T: Typed>(&self, id: &Ref<T>) -> Result<T> {
        Ok(T::read(&self.named(id)?)?)
    }

    /// The live connection or container with this ID, whatever its type.
    pub fn named(&self, id: &str) -> Result<Value> {
        self.world.index().named(id).cloned().with_context(|| format!("nothing in state has the ID {id:?}"))
    }

    /// The live objects of a type that provide a fact.
    pub fn providing<T: Typed>(&self, fact: &Fact) -> Result<Vec<T>> {
        let all = self.providers_of(fact).into_iter().filter(|(key, _)| *key.address.kind == *T::TYPE_NAME);
        all.map(|(_, value)| Ok(T::read(&value)?)).collect()
    }

    /// The live objects that provide a fact, whatever their types.
    pub fn providers_of(&self, fact: &Fact) -> Vec<(ObjectKey, Value)> {
        self.world.providers_of(fact)
    }

    /// Every live object of a type. It scans, so don't call it once for each of them.
    pub fn objects<T: Typed>(&self) -> Vec<Stored<T>> {
        self.objects_where(|_| true)
    }

    /// Like [`Context::objects`], but only those of the module instance that [`Context::address`] is in.
    pub fn objects_beside<T: Typed>(&self) -> Vec<Stored<T>> {
        self.objects_where(|address| address.module == self.address.module)
    }

    fn objects_where<T: Typed>(&self, wanted: impl Fn(&Address) -> bool) -> Vec<Stored<T>> {
        let index = self.world.index();
        let all = index.by_kind.get(T::TYPE_NAME).into_iter().flatten().filter(|(key, _)| wanted(&key.address));
        all.filter_map(|(key, object)| Stored::new(key, object)).collect()
    }

    /// Whether the refresh found any of [`Context::objects_beside`] failing, or could not read it.
    pub fn any_ailing_beside<T: Typed>(&self) -> bool {
        let index = self.world.index();
        index.ailing.iter().any(|address| *address.kind == *T::TYPE_NAME && address.module == self.address.module)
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
        self.slots.lock().clear();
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
