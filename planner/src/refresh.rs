//! Learns what exists: upgrades what is stored, looks up interrupted creations, then reads every stored object.

use anyhow::Context as _;
use futures::future::join_all;
use futures::{StreamExt, stream};
use kprov_contract::ReadRequest;
use kprov_contract::dynamic::Former;

use crate::catalog::{Catalog, Kind};
use crate::choice::{how_to_ask, prefix};
use crate::client::Client;
use crate::common::*;
use crate::migrate::agrees;
use crate::moves::Moves;
use crate::run::Run;
use crate::tape::Tape;
use crate::{contract, secrecy};

/// A stored object, and what became of it.
pub(crate) struct Prior {
    pub kind: Arc<Kind>,
    pub stored: Arc<Object>,
    /// `None` when it is gone.
    pub found: Option<Value>,
    pub health: Health,
    pub gone_with: Option<ObjectKey>,
}

impl Prior {
    /// That of its type, unless it is the machine of a unit.
    pub fn role(&self) -> Role {
        if self.stored.is_machine { Role::Container } else { self.kind.role() }
    }

    fn has_changed(&self) -> bool {
        !self.found.as_ref().is_some_and(|found| agrees(&self.kind, &self.stored.attributes, found))
    }
}

/// A creation that is still open. One that could not be looked up has the reason.
type OpenIntent = (Arc<Kind>, Arc<Intent>, Option<String>);

pub(crate) struct Priors {
    pub objects: BTreeMap<ObjectKey, Prior>,
    pub intents: BTreeMap<Address, OpenIntent>,
    /// The connections and containers, by ID.
    named: HashMap<Str, ObjectKey>,
    /// The type that each object had before a `moved` block gave it another, until it is converted.
    retyped: HashMap<Address, Str>,
    /// The objects that pass from a built-in type to its plugin's in this plan.
    pub handed_over: HashSet<ObjectKey>,
    world: Arc<World>,
    tape: Arc<Tape>,
}

impl Priors {
    pub fn new(run: Run, state: &State, moves: &Moves, catalog: &mut Catalog) -> Result<Priors, Diagnostics> {
        let (root, world, tape) = (run.root, run.world.clone(), run.tape.clone());
        let retyped = moves.iter().filter(|(from, to)| from.kind != to.kind);
        let retyped: HashMap<_, _> = retyped.map(|(from, to)| (to.clone(), from.kind.clone())).collect();
        let (objects, intents, named, handed_over) = Default::default();
        let mut priors = Priors { objects, intents, named, retyped: retyped.clone(), handed_over, world, tape };
        // The instances of a block mostly share all that their type is chosen by.
        let mut last: Option<(&Address, &Object, Arc<Kind>)> = None;
        let mut kind_of = |address, object| {
            let (address, object): (&Address, &Object) = (address, object);
            let is_retyped = retyped.contains_key(address);
            let kind = match last.take() {
                Some((other, like, kind)) if retyped.is_empty() && are_alike((address, object), (other, like)) => {
                    Ok(kind)
                }
                _ => catalog.of_stored(root, address, object, is_retyped),
            };
            let kind =
                kind.and_then(|kind| if is_retyped { Ok(kind) } else { check_origin(&kind, object).map(|()| kind) });
            let kind = kind.inspect(|kind| last = Some((address, object, kind.clone())));
            kind.map_err(|error| {
                if error.span.is_some() { error } else { prefixed(&format!("state holds {address}, but "), error) }
            })
        };
        for (key, object) in state.objects.iter().filter(|(key, _)| !key.address.data) {
            priors.insert(key.clone(), kind_of(&key.address, object)?, object.clone())?;
        }
        for (address, intent) in &state.intents {
            priors.intents.insert(address.clone(), (kind_of(address, &intent.object)?, intent.clone(), None));
        }
        Ok(priors)
    }

