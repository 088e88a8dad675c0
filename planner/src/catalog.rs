//! The provider configurations of one run, and the resource types that each offers.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use kprov_lang::{Diagnostic, Span, Str, Value};
use kprov_state::{Object, ObjectKey};
use tokio::sync::{OnceCell, Semaphore};

use kprov_contract::dynamic::{DataSource, Provisioner, Resource};
use kprov_contract::{Attester, Poll, Provider, Registry, Role, Schema, World};

/// One provider configuration.
pub(crate) struct Client {
    /// `aws`, `aws.west` or `module.net.aws`.
    pub key: Str,
    pub provider: Arc<dyn Provider>,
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
        self.schema.attributes.iter().filter(|attr| attr.container).find_map(|attr| value.attr(attr.name).as_str())
    }
}

#[async_trait::async_trait]
impl Attester for Kind {
    async fn attest(&self, ctx: &kprov_contract::Context, machine: &Value) -> Result<Poll<String>> {
        self.client.connect(ctx.dir()).await?;
        self.resource().attest(ctx, machine).await
    }
}

type Kinds = HashMap<(bool, &'static str), Arc<Kind>>;

pub(crate) struct Catalog<'a> {
    pub registry: &'a Registry,
    /// Each type's provider.
    owners: BTreeMap<(bool, &'static str), &'static str>,
    clients: BTreeMap<Str, (Arc<Client>, Kinds)>,
}

impl<'a> Catalog<'a> {
    pub fn new(registry: &'a Registry) -> Catalog<'a> {
        let mut catalog = Catalog { registry, owners: BTreeMap::new(), clients: BTreeMap::new() };
        for (name, provider) in registry.instances() {
            let (client, kinds) = open(name.into(), provider);
            catalog.owners.extend(kinds.keys().map(|kind| (*kind, name)));
            catalog.clients.insert(name.into(), (client, kinds));
        }
        catalog
    }

    /// The name of the provider that offers a type.
    pub fn owner(&self, data: bool, kind: &str) -> Result<&'static str, Diagnostic> {
        if let Some(owner) = self.owners.get(&(data, kind)) {
            return Ok(owner);
        }
        let what = if data { "data source" } else { "resource type" };
        let error = Diagnostic::error(format!("kprov has no {what} `{kind}`"));
        let prefix = kind.split('_').next().unwrap_or_default();
        if let Some(remedy) = self.registry.missing.get(prefix) {
            return Err(error.help(*remedy));
        }
        let all = || self.owners.iter().filter(|((is_data, _), _)| *is_data == data);
        let siblings: Vec<_> =
            all().filter(|((_, name), _)| name.split('_').next() == Some(prefix)).map(|((_, name), _)| *name).collect();
        let help = if self.owners.contains_key(&(!data, kind)) {
            format!("declare it in a `{}` block", if data { "resource" } else { "data" })
        } else if siblings.is_empty() {
            self.supported()
        } else {
            format!("it supports {}", siblings.join(", "))
        };
        Err(error.help(help).suggesting(kind, all().map(|((_, name), _)| *name).filter(|name| *name != kind)))
    }

    fn supported(&self) -> String {
        let names: Vec<_> = self.registry.providers.keys().copied().collect();
        format!("providers are built in, and they are {}", names.join(", "))
    }

    /// The configuration `key` of the provider `name`.
    pub fn client(&mut self, name: &str, key: &Str) -> Result<Arc<Client>, Diagnostic> {
        if !self.clients.contains_key(key) {
            let Some(make) = self.registry.providers.get(name) else {
                let error = Diagnostic::error(format!("kprov has no provider `{name}`"));
                return Err(match self.registry.missing.get(name) {
                    Some(remedy) => error.help(*remedy),
                    None => error.help(self.supported()).suggesting(name, self.registry.providers.keys().copied()),
                });
            };
            self.clients.insert(key.clone(), open(key.clone(), make()));
        }
        Ok(self.clients[key].0.clone())
    }

    pub fn kind(&mut self, key: &Str, data: bool, kind: &str) -> Result<Arc<Kind>, Diagnostic> {
        let owner = self.owner(data, kind)?;
        self.client(owner, key)?;
        let kinds: &HashMap<(bool, &str), _> = &self.clients[key].1;
        kinds.get(&(data, kind)).cloned().ok_or_else(|| {
            Diagnostic::error(format!("`{kind}` belongs to the provider `{owner}`, not `{key}`"))
                .help("correct the `provider` argument")
        })
    }

    pub fn provisioner(&self, name: &str) -> Result<Arc<dyn Provisioner>, Diagnostic> {
        let all = &self.registry.provisioners;
        all.iter().find(|provisioner| provisioner.schema().name == name).cloned().ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|provisioner| provisioner.schema().name).collect();
            Diagnostic::error(format!("kprov has no provisioner `{name}`"))
                .help(format!("it has {}", names.join(", ")))
                .suggesting(name, names)
        })
    }

    /// The configurations that this run has used.
    pub fn used(&self) -> Vec<Arc<Client>> {
        self.clients.values().map(|(client, _)| client.clone()).filter(|client| client.config.get().is_some()).collect()
    }
}

fn open(key: Str, provider: Arc<dyn Provider>) -> (Arc<Client>, Kinds) {
    let offers = provider.clone().offers();
    let resources = offers.resources.into_iter().map(|(_, r)| (false, r.schema(), Handler::Resource(r)));
    let data = offers.data_sources.into_iter().map(|(_, d)| (true, d.schema(), Handler::Data(d)));
    let slots = Arc::new(Semaphore::new(provider.concurrency().max(1)));
    let client = Arc::new(Client { key, provider, config: OnceLock::new(), slots, configured: OnceCell::new() });
    let kinds = resources
        .chain(data)
        .map(|(data, schema, handler)| {
            ((data, schema.name), Arc::new(Kind { schema, handler, client: client.clone() }))
        })
        .collect();
    (client, kinds)
}
