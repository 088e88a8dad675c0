//! The provider configurations of one run, and the resource types that each offers. Each is made when first used.

use anyhow::{Context, Result, bail};
use kprov_contract::dynamic::{DataSource, Provisioner, Resource};
use kprov_contract::{Attester, Provider};
use std::path::Path;
use std::sync::OnceLock;
use tokio::sync::{OnceCell, Semaphore};

use crate::common::*;

/// One provider configuration.
pub(crate) struct Client {
    /// `aws`, `aws.west` or `module.net.aws`.
    pub key: Str,
    pub provider: Arc<dyn Provider>,
    pub source: Option<Str>,
    /// Its arguments once they are evaluated, and its block.
    pub config: OnceLock<(Value, Option<Span>)>,
    pub slots: Arc<Semaphore>,
    configured: OnceCell<()>,
}

impl Client {
    /// Configures the provider, unless that is done.
    pub async fn connect(&self, dir: &Path) -> Result<()> {
        let configure = || async {
            let config = self.config.get().context("the provider's configuration was not evaluated")?.0.resolve()?;
            if !config.is_wholly_known() {
                bail!("the configuration of provider `{}` depends on values that are not known yet", self.key);
            }
            self.provider.configure(&config.without_sources(), dir).await
        };
        self.configured.get_or_try_init(configure).await.copied()
    }

    pub fn is_connected(&self) -> bool {
        self.configured.initialized()
    }
}

/// A resource or data source type, under one provider configuration.
pub(crate) struct Kind {
    pub schema: Schema,
    pub handler: Handler,
    pub client: Arc<Client>,
}

#[derive(Clone)]
pub(crate) enum Handler {
    Resource(Arc<dyn Resource>),
    Data(Arc<dyn DataSource>),
}

impl Handler {
    fn schema(&self) -> Schema {
        match self {
            Handler::Resource(resource) => resource.schema(),
            Handler::Data(source) => source.schema(),
        }
    }
}

impl Kind {
    pub fn is_remembered(&self) -> bool {
        matches!(&self.handler, Handler::Data(source) if source.is_remembered())
    }

    /// # Panics
    /// For a data source, which is never stored or diffed.
    pub fn resource(&self) -> &Arc<dyn Resource> {
        match &self.handler {
            Handler::Resource(resource) => resource,
            Handler::Data(_) => unreachable!("{} is a data source", self.schema.name),
        }
    }

    pub fn role(&self) -> Role {
        self.schema.role
    }

    /// Whether other objects refer to these by `id`.
    pub fn is_named(&self) -> bool {
        matches!(self.role(), Role::Connection | Role::Container | Role::Remains)
    }

    /// An object of this type, with no edges.
    pub fn object(&self, attributes: Value, private: Private) -> Object {
        let (source, schema_version) = (self.client.source.clone(), self.schema.version);
        Object { source, schema_version, private, ..Object::new(self.client.key.clone(), attributes) }
    }

    /// Shows an object to providers, unless none can be looking for it.
    pub fn track(&self, world: &World, key: &ObjectKey, object: &Arc<Object>) {
        if self.role() != Role::Logical || !object.provides.is_empty() {
            world.put(key, object, self.is_named());
        }
    }

    pub fn attester(self: Arc<Self>) -> Option<Arc<dyn Attester>> {
        self.resource().attests().then_some(self)
    }

    /// The ID of the object that `value` lives in.
    pub fn container_id<'a>(&self, value: &'a Value) -> Option<&'a str> {
        self.schema.attributes.iter().filter(|attr| attr.container).find_map(|attr| value.attr(&attr.name).as_str())
    }
}

#[async_trait::async_trait]
impl Attester for Kind {
    async fn attest(&self, ctx: &kprov_contract::Context, machine: &Value) -> Result<Poll<String>> {
        self.client.connect(ctx.dir()).await?;
        self.resource().attest(ctx, machine).await
    }
}

/// A provider's resource types and its data sources, each with its schema once that is needed.
type Kinds = [HashMap<Str, (Handler, Option<Arc<Kind>>)>; 2];

pub(crate) struct Catalog<'a> {
    pub registry: &'a Registry,
    clients: BTreeMap<Str, (Arc<Client>, Kinds)>,
}