    pub fn insert(&mut self, key: ObjectKey, kind: Arc<Kind>, mut stored: Arc<Object>) -> Result<(), Diagnostic> {
        let value = match is_outdated(&kind, &stored) || self.retyped.contains_key(&key.address) {
            true => Ok(stored.attributes.clone()),
            false => contract::conform(&kind.schema, &stored.attributes, &Value::null()),
        };
        let value = value.map_err(|error| {
            Diagnostic::error(format!("the stored object {key} doesn't fit its schema: {}", error.message))
                .help("use the version of kprov that wrote it, or remove it with `kprov state rm`")
        })?;
        self.world.secrets.learn_from(&value, stored.provides.iter().map(|fact| &**fact));
        if value != stored.attributes || value.sensitive_paths() != stored.attributes.sensitive_paths() {
            stored = Arc::new(Object { attributes: value.clone(), ..(*stored).clone() });
        }
        if let Some(id) = value.attr("id").as_str().filter(|_| kind.is_named()) {
            self.named.insert(id.into(), key.clone());
        }
        kind.track(&self.world, &key, &stored);
        let found = Some(stored.attributes.clone());
        self.objects.insert(key, Prior { kind, stored, found, health: Health::Fine, gone_with: None });
        Ok(())
    }

    /// The provider configurations that state uses.
    pub fn clients(&self) -> BTreeMap<Str, Arc<Client>> {
        let kinds = self.objects.values().map(|prior| &prior.kind).chain(self.intents.values().map(|(kind, ..)| kind));
        let mut clients = BTreeMap::new();
        for kind in kinds {
            if !clients.contains_key(&kind.client.id) {
                clients.insert(kind.client.id.clone(), kind.client.clone());
            }
        }
        clients
    }

