//! Learns what exists: upgrades what is stored, looks up interrupted creations, then reads every stored object.

use anyhow::Context as _;
use futures::future::join_all;
use futures::{StreamExt, stream};
use kprov_contract::ReadRequest;

use crate::catalog::{Catalog, Client, Kind};
use crate::common::*;
use crate::migrate::agrees;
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
    fn has_changed(&self) -> bool {
        !self.found.as_ref().is_some_and(|found| agrees(&self.kind.schema.attributes, &self.stored.attributes, found))
    }
}

/// A creation that is still open. One that could not be looked up has the reason.
type OpenIntent = (Arc<Kind>, Arc<Intent>, Option<String>);

pub(crate) struct Priors {
    pub objects: BTreeMap<ObjectKey, Prior>,
    pub intents: BTreeMap<Address, OpenIntent>,
    /// The connections and containers, by ID.
    named: HashMap<Str, ObjectKey>,
    world: Arc<World>,
    tape: Arc<Tape>,
}

impl Priors {
    pub fn new(run: Run, state: &State, catalog: &mut Catalog) -> Result<Priors, Diagnostics> {
        let (root, world, tape) = (run.root, run.world.clone(), run.tape.clone());
        let mut priors =
            Priors { objects: BTreeMap::new(), intents: BTreeMap::new(), named: HashMap::new(), world, tape };
        let mut kind_of = |address: &Address, object: &Object| {
            let kind = catalog.kind(&root.provider_of(address, &object.provider), false, &address.kind);
            let kind = kind.and_then(|kind| check_origin(&kind, object).map(|()| kind));
            kind.map_err(|error| prefixed(&format!("state holds {address}, but "), error))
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
        let value = match is_outdated(&kind, &stored) {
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
            if !clients.contains_key(&kind.client.key) {
                clients.insert(kind.client.key.clone(), kind.client.clone());
            }
        }
        clients
    }

    /// The objects that this one lives in, innermost first.
    pub fn containers<'a>(&'a self, prior: &'a Prior) -> impl Iterator<Item = (&'a ObjectKey, &'a Prior)> {
        let outer = |prior: &Prior| {
            self.objects.get_key_value(self.named.get(prior.kind.container_id(&prior.stored.attributes)?)?)
        };
        std::iter::successors(outer(prior), move |(_, prior)| outer(prior)).take(self.named.len())
    }

    /// Brings these providers' objects and intents to the present versions of their schemas.
    pub async fn upgrade(&mut self, clients: &[Str]) -> Result<(), Diagnostic> {
        let is_due = |kind: &Kind, object: &Object| is_outdated(kind, object) && clients.contains(&kind.client.key);
        let due = self.objects.iter().filter(|(_, prior)| is_due(&prior.kind, &prior.stored));
        let due: Vec<_> = due.map(|(key, prior)| (key.clone(), prior.kind.clone(), prior.stored.clone())).collect();
        for (key, kind, stored) in due {
            let ctx = Context::new(self.world.clone(), key.address.clone());
            let object = upgraded(&self.tape, format!("upgrade {key}"), ctx, &kind, &stored).await?;
            self.insert(key, kind, Arc::new(object))?;
        }
        let open = self.intents.iter_mut().filter(|(_, (kind, intent, _))| is_due(kind, &intent.object));
        for (address, (kind, intent, _)) in open {
            let ctx = Context::new(self.world.clone(), address.clone());
            let question = format!("upgrade the intent of {address}");
            Arc::make_mut(intent).object = upgraded(&self.tape, question, ctx, kind, &intent.object).await?;
        }
        Ok(())
    }

    /// Looks up the open intents of these providers, and adopts what they left.
    pub async fn recover(&mut self, clients: &[Str]) -> Result<(), Diagnostic> {
        let open = self.intents.iter().filter(|(_, (kind, ..))| clients.contains(&kind.client.key));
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
        let chosen = |prior: &Prior| prior.kind.role() != Role::Logical && clients.contains(&prior.kind.client.key);
        let objects = self.objects.values().filter(|prior| chosen(prior)).count();
        if objects == 0 {
            return Ok(());
        }
        self.world.events.emit(Event::Refreshing { objects });
        self.read(|prior| chosen(prior) && prior.kind.role() == Role::Container).await?;

        let vanished =
            |(_, outer): &(&ObjectKey, &Prior)| outer.kind.role() == Role::Container && outer.found.is_none();
        let lost: Vec<_> = (self.objects.iter())
            .filter(|(_, prior)| prior.found.is_some() && prior.kind.role() != Role::Container)
            .filter_map(|(key, prior)| Some((key.clone(), self.containers(prior).find(vanished)?.0.clone())))
            .collect();
        for (key, container) in lost {
            self.world.remove(&key);
            self.objects.entry(key).and_modify(|prior| (prior.found, prior.gone_with) = (None, Some(container)));
        }
        self.read(|prior| chosen(prior) && prior.kind.role() != Role::Container).await
    }

    async fn read(&mut self, chosen: impl Fn(&Prior) -> bool) -> Result<(), Diagnostic> {
        let mut batches: BTreeMap<Str, (Arc<Client>, Vec<_>, Vec<_>)> = BTreeMap::new();
        for (key, prior) in self.objects.iter().filter(|(_, prior)| chosen(prior)) {
            let Some(value) = prior.found.clone() else { continue };
            let client = &prior.kind.client;
            let (_, keys, requests) =
                batches.entry(client.key.clone()).or_insert_with(|| (client.clone(), Vec::new(), Vec::new()));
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
    object.schema_version < kind.schema.version
}

/// Refuses an object that its provider would misread. The error completes "state holds it, but".
fn check_origin(kind: &Kind, object: &Object) -> Result<(), Diagnostic> {
    let (stored, known, key) = (object.schema_version, kind.schema.version, &kind.client.key);
    if object.source != kind.client.source {
        let [was, is] = [&object.source, &kind.client.source].map(|source| source.as_deref().unwrap_or("kprov itself"));
        let error =
            Diagnostic::error(format!("the provider that made it came from {was}, and `{key}` now comes from {is}"));
        return Err(error.help("use the provider that made it, or remove it with `kprov state rm` and import it"));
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
) -> Result<Object, Diagnostic> {
    let (stored, version) = (&old.attributes, old.schema_version);
    let ctx = ctx.with_private(old.private.clone()).hiding(vec![stored.clone()]);
    let live = async { kind.resource().upgrade(&ctx, version, stored).await.map(Some) };
    let value = (tape.ask(question, &ctx, stored, live).await)
        .and_then(|value| value.context("the saved plan doesn't hold it"))
        .with_context(|| format!("cannot upgrade {} from version {version} of its schema", ctx.address()))
        .map_err(|error| contract::explain(&error, &[stored]))?;
    let attributes = contract::without_unknowns(&contract::conform(&kind.schema, &value, stored)?);
    Ok(Object { attributes, schema_version: kind.schema.version, private: ctx.private(), ..old.clone() })
}

/// The key of the object that the creation `by` replaced.
pub(crate) fn deposed(address: &Address, by: &str) -> ObjectKey {
    ObjectKey { address: address.clone(), deposed: Some(by.chars().take(8).collect::<String>().into()) }
}