impl<'a> Catalog<'a> {
    pub fn new(registry: &'a Registry) -> Catalog<'a> {
        Catalog { registry, clients: BTreeMap::new() }
    }

    fn offers(&mut self, provider: &Str, data: bool, kind: &str) -> bool {
        self.client(provider, provider).is_ok() && self.clients[provider].1[usize::from(data)].contains_key(kind)
    }

    /// The name of the provider that offers a type.
    pub fn owner(&mut self, data: bool, kind: &str) -> Result<&'a Str, Diagnostic> {
        let registry = self.registry;
        if let Some(owner) = registry.candidates(kind).find(|provider| self.offers(provider, data, kind)) {
            return Ok(owner);
        }
        let what = if data { "data source" } else { "resource type" };
        let error = Diagnostic::error(format!("kprov has no {what} `{kind}`"));
        let prefix = kind.split('_').next().unwrap_or_default();
        if let Some(remedy) = registry.missing.get(prefix) {
            return Err(error.help(*remedy));
        }
        let names = |data: bool| -> BTreeSet<&str> {
            self.clients.values().flat_map(|(_, kinds)| kinds[usize::from(data)].keys()).map(|name| &**name).collect()
        };
        let siblings: Vec<_> = names(data).into_iter().filter(|name| name.split('_').next() == Some(prefix)).collect();
        let help = if names(!data).contains(kind) {
            format!("declare it in a `{}` block", if data { "resource" } else { "data" })
        } else if siblings.is_empty() {
            self.supported()
        } else {
            format!("it supports {}", siblings.join(", "))
        };
        Err(error.help(help).suggesting(kind, names(data)))
    }

    fn supported(&self) -> String {
        format!("providers are built in, and they are {}", self.registry.providers.keys().join(", "))
    }

    /// The configuration `key` of the provider `name`.
    pub fn client(&mut self, name: &str, key: &Str) -> Result<Arc<Client>, Diagnostic> {
        if !self.clients.contains_key(key) {
            let Some(make) = self.registry.providers.get(name) else {
                let error = Diagnostic::error(format!("kprov has no provider `{name}`"));
                let names = self.registry.providers.keys().map(|name| &**name);
                return Err(match self.registry.missing.get(name) {
                    Some(remedy) => error.help(*remedy),
                    None => error.help(self.supported()).suggesting(name, names),
                });
            };
            self.clients.insert(key.clone(), open(key.clone(), make()));
        }
        Ok(self.clients[key].0.clone())
    }

    pub fn kind(&mut self, key: &Str, data: bool, kind: &str) -> Result<Arc<Kind>, Diagnostic> {
        if let Some((client, kinds)) = self.clients.get_mut(key)
            && let Some((handler, built)) = kinds[usize::from(data)].get_mut(kind)
        {
            let build =
                || Arc::new(Kind { schema: handler.schema(), handler: handler.clone(), client: client.clone() });
            return Ok(built.get_or_insert_with(build).clone());
        }
        let owner = self.owner(data, kind)?;
        self.client(if self.registry.providers.contains_key(key) { key } else { owner }, key)?;
        if self.clients[key].1[usize::from(data)].contains_key(kind) {
            return self.kind(key, data, kind);
        }
        Err(Diagnostic::error(format!("`{kind}` belongs to the provider `{owner}`, not `{key}`"))
            .help("correct the `provider` argument"))
    }

    pub fn provisioner(&self, name: &str) -> Result<Arc<dyn Provisioner>, Diagnostic> {
        let all = &self.registry.provisioners;
        all.iter().find(|provisioner| *provisioner.schema().name == *name).cloned().ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|provisioner| provisioner.schema().name).collect();
            let error = Diagnostic::error(format!("kprov has no provisioner `{name}`"));
            error.help(format!("it has {}", names.join(", "))).suggesting(name, names.iter().map(|name| &**name))
        })
    }

    /// The configurations that this run has used.
    pub fn used(&self) -> Vec<Arc<Client>> {
        self.clients.values().map(|(client, _)| client.clone()).filter(|client| client.config.get().is_some()).collect()
    }
}

fn open(key: Str, provider: Arc<dyn Provider>) -> (Arc<Client>, Kinds) {
    let offers = provider.clone().offers();
    let resources = offers.resources.into_iter().map(|(name, it)| (name, (Handler::Resource(it), None)));
    let data = offers.data_sources.into_iter().map(|(name, it)| (name, (Handler::Data(it), None)));
    let (source, slots) = (provider.source(), Arc::new(Semaphore::new(provider.concurrency().max(1))));
    let client = Client { key, provider, source, config: OnceLock::new(), slots, configured: OnceCell::new() };
    (Arc::new(client), [resources.collect(), data.collect()])
}