    /// The objects that this one lives in, innermost first.
    pub fn containers<'a>(&'a self, prior: &'a Prior) -> impl Iterator<Item = (&'a ObjectKey, &'a Prior)> {
        let outer = |prior: &Prior| {
            let named = prior.kind.container_id(&prior.stored.attributes).and_then(|id| self.named.get(id));
            self.machine_of(prior).or_else(|| self.objects.get_key_value(named?))
        };
        std::iter::successors(outer(prior), move |(_, prior)| outer(prior)).take(self.named.len() + 1)
    }

    /// The machine of a connection's unit, if the connection was stored as living in one.
    pub fn machine_of(&self, connection: &Prior) -> Option<(&ObjectKey, &Prior)> {
        let unit = connection.stored.unit.as_ref().filter(|_| connection.kind.role() == Role::Connection)?;
        connection.stored.dependencies.iter().find_map(|dependency| {
            let Dependency::Object(address) = dependency else { return None };
            let found = self.objects.get_key_value(&address.clone().into())?;
            let Object { is_machine, unit: theirs, .. } = &*found.1.stored;
            theirs
                .iter()
                .any(|it| *is_machine && (&it.cluster, &it.name) == (&unit.cluster, &unit.name))
                .then_some(found)
        })
    }

    /// Takes a connection to have lived in a machine all along. Gives the machine as it is then stored.
    pub fn settle_in(&mut self, connection: &ObjectKey, machine: &ObjectKey, unit: &Arc<Unit>) -> Arc<Object> {
        let mut edit = |key, edit: &dyn Fn(&mut Object)| {
            let stored = &mut self.objects.get_mut(key).expect("both exist").stored;
            edit(Arc::make_mut(stored));
            stored.clone()
        };
        edit(connection, &|object| object.dependencies.push(Dependency::Object(machine.address.clone())));
        edit(machine, &|object| (object.is_machine, object.unit) = (true, Some(unit.clone())))
    }

    /// Brings these providers' objects and intents to the present versions of their schemas.
    pub async fn upgrade(&mut self, clients: &[Str]) -> Result<(), Diagnostic> {
        let is_due = |kind: &Kind, object: &Object| is_outdated(kind, object) && clients.contains(&kind.client.id);
        let is_retyped =
            |key: &ObjectKey, kind: &Kind| self.retyped.contains_key(&key.address) && clients.contains(&kind.client.id);
        let due = self
            .objects
            .iter()
            .filter(|(key, prior)| is_due(&prior.kind, &prior.stored) || is_retyped(key, &prior.kind));
        let due: Vec<_> = due.map(|(key, prior)| (key.clone(), prior.kind.clone(), prior.stored.clone())).collect();
        let formers = due.iter().map(|(key, ..)| self.retyped.get(&key.address).cloned()).collect_vec();
        for ((key, kind, stored), former) in due.into_iter().zip(formers) {
            let ctx = Context::new(self.world.clone(), key.address.clone());
            let object = upgraded(&self.tape, format!("upgrade {key}"), ctx, &kind, &stored, former.as_deref()).await?;
            self.handed_over.extend((former.is_none() && stored.source != kind.client.source).then(|| key.clone()));
            self.retyped.remove(&key.address);
            self.insert(key, kind, Arc::new(object))?;
        }
        let open = self
            .intents
            .iter_mut()
            .filter(|(_, (kind, intent, _))| kind.resource().can_recover() && is_due(kind, &intent.object));
        for (address, (kind, intent, _)) in open {
            let ctx = Context::new(self.world.clone(), address.clone());
            let question = format!("upgrade the intent of {address}");
            Arc::make_mut(intent).object = upgraded(&self.tape, question, ctx, kind, &intent.object, None).await?;
        }
        Ok(())
    }

    /// Looks up the open intents of these providers, and adopts what they left.
    pub async fn recover(&mut self, clients: &[Str]) -> Result<(), Diagnostic> {
        let open = self
            .intents
            .iter()
            .filter(|(_, (kind, ..))| kind.resource().can_recover() && clients.contains(&kind.client.id));
        let lookups = open.map(|(address, (kind, intent, _))| {
            let (kind, intent, tape) = (kind.clone(), intent.clone(), self.tape.clone());
            let ctx = Context::new(self.world.clone(), address.clone()).with_key(intent.key.clone());
            let ctx = ctx.with_private(intent.object.private.clone());
            async move {
                let planned = &intent.object.attributes;
                let live = async {
                    kind.client.connect(ctx.dir()).await?;
                    kind.resource().recover(&ctx, planned).await
                };
                let found = tape.ask(format!("recover {}", ctx.address()), &ctx, planned, live).await;
                (ctx, kind, intent, found)
            }
        });
        for (ctx, kind, intent, found) in stream::iter(lookups.collect_vec()).buffered(64).collect::<Vec<_>>().await {
            let (address, planned) = (ctx.address().clone(), &intent.object.attributes);
            match found {
                Ok(Some(value)) => {
                    let attributes = contract::without_unknowns(&contract::conform(&kind.schema, &value, planned)?);
                    let key = ObjectKey::from(address.clone());
                    if let Some(old) = self.objects.remove(&key) {
                        self.insert(deposed(&address, &intent.key), old.kind, old.stored)?;
                    }
                    let pending = vec![Trigger::Unfinished.stored().into()];
                    let object = Object { attributes, private: ctx.private(), pending, ..intent.object.clone() };
                    self.insert(key, kind, Arc::new(object))?;
                    self.intents.remove(&address);
                }
                Ok(None) => {}
                Err(error) => {
                    let reason = contract::explain(&error, &[planned]).message.clone();
                    self.intents.insert(address, (kind, intent, Some(reason)));
                }
            }
        }
        Ok(())
    }

    /// Reads these providers' objects: containers first, so that nothing calls a vanished machine.
    pub async fn refresh(&mut self, clients: &[Str]) -> Result<(), Diagnostic> {
        let chosen = |prior: &Prior| prior.kind.role() != Role::Logical && clients.contains(&prior.kind.client.id);
        let objects = self.objects.values().filter(|prior| chosen(prior)).count();
        if objects == 0 {
            return Ok(());
        }
        self.world.events.emit(Event::Refreshing { objects });
        self.read(|prior| chosen(prior) && prior.role() == Role::Container).await?;

        let vanished = |(_, outer): &(&ObjectKey, &Prior)| outer.role() == Role::Container && outer.found.is_none();
        let lost: Vec<_> = (self.objects.iter())
            .filter(|(_, prior)| prior.found.is_some() && prior.kind.role() != Role::Container)
            .filter_map(|(key, prior)| Some((key.clone(), self.containers(prior).find(vanished)?.0.clone())))
            .collect();
        for (key, container) in lost {
            self.world.remove(&key);
            self.objects.entry(key).and_modify(|prior| (prior.found, prior.gone_with) = (None, Some(container)));
        }
        self.read(|prior| chosen(prior) && prior.role() != Role::Container).await
    }

    async fn read(&mut self, chosen: impl Fn(&Prior) -> bool) -> Result<(), Diagnostic> {
        let mut batches: BTreeMap<Str, (Arc<Client>, Vec<_>, Vec<_>)> = BTreeMap::new();
        for (key, prior) in self.objects.iter().filter(|(_, prior)| chosen(prior)) {
            let Some(value) = prior.found.clone() else { continue };
            let client = &prior.kind.client;
            let (_, keys, requests) =
                batches.entry(client.id.clone()).or_insert_with(|| (client.clone(), Vec::new(), Vec::new()));
            let ctx = Context::new(self.world.clone(), key.address.clone())
                .hiding(vec![value.clone()])
                .with_private(prior.stored.private.clone());
            keys.push(key.clone());
            requests.push(ReadRequest { resource: prior.kind.resource().clone(), ctx, prior: value });
        }
        let (dir, tape) = (self.world.dir(), &self.tape);
        let reads = batches.into_values().map(|(client, keys, requests)| async move {
            let answers: Vec<_> = if tape.replaying {
                tape.remind(&client);
                keys.iter().map(|key| tape.recall(&format!("read {key}"))).collect()
            } else {
                let answers = match client.connect(dir).await {
                    Ok(()) => client.provider.read_all(&requests).await,
                    Err(error) => requests.iter().map(|_| Err(anyhow::anyhow!("{error:#}"))).collect(),
                };
                let unanswered = std::iter::repeat_with(|| Err(anyhow::anyhow!("the provider gave no answer")));
                answers.into_iter().chain(unanswered).take(keys.len()).map(Some).collect()
            };
            keys.into_iter().zip(requests).zip(answers)
        });
        for ((key, request), answer) in join_all(reads).await.into_iter().flatten() {
            self.take_private(&key, &request.ctx);
            // A saved plan holds no answer that was as state has it.
            answer.map_or(Ok(()), |answer| self.observe(&key, answer))?;
        }
        Ok(())
    }

    /// A read may change the private data, which is no drift.
    fn take_private(&mut self, key: &ObjectKey, ctx: &Context) {
        let Some(prior) = self.objects.get_mut(key) else { return };
        self.tape.track_private(format_args!("read {key}"), ctx, &prior.stored.private);
        if ctx.private() != prior.stored.private {
            Arc::make_mut(&mut prior.stored).private = ctx.private();
            prior.kind.track(&self.world, key, &prior.stored);
        }
    }

    fn observe(&mut self, key: &ObjectKey, answer: anyhow::Result<Observed>) -> Result<(), Diagnostic> {
        let Some(prior) = self.objects.get_mut(key) else { return Ok(()) };
        let stored = &prior.stored.attributes;
        let secrets = &secrecy::unquotable(&prior.kind.schema, stored);
        if !matches!(&answer, Ok(Observed::Present(value)) if value == stored) {
            self.tape.record(format!("read {key}"), &answer, secrets);
        }
        if matches!(answer, Ok(Observed::Failing(..)) | Err(_)) {
            self.world.note_ailing(key);
        }
        let value = match answer {
            Ok(Observed::Present(value)) => value,
            Ok(Observed::Failing(value, why)) => {
                prior.health = Health::Failing(secrecy::redact(why, &[secrets]));
                value
            }
            Ok(Observed::Gone) => {
                prior.found = None;
                self.world.remove(key);
                return Ok(());
            }
            Err(error) => {
                prior.health = Health::Unreachable(contract::explain(&error, &[secrets]).message.clone());
                return Ok(());
            }
        };
        let value = contract::conform(&prior.kind.schema, &value, stored)?;
        contract::check_known(&prior.kind.schema, &value)?;
        if value != *stored {
            let object = Object { attributes: value.clone(), ..(*prior.stored).clone() };
            prior.kind.track(&self.world, key, &Arc::new(object));
            prior.found = Some(value);
        }
        Ok(())
    }

    pub fn drift(&self) -> Vec<Drift> {
        let differs =
            |prior: &Prior| prior.kind.role() != Role::Remains && (prior.health != Health::Fine || prior.has_changed());
        let drift = self.objects.iter().filter(|(_, prior)| differs(prior)).map(|(key, prior)| Drift {
            object: key.clone(),
            stored: prior.stored.attributes.clone(),
            found: prior.found.clone(),
            health: prior.health.clone(),
            gone_with: prior.gone_with.clone(),
        });
        drift.collect()
    }
}

fn is_outdated(kind: &Kind, object: &Object) -> bool {
    object.schema_version < kind.schema.version || object.source != kind.client.source
}

fn are_alike((one, its): (&Address, &Object), (other, theirs): (&Address, &Object)) -> bool {
    (&one.module, &one.kind, &one.name, &its.provider, &its.source)
        == (&other.module, &other.kind, &other.name, &theirs.provider, &theirs.source)
}

/// Refuses an object that its provider would misread. The error completes "state holds it, but".
fn check_origin(kind: &Kind, object: &Object) -> Result<(), Diagnostic> {
    let (stored, known, key) = (object.schema_version, kind.schema.version, &kind.client.key);
    if let Some(was) = object.source.as_ref().filter(|_| object.source != kind.client.source) {
        let is = kind.client.source.as_deref().unwrap_or("kprov itself");
        let error =
            Diagnostic::error(format!("the provider that made it came from {was}, and `{key}` now comes from {is}"));
        return Err(error.help(match kind.client.source {
            Some(_) => format!("use the plugin that made it or, if the new one reads its objects, run `kprov state replace-provider {was} {is}`"),
            None => how_to_ask(prefix(&kind.schema.name)),
        }));
    }
    if stored > known {
        let problem = format!("it follows version {stored} of its schema, and its provider has only version {known}");
        return Err(Diagnostic::error(problem).help("use the newer provider that stored it"));
    }
    Ok(())
}

async fn upgraded(
    tape: &Tape,
    question: String,
    ctx: Context,
    kind: &Kind,
    old: &Object,
    former: Option<&str>,
) -> Result<Object, Diagnostic> {
    let (stored, version) = (&old.attributes, old.schema_version);
    let ctx = ctx.with_private(old.private.clone()).hiding(vec![stored.clone()]);
    let live = async {
        kind.client.connect_to_plan(ctx.dir()).await?;
        let (resource, source) = (kind.resource(), old.source.as_deref());
        let value = match former {
            Some(kind) => resource.convert(&ctx, Former { kind, source, version, stored }).await,
            None if old.source == kind.client.source => resource.upgrade(&ctx, version, stored).await,
            // A built-in type has its twin's attributes, or some of them.
            None => {
                resource.upgrade(&ctx, kind.schema.version, &contract::conform(&kind.schema, stored, stored)?).await
            }
        };
        value.map(Some)
    };
    let value = (tape.ask(question, &ctx, stored, live).await)
        .and_then(|value| value.context("the saved plan doesn't hold it"))
        .with_context(|| match former {
            Some(former) => format!("cannot move a `{former}` to {}", ctx.address()),
            None => format!("cannot upgrade {} from version {version} of its schema", ctx.address()),
        })
        .map_err(|error| contract::explain(&error, &[stored]))?;
    let attributes = contract::without_unknowns(&contract::conform(&kind.schema, &value, stored)?);
    let Object { provider, source, schema_version, .. } = kind.object(Value::null(), Private::default());
    Ok(Object { attributes, provider, source, schema_version, private: ctx.private(), ..old.clone() })
}

/// The key of the object that the creation `by` replaced.
pub(crate) fn deposed(address: &Address, by: &str) -> ObjectKey {
    ObjectKey { address: address.clone(), deposed: Some(by.chars().take(8).collect::<String>().into()) }
}
